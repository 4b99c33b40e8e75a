//! Starts a command, with our ends of its streams.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::Result;
use memfit_search::Exit;
use memfit_track::Child;

use super::capture::{Capture, Latest, Onward};
use super::channel::Channel;
use super::{Captured, Heir, NoRoom, Plan, conduit, interruption, warn};

/// The job's command could not be started.
#[derive(Debug)]
pub(crate) struct NotStarted {
    program: OsString,
    cause: memfit_track::Error,
}

impl NotStarted {
    /// As a shell has it.
    pub(crate) fn status(&self) -> u8 {
        let missing =
            matches!(&self.cause, memfit_track::Error::Io(error) if error.kind() == ErrorKind::NotFound);
        if missing { 127 } else { 126 }
    }
}

impl std::fmt::Display for NotStarted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&cannot_run(&self.program, &self.cause))
    }
}

/// Why a program did not start, and the mend.
pub(crate) fn cannot_run(program: &OsStr, cause: &dyn std::fmt::Display) -> String {
    let path = Path::new(program);
    let mend = if path.is_file() && path.extension().is_some_and(|extension| extension == "py") {
        format!("use: python {}", path.display())
    } else if path.is_file() && path.parent() == Some(Path::new("")) {
        format!("for the file in this folder, use: ./{}", path.display())
    } else {
        "check its path and permissions, and use sh -c '…' for a shell line".to_owned()
    };
    format!("cannot run {program:?}: {cause}; {mend}")
}

impl std::error::Error for NotStarted {}

/// A signal asked for the end before the job was started.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub(crate) struct Interrupted(pub(crate) i32);

/// Makes this process the job, which takes no thread or process more than the job would by itself.
pub(crate) fn become_job(words: &[OsString], variables: &[(&str, OsString)]) -> NotStarted {
    let cause = Command::new(&words[0]).args(&words[1..]).envs(variables.iter().cloned()).exec();
    NotStarted { program: words[0].clone(), cause: cause.into() }
}

pub(super) struct Started {
    pub(super) child: Arc<Child>,
    pub(super) channel: Option<Channel>,
    /// Standard error first.
    captures: Vec<Capture>,
    /// A real job's own. Trials share one.
    heir: Option<Heir>,
}

impl Started {
    pub(super) fn spawn(words: &[OsString], plan: &Plan) -> Result<Self> {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(plan.variables.iter().cloned());
        let channel = match Channel::open(&mut command, plan) {
            Ok(channel) => Some(channel),
            // Without its events, a trial would run as long as the real job.
            Err(error) if plan.trial.is_some() => {
                return Err(error.context("no temporary folder; check TMPDIR"));
            }
            Err(error) => {
                warn(format!(
                    "no stages or framework figures, for want of a temporary folder ({error}); check TMPDIR"
                ));
                None
            }
        };
        let (captures, heir) = connect_output(&mut command, plan).map_err(NoRoom)?;
        let input = plan.retry.map(|retry| retry.input.borrow_mut().next()).transpose().map_err(NoRoom)?;
        if let Some(input) = input.flatten() {
            command.stdin(input);
        }
        let in_charge = heir.as_ref().or(plan.heir);
        if let Some((heir, channel)) = in_charge.zip(channel.as_ref()) {
            heir.leave_folder(channel.path());
        }

        if let Some(signal) = interruption() {
            return Err(Interrupted(signal).into());
        }
        let child = Child::spawn(command).map_err(|cause| match cause {
            memfit_track::Error::Io(error) if error.kind() == ErrorKind::WouldBlock => NoRoom(error).into(),
            cause => anyhow::Error::from(NotStarted { program: words[0].clone(), cause }),
        })?;
        in_charge.iter().for_each(|heir| heir.leave_job(&child));
        Ok(Self { child: Arc::new(child), channel, captures, heir })
    }

    pub(super) fn streams(&self) -> Vec<Latest> {
        self.captures.iter().map(Capture::latest).collect()
    }

    /// Once the job's first process has ended. Others that live on still need their output read, and our folder.
    pub(super) fn finish(self, exit: Exit) -> Option<Captured> {
        let has_survivors = !self.child.tree().pids().is_empty();
        let captured =
            self.captures.into_iter().filter_map(|it| it.finish(exit, has_survivors)).reduce(Captured::join);
        match self.heir {
            Some(heir) if has_survivors => {
                self.channel.into_iter().for_each(Channel::keep);
                heir.leave_in_charge();
            }
            _ => drop(self.channel),
        }
        captured
    }
}

/// Gives `command` the streams that are to be read. A real job also gets an heir.
fn connect_output(command: &mut Command, plan: &Plan) -> io::Result<(Vec<Capture>, Option<Heir>)> {
    let capture = |from, onward| Capture::start(from, plan.diagnoser.scan(), onward);
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let errors = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    if let Some(trial) = plan.trial {
        let (ours, theirs) = conduit::pipe()?;
        command.stdin(Stdio::null()).stdout(theirs.try_clone()?).stderr(theirs);
        let onward = if trial.shows_output { Onward::Messages(errors) } else { Onward::Nowhere };
        return Ok((vec![capture(ours, onward)?], None));
    }
    if !plan.watch.capture {
        return Ok((Vec::new(), Some(Heir::of_job(None)?)));
    }

    // Results have an heir of their own, which goes if they cannot be written.
    let results = |stream: File| {
        let (ours, theirs) = conduit::in_place_of(&stream)?;
        let heir = Heir::of_job(Some((&ours, &stream)))?;
        io::Result::Ok((capture(ours, Onward::Results(stream, heir))?, theirs))
    };
    if plan.retry.is_some() && conduit::are_one(&output, &errors) {
        let (both, theirs) = results(output)?;
        command.stdout(theirs.try_clone()?).stderr(theirs);
        return Ok((vec![both], Some(Heir::of_job(None)?)));
    }
    let (ours, theirs) = conduit::in_place_of(&errors)?;
    let heir = Heir::of_job(Some((&ours, &errors)))?;
    command.stderr(theirs);
    let mut captures = vec![capture(ours, Onward::Messages(errors))?];
    if plan.retry.is_some() {
        let (own, theirs) = results(output)?;
        command.stdout(theirs);
        captures.push(own);
    }
    Ok((captures, Some(heir)))
}
