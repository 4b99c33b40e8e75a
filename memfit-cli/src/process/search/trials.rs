//! Runs one batch in a fresh process.

use anyhow::{Result, ensure};
use memfit_search::{Cause, Inquiry, Symptoms};
use memfit_track::supervise::Stop;
use memfit_track::{Memory, Results};

use super::budgets::Budgets;
use super::options::Options;
use super::symptoms;
use super::tried::Tried;
use crate::process::job::{self, Tracked};
use crate::process::protection::{Sandbox, Trial};
use crate::process::rehearse::{Rehearsal, Setup};
use crate::process::template::Template;
use crate::process::warnings::Warnings;

const ENDED_BY_TIME: &str =
    "Trials were ended by --trial-time. If the peaks do not grow with the batch, that is too short.";

/// What all trials of a search have in common.
pub(super) struct Trials<'a> {
    options: &'a Options<'a>,
    command: Template<'a>,
    /// With one, each trial is a rehearsal.
    rehearsals: Option<Setup>,
    pub(super) budgets: Budgets,
    pub(super) sandbox: Sandbox,
}

impl<'a> Trials<'a> {
    pub(super) fn prepare(options: &'a Options, warnings: &Warnings) -> Result<Self> {
        let command = Template::new(options.command)?;
        options.budget.check()?;
        ensure!(
            options.rehearsed_gpus.is_none() || options.budget.usable_bytes().is_some(),
            "--rehearse needs a card of known size; name one with --gpu"
        );
        let setup = |gpus| Setup::new(options.budget.clone(), gpus, options.steps);
        let rehearsals = options.rehearsed_gpus.map(setup).transpose()?;
        let budgets = Budgets::new(options, rehearsals.as_ref().map_or(&options.budget, |it| &it.budget))?;
        let sandbox = Sandbox::new(&options.protection, options.command, warnings)?;
        Ok(Self { options, command, rehearsals, budgets, sandbox })
    }

    pub(super) fn run(
        &self,
        batch: u64,
        inquiry: &Inquiry,
        earlier: &[Tried],
        heartbeat: impl FnMut(&Results),
    ) -> Result<Tried> {
        let options = self.options;
        let rehearsal = self.rehearsals.as_ref().map(Setup::prepare).transpose()?;
        let mut variables =
            vec![Template::variable(batch), ("MEMFIT_STEPS", options.steps.to_string().into())];
        variables.extend(self.budgets.gpu.map(|bytes| ("MEMFIT_GPU_BUDGET_BYTES", bytes.to_string().into())));
        variables.extend(rehearsal.iter().flat_map(|rehearsal| rehearsal.variables.clone()));
        let trial = Trial {
            command: &self.command.words(batch),
            variables,
            gpus: if rehearsal.is_some() { Vec::new() } else { options.card.watched.clone() },
            host_limit: self.budgets.host_limit,
            time_limit: options.trial_time.unwrap_or(options.timeout),
            is_meant_to_time_out: options.trial_time.is_some(),
            shows_output: options.shows_output,
            diagnoser: &options.diagnoser,
            rehearsal: rehearsal.as_ref().map(Rehearsal::folder),
        };
        let tracked = self.sandbox.run(trial, heartbeat)?;
        let tried = self.judge(batch, &tracked, inquiry, earlier);
        match rehearsal {
            Some(rehearsal) => Ok(tried.rehearsed(rehearsal.measured(&tracked)?)),
            None => Ok(tried),
        }
    }

    fn judge(&self, batch: u64, tracked: &Tracked, inquiry: &Inquiry, earlier: &[Tried]) -> Tried {
        let Tracked { results, output, work, .. } = tracked;
        let by_driver = results.peak(Memory::Gpu).map(|bytes| bytes.saturating_sub(self.budgets.overhead));
        let gpu_peak = results.marks().gpu_peak_bytes.or(by_driver);
        let host_peak = results.peak(Memory::Host);
        let is_time_up = tracked.stop == Some(Stop::TimeUp);
        let has_trial_time = self.options.trial_time.is_some();
        let others_used_gpu = earlier.iter().any(|tried| tried.gpu_peak_bytes > Some(0));

        let reader = symptoms::Reader {
            tracked,
            diagnoser: &self.options.diagnoser,
            is_meant_to_time_out: has_trial_time,
            has_used_gpu: gpu_peak > Some(0),
            expects_gpu: others_used_gpu || self.is_gpu_unproven(earlier),
        };
        let trouble = reader.trouble();
        let mut symptoms = Symptoms::default();
        symptoms.peaks = self.budgets.charged(gpu_peak, host_peak);
        symptoms.failure = trouble.failure;
        symptoms.doubt = trouble.doubt;
        symptoms.timed_out = is_time_up && !has_trial_time;
        symptoms.met_oom = work.has_met_oom;
        symptoms.others_used_gpu = others_used_gpu;
        let outcome = inquiry.judge(&symptoms);

        let mut notes = job::notes(results);
        if is_time_up && has_trial_time {
            notes.push(ENDED_BY_TIME.to_owned());
        }
        Tried {
            batch,
            outcome,
            doubt: symptoms.doubt,
            steps: work.steps(),
            gpu_peak_bytes: gpu_peak,
            host_peak_bytes: host_peak,
            seconds: results.duration().as_secs_f64(),
            timed_out: symptoms.timed_out,
            diagnosis: symptoms.failure,
            notes,
            doubtful_line: trouble.line.or(output.signs.cpu_fallback.clone()),
            tail: output.tail.clone(),
            results: results.clone(),
            observation: outcome.observation(symptoms.peaks, work.steps()),
        }
    }

    /// Whether the search is about the GPU, and nothing shows yet that the job has one.
    fn is_gpu_unproven(&self, earlier: &[Tried]) -> bool {
        // A user who gives a limit asks about the host, so a job on the CPU is no accident.
        let is_about_gpu = self.budgets.gpu.is_some() && self.options.limit.is_none();
        // A job that runs out of GPU memory has a GPU, even if memfit cannot see its peak.
        let is_gpu_oom = |tried: &Tried| tried.diagnosis.as_ref().is_some_and(|it| it.cause == Cause::GpuOom);
        is_about_gpu && !earlier.iter().any(is_gpu_oom)
    }
}
