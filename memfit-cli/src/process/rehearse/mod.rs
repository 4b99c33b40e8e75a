//! Runs a PyTorch script on the null GPU, and gathers what it would need on a real one.

mod doubt;
mod findings;
mod grounds;
mod measured;
mod null_gpu;
mod processes;
mod settle;
mod setup;
mod trace;

use std::ffi::OsString;
use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use memfit_estimate::{Budget, Verdict};
use memfit_search::Diagnoser;
use memfit_track::Results;
use memfit_track::supervise::interruption;

use super::extent;
use super::job::{self, Interrupted, Tracked};
use super::protection::{self, Sandbox, Trial};
use super::warnings::Warnings;
use crate::card::Card;
pub(crate) use doubt::{Doubt, Sample};
pub(crate) use findings::Findings;
pub(crate) use measured::{Advice, Change, EndedBy, Live, Measured, Moment, Smaller};
pub(crate) use null_gpu::{NULL_RUNTIME, NullGpu, chip_variables};
pub(super) use settle::{Attempt, settle};
pub(super) use setup::{Setup, host_limit};
pub(super) use trace::Trace;

pub(crate) struct Options<'a> {
    pub(crate) command: &'a [OsString],
    pub(crate) card: Card,
    pub(crate) budget: Budget,
    /// The job's ranks.
    pub(crate) gpus: u16,
    /// The script is ended after so many optimizer steps. Without it, its whole run is rehearsed.
    pub(crate) steps: Option<u64>,
    pub(crate) timeout: Duration,
    /// The host memory at which the rehearsal is ended. Without it, half of what is available.
    pub(crate) limit: Option<u64>,
    pub(crate) wants_snapshot: bool,
    pub(crate) shows_output: bool,
    pub(crate) protection: protection::Options,
}

pub(crate) enum Outcome {
    Found {
        findings: Box<Findings>,
        /// PyTorch's memory snapshot, if it was wanted.
        snapshot: Option<File>,
    },
    /// The script broke off before its need was settled.
    Failed { tracked: Box<Tracked>, notes: Vec<String> },
}

/// `heartbeat` gets the results so far every two seconds.
pub(crate) fn rehearse(
    options: Options,
    warnings: &Warnings,
    mut heartbeat: impl FnMut(&Results),
) -> Result<Outcome> {
    let start = Instant::now();
    let steps = extent::steps(options.steps, &options.protection);
    let mut setup = Setup::new(options.budget, options.gpus, steps, options.timeout)?;
    setup.wants_snapshot = options.wants_snapshot;
    let sandbox = Sandbox::new(&options.protection, options.command, warnings)?;
    let host_limit = host_limit(options.limit);
    let diagnoser = Diagnoser::new();
    let attempt = settle(&setup, |rehearsal, time_limit| {
        let trial = Trial {
            command: options.command,
            variables: rehearsal.variables.clone(),
            gpus: Vec::new(),
            host_limit,
            time_limit,
            is_meant_to_time_out: false,
            shows_output: options.shows_output,
            diagnoser: &diagnoser,
            rehearsal: Some(rehearsal.folder()),
        };
        sandbox.run(trial, &mut heartbeat)
    });
    if let Some(signal) = interruption() {
        return Err(Interrupted(signal).into());
    }
    let Attempt { tracked, measured, notes } = attempt?;
    let Some(mut measured) = measured else {
        let notes = [job::notes(&tracked.results), notes].concat();
        return Ok(Outcome::Failed { tracked: Box::new(tracked), notes });
    };
    let snapshot = measured.snapshot.take();
    ensure!(snapshot.is_some() || !options.wants_snapshot, "the script left no memory snapshot");

    let card = options.card;
    if setup.budget.gpu.capacity_bytes.is_none() {
        measured.verdict = card.qualify(Verdict::NoCard);
    }
    measured.notes = [
        card.notes,
        Vec::from_iter(card.calibration_note),
        measured.notes,
        job::notes(&tracked.results),
        sandbox.notes(),
    ]
    .concat();
    let mut findings = Findings::new(measured, setup, &tracked.results, sandbox.protection);
    findings.unreadable_gpu = card.unreadable;
    findings.host_limit_bytes = host_limit;
    findings.seconds = start.elapsed().as_secs_f64();
    Ok(Outcome::Found { findings: Box::new(findings), snapshot })
}
