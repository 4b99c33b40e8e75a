//! Runs one batch in a fresh process.

use std::ffi::OsString;

use anyhow::Result;
use memfit_probe::Gpu;
use memfit_search::Diagnoser;
use memfit_track::Results;

use super::Template;
use super::judge::{Judge, Past};
use super::tried::Tried;
use crate::flags::{TrialFlags, WatchFlags};
use crate::job::{self, Plan, Target};
use crate::protection::Shelter;
use crate::rehearse::{Rehearsal, Stage};

/// The most that a trial may use and still fit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budgets {
    pub(crate) gpu: Option<u64>,
    pub(crate) host: Option<u64>,
    /// What the driver counts beyond the framework's memory.
    pub(crate) overhead: u64,
    /// Whether the user asked about the host's memory, so that a job on the CPU is no accident.
    pub(crate) is_host_given: bool,
    pub(crate) is_one_pool: bool,
}

impl Budgets {
    /// What counts against the GPU's budget. A card that shares the host's RAM is one pool with it.
    pub(super) fn on_gpu(&self, gpu_peak: Option<u64>, host_peak: Option<u64>) -> Option<u64> {
        match host_peak.filter(|_| self.is_one_pool) {
            Some(host) => Some(gpu_peak.unwrap_or(0) + host),
            None => gpu_peak,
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
    pub(crate) fn run(
        &self,
        batch: u64,
        earlier: &[Tried],
        heartbeat: impl FnMut(&Results),
    ) -> Result<Tried> {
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
        let judge = Judge {
            diagnoser: &self.diagnoser,
            budgets: self.budgets,
            is_meant_to_time_out: self.flags.trial_time.is_some(),
            past: Past::of(earlier),
        };
        let tried = judge.judge(batch, tracked);
        Ok(match measured {
            Some(measured) => tried.rehearsed(measured),
            None => tried,
        })
    }
}
