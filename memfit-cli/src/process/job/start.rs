//! Starts a command under supervision, with its channel and our ends of its streams.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Context, Result};
use memfit_search::Exit;
use memfit_track::ProcessTree;
use memfit_track::supervise::{Activity, Capture, Helper, StartError, Streams, Supervised, Supervisor};

use super::captured::{Captured, OomScanner};
use super::channel::Channel;
use super::errors::{CannotRun, Interrupted};
use super::plan::{Plan, Role};
use crate::machine;

/// The hidden command that runs a helper of the supervisor.
pub(crate) const HELPER_COMMAND: &str = "__supervise";

pub(crate) fn helper() -> Helper {
    Helper::new(machine::OWN_PROGRAM, [HELPER_COMMAND])
}

/// Our links to a job. A process that is only watched has none, and only a command that we started has streams.
#[derive(Default)]
pub(super) struct Links {
    pub(super) channel: Option<Channel>,
    streams: Option<Streams<OomScanner>>,
}

impl Links {
    pub(super) fn of_block(plan: &Plan) -> Result<Self> {
        let channel = Channel::open(plan).context("cannot make a temporary folder; check TMPDIR")?;
        Ok(Self { channel: Some(channel), streams: None })
    }

    pub(super) fn activity(&self) -> Vec<Activity> {
        self.streams.iter().flat_map(Streams::activity).collect()
    }

    /// Call it once the job's first process has ended.
    pub(super) fn finish(self, job: &ProcessTree, exit: Exit) -> Option<Captured> {
        let recordings = self.streams?.finish(job, self.channel.map(Channel::into_folder));
        recordings.into_iter().map(|recording| Captured::new(recording, exit)).reduce(Captured::join)
    }
}

pub(super) fn start(words: &[OsString], plan: &Plan) -> Result<(Supervised, Links)> {
    let (program, arguments) = words.split_first().context("the command is empty")?;
    let supervisor = supervisor(plan)?;
    let mut command = Command::new(program);
    command.args(arguments).envs(plan.variables.iter().cloned());

    let channel = open_channel(plan)?;
    command.env_remove("MEMFIT_CLEANUP").envs(channel.iter().flat_map(|channel| channel.variables.clone()));
    let scanner = || OomScanner(plan.diagnoser.scan());
    let streams =
        Streams::connect(&mut command, capture(plan), &helper(), scanner).map_err(StartError::NoRoom)?;
    if let Role::Retryable { input, .. } = plan.role {
        input.borrow_mut().connect(&mut command, &helper()).map_err(StartError::NoRoom)?;
    }
    let heir = match plan.role {
        Role::Trial { heir, .. } => Some(heir),
        Role::Real | Role::Retryable { .. } => streams.heir(),
    };
    if let Some((heir, channel)) = heir.zip(channel.as_ref()) {
        heir.add_folder(channel.path());
    }

    match supervisor.spawn(command, heir) {
        Ok(job) => Ok((job, Links { channel, streams: Some(streams) })),
        Err(StartError::Failed(cause)) => Err(CannotRun::new(program, cause).into()),
        Err(StartError::Interrupted(signal)) => Err(Interrupted(signal).into()),
        Err(error) => Err(error.into()),
    }
}

fn supervisor(plan: &Plan) -> Result<Supervisor, StartError> {
    match &plan.role {
        Role::Real | Role::Retryable { .. } => Supervisor::for_job(plan.watch.limit, plan.watch.grace),
        Role::Trial { time_limit, shm_folder, .. } => {
            Ok(Supervisor::for_trial(plan.watch.limit, *time_limit)?.shm_folder(shm_folder.clone()))
        }
    }
}

fn capture(plan: &Plan) -> Capture {
    match plan.role {
        Role::Real if plan.watch.captures_stderr => Capture::Stderr,
        Role::Real => Capture::Nothing,
        Role::Retryable { .. } => Capture::Both,
        Role::Trial { shows_output, .. } => Capture::Trial { is_shown: shows_output },
    }
}

/// A real job can do without its events. A trial could not be told when it has run enough.
fn open_channel(plan: &Plan) -> Result<Option<Channel>> {
    match Channel::open(plan) {
        Ok(channel) => Ok(Some(channel)),
        Err(error) if plan.is_trial() => Err(error.context("no temporary folder; check TMPDIR")),
        Err(error) => {
            plan.warnings.warn(format!(
                "cannot make a temporary folder ({error}), so there are no stages or framework figures; check TMPDIR"
            ));
            Ok(None)
        }
    }
}
