//! Judges one trial by how it ended, what it said and what it did.

use std::time::Duration;

use memfit_search::{Cause, Diagnoser, Diagnosis, Exit, Remedy, Signs};
use memfit_track::Memory;

use super::{Budgets, Doubt, Tried, Verdict};
use crate::cause;
use crate::job::{self, Stop, Tracked};

/// A job that runs on for longer than this after an error message has lived through it.
const SOON: Duration = Duration::from_secs(3);

pub(super) struct Judge<'a> {
    pub(super) diagnoser: &'a Diagnoser,
    pub(super) budgets: Budgets,
    pub(super) is_meant_to_time_out: bool,
    pub(super) past: Past,
}

/// What earlier trials have shown of the job.
#[derive(Clone, Copy)]
pub(super) struct Past {
    /// A hang is then likely this batch's doing.
    has_fitted: bool,
    /// Training on the CPU is then likely this batch's doing.
    has_used_gpu: bool,
    has_had_gpu_oom: bool,
}

impl Past {
    pub(super) fn of(trials: &[Tried]) -> Self {
        let is_gpu_oom = |tried: &Tried| tried.diagnosis.as_ref().is_some_and(|it| it.cause == Cause::GpuOom);
        Self {
            has_fitted: trials.iter().any(|tried| tried.outcome == Verdict::Fits),
            has_used_gpu: trials.iter().any(|tried| tried.gpu_peak_bytes > Some(0)),
            has_had_gpu_oom: trials.iter().any(is_gpu_oom),
        }
    }
}

impl Judge<'_> {
    pub(super) fn judge(&self, batch: u64, tracked: Tracked) -> Tried {
        let results = &tracked.results;
        let timed_out = tracked.stop == Some(Stop::TimeUp) && !self.is_meant_to_time_out;
        let by_driver = results.peak(Memory::Gpu).map(|bytes| bytes.saturating_sub(self.budgets.overhead));
        let (gpu, host) = (results.marks().gpu_peak_bytes.or(by_driver), results.peak(Memory::Host));
        let gpu_needed = self.budgets.on_gpu(gpu, host);
        let is_over = |peak: Option<u64>, budget: Option<u64>| budget.is_some() && peak > budget;

        let mut diagnosis = self.failure(&tracked);
        let doubt = diagnosis.is_none().then(|| self.doubt(&tracked, gpu)).flatten();
        let (doubt, words) = doubt.unzip();
        if matches!(doubt, Some(Doubt::HiddenOom | Doubt::HiddenCrash)) {
            let said = cause::said_oom(results, self.diagnoser);
            diagnosis = said.or_else(|| Some(cause::from_words(results, self.diagnoser, Exit::default())));
        }
        let outcome = match (doubt, &diagnosis) {
            (Some(Doubt::OnCpu), _) if !self.past.has_used_gpu => Verdict::Failed,
            // A batch that is too small costs less than one that crashes.
            (Some(Doubt::OnCpu | Doubt::CaughtOom | Doubt::HiddenOom), _) => Verdict::Doubtful,
            (_, Some(found)) => self.of_failure(found, timed_out, tracked.work.has_met_oom),
            _ if is_over(gpu_needed, self.budgets.gpu) || is_over(host, self.budgets.host) => {
                Verdict::OverBudget
            }
            _ => Verdict::Fits,
        };
        let cut_short = (tracked.stop == Some(Stop::TimeUp) && !timed_out).then_some(
            "Trials were ended by --trial-time. If the peaks do not grow with the batch, that is too short.",
        );
        Tried {
            batch,
            outcome,
            doubt,
            words: words.flatten().or(tracked.output.signs.cpu_fallback),
            steps: tracked.work.steps(),
            gpu_peak_bytes: gpu,
            gpu_needed_bytes: gpu_needed,
            host_peak_bytes: host,
            seconds: results.duration().as_secs_f64(),
            timed_out,
            diagnosis,
            notes: job::notes(results).into_iter().chain(cut_short.map(str::to_owned)).collect(),
            tail: tracked.output.tail,
            is_rehearsed: false,
            results: tracked.results,
        }
    }

    /// `None` for a trial that seems to have ended well.
    fn failure(&self, Tracked { results, stop, .. }: &Tracked) -> Option<Diagnosis> {
        let ending = results.ending().cloned().unwrap_or_default();
        let uncaught = || cause::uncaught_oom(results, self.diagnoser).map(|(_, found)| found);
        let by_words = |exit| uncaught().unwrap_or_else(|| cause::from_words(results, self.diagnoser, exit));
        match stop {
            _ if ending.passed_limit_bytes.is_some() => cause::of(results, self.diagnoser),
            Some(Stop::Done) => None,
            None if ending.exit_code == Some(0) => None,
            // A user's own OOM killer leaves the kernel's count as it was, so an unchanged one proves nothing.
            None => Some(by_words(
                Exit::new(ending.exit_code, ending.signal)
                    .oom_kills(ending.oom_kills.filter(|&count| count > 0)),
            )),
            // The kill was our own. A job that hangs may have said why.
            Some(Stop::TimeUp) if self.is_meant_to_time_out => cause::said_oom(results, self.diagnoser),
            Some(_) => Some(by_words(Exit::default())),
        }
    }

    /// Why a trial that seems to have ended well may not have done its work, with the job's own words.
    fn doubt(&self, tracked: &Tracked, gpu_peak: Option<u64>) -> Option<(Doubt, Option<String>)> {
        let Tracked { results, stop, output, work, .. } = tracked;
        let Signs { crash, reported_lack, survived_lack, lines_after_error, .. } = &output.signs;
        if stop.is_none() {
            let said = cause::said_oom(results, self.diagnoser);
            let is_fatal = reported_lack.is_some()
                || output.ends_with_error()
                || cause::uncaught_oom(results, self.diagnoser).is_some();
            if let Some(found) = said.filter(|_| is_fatal) {
                let doubt =
                    if found.cause == Cause::ShmExhausted { Doubt::HiddenCrash } else { Doubt::HiddenOom };
                return Some((doubt, found.line));
            }
            // A job that says anything more, or runs on, has lived through its error.
            let shown =
                crash.as_ref().filter(|_| *lines_after_error == Some(0) && output.last_silence < SOON);
            if let Some(crash) = work.last_exception.as_ref().or(shown) {
                return Some((Doubt::HiddenCrash, Some(crash.clone())));
            }
        }
        let survived = survived_lack.clone().or(reported_lack.clone());
        if work.has_met_oom || survived.is_some() {
            return Some((Doubt::CaughtOom, survived));
        }

        let is_on_cpu =
            gpu_peak <= Some(0) && (work.has_stepped_on_cpu || output.signs.cpu_fallback.is_some());
        let is_about_the_gpu = self.budgets.gpu.is_some() && !self.budgets.is_host_given;
        // A job that runs out of GPU memory has a GPU, though memfit cannot see its peak.
        let is_unexpected = self.past.has_used_gpu || is_about_the_gpu && !self.past.has_had_gpu_oom;
        (is_on_cpu && is_unexpected).then_some((Doubt::OnCpu, None))
    }

    fn of_failure(&self, found: &Diagnosis, timed_out: bool, has_met_oom: bool) -> Verdict {
        match found.cause {
            Cause::GpuOom | Cause::HostOom => Verdict::Oom,
            Cause::MaybeOom => Verdict::Doubtful,
            Cause::NotOom if found.is_worth_retrying => Verdict::TooLarge,
            Cause::NotOom if found.remedies.contains(&Remedy::LargerBatch) => Verdict::TooSmall,
            // A trainer that has caught an OOM often dies of its effects.
            Cause::NotOom if has_met_oom || timed_out && self.past.has_fitted => Verdict::Doubtful,
            _ => Verdict::Failed,
        }
    }
}
