//! Runs one batch in a fresh process.

use std::cell::Cell;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, ensure};
use memfit_estimate::Budget;
use memfit_search::{Cause, Inquiry, Symptoms, Verdict};
use memfit_track::supervise::{Stop, interruption};
use memfit_track::{Memory, Results};

use super::budgets::Budgets;
use super::options::Options;
use super::symptoms;
use super::tried::Tried;
use crate::process::extent::{self, Caution};
use crate::process::job::{self, Tracked, Variables};
use crate::process::protection::{Sandbox, Trial};
use crate::process::rehearse::{self, Setup};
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
    /// `None` for the whole run.
    steps: Option<u64>,
    /// Whether a real trial has failed after its first steps, so that the others skip less.
    is_cautious: Cell<bool>,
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
        let steps = extent::steps(options.steps, &options.protection);
        let setup = |gpus| {
            anyhow::Ok(Setup {
                wants_trace: true,
                ..Setup::new(options.budget.clone(), gpus, steps, options.timeout)?
            })
        };
        let rehearsals = options.rehearsed_gpus.map(setup).transpose()?;
        let budgets = Budgets::new(options, rehearsals.as_ref().map_or(&options.budget, |it| &it.budget))?;
        let sandbox = Sandbox::new(&options.protection, options.command, warnings)?;
        Ok(Self { options, command, rehearsals, steps, is_cautious: Cell::default(), budgets, sandbox })
    }

    pub(super) fn run(
        &self,
        batch: u64,
        inquiry: &Inquiry,
        earlier: &[Tried],
        mut heartbeat: impl FnMut(&Results),
    ) -> Result<Tried> {
        let words = self.command.words(batch);
        let Some(setup) = &self.rehearsals else {
            let mut run = |is_cautious| {
                let variables = extent::variables(
                    self.steps,
                    Caution { whole_passes: is_cautious, whole_epochs: is_cautious },
                );
                let time_limit = self.options.trial_time.unwrap_or(self.options.timeout);
                let tracked =
                    self.sandbox.run(self.trial(&words, batch, variables, time_limit), &mut heartbeat)?;
                anyhow::Ok((self.judge(batch, &tracked, inquiry, earlier), tracked.work.steps()))
            };
            let (tried, steps) = run(self.is_cautious.get())?;
            // A script may count its predictions, and so fail on a validation that was cut short.
            let may_be_our_fault =
                self.steps.is_none() && steps >= Some(extent::FIRST_STEPS) && !tried.timed_out;
            let tries_again =
                tried.outcome == Verdict::Failed && may_be_our_fault && interruption().is_none();
            return Ok(if tries_again && !self.is_cautious.replace(true) { run(true)?.0 } else { tried });
        };
        let attempt = rehearse::settle(setup, |rehearsal, time_limit| {
            let mut trial = self.trial(&words, batch, rehearsal.variables.clone(), time_limit);
            trial.gpus.clear();
            trial.rehearsal = Some(rehearsal.folder());
            self.sandbox.run(trial, &mut heartbeat)
        })?;
        let tried = self.judge(batch, &attempt.tracked, inquiry, earlier);
        Ok(tried.rehearsed(attempt.measured, self.budgets.gpu))
    }

    /// The budget that each rehearsal is judged by.
    pub(super) fn rehearsed_budget(&self) -> Option<&Budget> {
        self.rehearsals.as_ref().map(|setup| &setup.budget)
    }

    fn trial<'t>(
        &'t self,
        command: &'t [OsString],
        batch: u64,
        mut variables: Variables,
        time_limit: Duration,
    ) -> Trial<'t> {
        let options = self.options;
        variables.push(Template::variable(batch));
        variables.extend(self.budgets.gpu.map(|bytes| ("MEMFIT_GPU_BUDGET_BYTES", bytes.to_string().into())));
        Trial {
            command,
            variables,
            gpus: options.card.watched.clone(),
            host_limit: self.budgets.host_limit,
            time_limit,
            is_meant_to_time_out: options.trial_time.is_some(),
            shows_output: options.shows_output,
            diagnoser: &options.diagnoser,
            rehearsal: None,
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
            unsettled: None,
            trace: None,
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
