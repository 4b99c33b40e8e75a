//! Runs a PyTorch script on the null GPU, and gathers what it would need on a real one.

mod findings;
mod measured;
mod null_gpu;
mod setup;

use std::ffi::OsString;
use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result};
use memfit_estimate::{Budget, Verdict};
use memfit_search::Diagnoser;
use memfit_track::Results;
use memfit_track::supervise::interruption;

use super::job::{self, Interrupted, Tracked};
use super::protection::{self, Sandbox, Trial};
use super::warnings::Warnings;
use crate::card::Card;
pub(crate) use findings::Findings;
pub(crate) use measured::{Measured, Origin};
pub(crate) use null_gpu::NullGpu;
pub(super) use setup::{Rehearsal, Setup, host_limit};

pub(crate) struct Options<'a> {
    pub(crate) command: &'a [OsString],
    pub(crate) card: Card,
    pub(crate) budget: Budget,
    /// Rank 0 of so many is rehearsed.
    pub(crate) gpus: u16,
    /// The script is ended after so many optimizer steps.
    pub(crate) steps: u64,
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
    heartbeat: impl FnMut(&Results),
) -> Result<Outcome> {
    let mut setup = Setup::new(options.budget, options.gpus, options.steps)?;
    setup.wants_snapshot = options.wants_snapshot;
    let sandbox = Sandbox::new(&options.protection, options.command, warnings)?;
    let rehearsal = setup.prepare()?;
    let host_limit = host_limit(options.limit);
    let trial = Trial {
        command: options.command,
        variables: rehearsal.variables.clone(),
        gpus: Vec::new(),
        host_limit,
        time_limit: options.timeout,
        is_meant_to_time_out: false,
        shows_output: options.shows_output,
        diagnoser: &Diagnoser::new(),
        rehearsal: Some(rehearsal.folder()),
    };
    let tracked = sandbox.run(trial, heartbeat);
    if let Some(signal) = interruption() {
        return Err(Interrupted(signal).into());
    }
    let tracked = tracked?;
    let Some(mut measured) = rehearsal.measured(&tracked)? else {
        let notes = [job::notes(&tracked.results), rehearsal.notes()].concat();
        return Ok(Outcome::Failed { tracked: Box::new(tracked), notes });
    };
    // An open file outlasts the rehearsal's folder.
    let snapshot = options.wants_snapshot.then(|| File::open(rehearsal.snapshot(&measured)));
    let snapshot = snapshot.transpose().context("the script left no memory snapshot")?;

    let card = options.card;
    if setup.budget.gpu.capacity_bytes.is_none() {
        measured.verdict = card.qualify(Verdict::NoCard);
    } else if measured.verdict.runs() && tracked.work.steps() == Some(0) {
        // What was seen is only a lower bound.
        measured.verdict = Verdict::Unknown;
    }
    measured.notes = [card.notes, measured.notes, job::notes(&tracked.results), sandbox.notes()].concat();
    let mut findings = Findings::new(measured, setup, &tracked.results, sandbox.protection);
    findings.unreadable_gpu = card.unreadable;
    findings.host_limit_bytes = host_limit;
    Ok(Outcome::Found { findings: Box::new(findings), snapshot })
}
