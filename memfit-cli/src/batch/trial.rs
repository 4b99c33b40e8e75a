//! Runs one batch in a fresh process, and judges how that went.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use memfit_probe::Gpu;
use memfit_search::{Cause, Diagnoser, Diagnosis, Exit, Outcome, Peaks};
use memfit_track::{Memory, Results};
use serde::Serialize;

use super::Template;
use crate::cause;
use crate::flags::{TrialFlags, WatchFlags};
use crate::job::{self, Plan, Stop, Target, Tracked};
use crate::protection::Shelter;
use crate::rehearse::{Measured, Rehearsal, Stage};

/// The most that a trial may use and still fit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budgets {
    pub(crate) gpu: Option<u64>,
    pub(crate) host: Option<u64>,
    /// What the driver counts beyond the framework's memory.
    pub(crate) overhead: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Fits,
    /// It ran, with a peak above a budget.
    OverBudget,
    Oom,
    /// It counts as too large, but may have failed for another reason.
    Doubtful,
    /// No other batch would do better, so the search stops.
    Failed,
}

/// A trial that is over. This is also its JSON.
#[derive(Clone, Serialize)]
pub(crate) struct Tried {
    pub(crate) batch: u64,
    pub(crate) outcome: Verdict,
    pub(crate) gpu_peak_bytes: Option<u64>,
    /// In a rehearsal, the least that the allocator must get. It is within the budget exactly if the batch fits.
    #[serde(skip)]
    gpu_needed_bytes: Option<u64>,
    pub(crate) host_peak_bytes: Option<u64>,
    pub(crate) seconds: f64,
    pub(crate) timed_out: bool,
    pub(crate) diagnosis: Option<Diagnosis>,
    pub(crate) notes: Vec<String>,
    #[serde(skip)]
    pub(crate) results: Results,
}

impl Tried {
    fn rehearsed(self, measured: Measured) -> Self {
        let outcome = match measured.verdict {
            memfit_estimate::Verdict::Fits => Verdict::Fits,
            memfit_estimate::Verdict::Tight => Verdict::OverBudget,
            _ => Verdict::Oom,
        };
        let (gpu_peak_bytes, gpu_needed_bytes) =
            (Some(measured.peak_allocated_bytes), Some(measured.allocator_bytes));
        let notes = [measured.notes, job::notes(&self.results)].concat();
        Self { outcome, gpu_peak_bytes, gpu_needed_bytes, diagnosis: None, notes, ..self }
    }

    /// `None` if the search cannot go on.
    pub(crate) fn for_search(&self) -> Option<Outcome> {
        match self.outcome {
            // A rehearsal knows the need of a batch that is too large, too.
            _ if self.gpu_needed_bytes.is_some() => {
                Some(Outcome::Fitted(Peaks::new(self.gpu_needed_bytes, None)))
            }
            Verdict::Fits | Verdict::OverBudget => {
                Some(Outcome::Fitted(Peaks::new(self.gpu_peak_bytes, self.host_peak_bytes)))
            }
            Verdict::Oom | Verdict::Doubtful => Some(Outcome::OutOfMemory),
            Verdict::Failed => None,
        }
    }
}

/// What all trials of a search have in common.
pub(crate) struct Trials<'a> {
    pub(crate) command: &'a Template<'a>,
    pub(crate) flags: &'a TrialFlags,
    pub(crate) watch: WatchFlags,
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) diagnoser: Diagnoser,
    pub(crate) budgets: Budgets,
    pub(crate) shelter: Shelter,
    /// With one, each trial is a rehearsal.
    pub(crate) stage: Option<Stage>,
}

impl Trials<'_> {
    /// With `has_fitted`, another batch has run, so a hang is likely this batch's doing.
    pub(crate) fn run(&self, batch: u64, has_fitted: bool, heartbeat: impl FnMut(&Results)) -> Result<Tried> {
        let words = self.command.words(batch);
        let rehearsal = self.stage.as_ref().map(Stage::prepare).transpose()?;
        let mut variables =
            vec![Template::variable(batch), ("MEMFIT_STEPS", self.flags.steps.to_string().into())];
        variables.extend(
            self.budgets.gpu.map(|bytes| ("MEMFIT_GPU_BUDGET_BYTES", OsString::from(bytes.to_string()))),
        );
        variables.extend(rehearsal.iter().flat_map(|rehearsal| rehearsal.variables.clone()));
        let time_limit = self.flags.trial_time.unwrap_or(self.flags.timeout);
        let plan = Plan {
            gpus: Some(self.gpus.clone()),
            variables,
            diagnoser: self.diagnoser.clone(),
            trial: Some(job::Trial {
                time_limit,
                is_meant_to_time_out: self.flags.trial_time.is_some(),
                shows_output: self.flags.verbose,
            }),
            ..Plan::new(Target::Command(&words), &self.watch)
        };
        let tracked = self.shelter.track(&plan, rehearsal.as_ref().map(Rehearsal::folder), heartbeat)?;
        let measured = rehearsal.as_ref().map(|rehearsal| rehearsal.measured(&tracked)).transpose()?;
        let Tracked { results, stop, .. } = tracked;
        let tried = self.judge(batch, results, stop, has_fitted);
        Ok(match measured {
            None => tried,
            Some(Some(measured)) => tried.rehearsed(measured),
            // Whatever ended it, even a lack of memory on this host, says nothing about the card.
            Some(None) => Tried { outcome: Verdict::Failed, ..tried },
        })
    }

    fn judge(&self, batch: u64, results: Results, stop: Option<Stop>, has_fitted: bool) -> Tried {
        let ending = results.ending().cloned().unwrap_or_default();
        let by_words = |exit| cause::from_words(&results, &self.diagnoser, exit);
        let timed_out = stop == Some(Stop::TimeUp) && self.flags.trial_time.is_none();
        let diagnosis = match stop {
            _ if ending.passed_limit_bytes.is_some() => cause::of(&results, &self.diagnoser),
            Some(Stop::Done) => None,
            None if ending.exit_code == Some(0) => None,
            // A user's own OOM killer leaves the kernel's count as it was, so an unchanged one proves nothing.
            None => Some(by_words(
                Exit::new(ending.exit_code, ending.signal)
                    .oom_kills(ending.oom_kills.filter(|&count| count > 0)),
            )),
            // The kill was our own. A job that hangs may have said why.
            Some(Stop::TimeUp) if !timed_out => {
                Some(by_words(Exit::default())).filter(|it| it.cause != Cause::NotOom)
            }
            Some(_) => Some(by_words(Exit::default())),
        };

        let by_driver = results.peak(Memory::Gpu).map(|bytes| bytes.saturating_sub(self.budgets.overhead));
        let (gpu, host) = (results.marks().gpu_peak_bytes.or(by_driver), results.peak(Memory::Host));
        let is_over = |peak: Option<u64>, budget: Option<u64>| budget.is_some() && peak > budget;
        let hidden = cause::hidden_by_success(&results, &self.diagnoser);
        let outcome = match diagnosis.as_ref().map(|found| found.cause) {
            // A batch that is too small costs less than one that crashes.
            None if stop.is_none() && hidden.is_some() => Verdict::Doubtful,
            None if is_over(gpu, self.budgets.gpu) || is_over(host, self.budgets.host) => Verdict::OverBudget,
            None => Verdict::Fits,
            Some(Cause::GpuOom | Cause::HostOom) => Verdict::Oom,
            Some(Cause::MaybeOom) => Verdict::Doubtful,
            Some(Cause::NotOom) if timed_out && has_fitted => Verdict::Doubtful,
            Some(_) => Verdict::Failed,
        };
        let cut_short = (stop == Some(Stop::TimeUp) && !timed_out).then_some(
            "Trials were ended by --trial-time. If the peaks do not grow with the batch, that is too short.",
        );
        let warnings = cut_short.into_iter().chain(hidden);
        Tried {
            batch,
            outcome,
            gpu_peak_bytes: gpu,
            gpu_needed_bytes: None,
            host_peak_bytes: host,
            seconds: Duration::as_secs_f64(&results.duration()),
            timed_out,
            diagnosis,
            notes: job::notes(&results).into_iter().chain(warnings.map(str::to_owned)).collect(),
            results,
        }
    }
}
