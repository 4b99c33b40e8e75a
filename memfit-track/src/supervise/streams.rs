//! Connects a job's output to this process's, by way of relays that read it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, Stdio};

use super::conduit;
use super::folder::PrivateFolder;
use super::heir::Heir;
use super::helper::Helper;
use super::relay::{Activity, Destination, Recording, Relay, Scanner};
use crate::source::ProcessTree;

/// Which of a job's streams are read. Where a stream of this process is a terminal, a real job still gets a terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capture {
    /// A real job writes straight to this process's streams.
    Nothing,
    /// A real job's standard error.
    Stderr,
    /// Both streams of a real job.
    Both,
    /// Both streams of a trial, as one. It gets no input.
    Trial {
        /// Whether they go on to standard error.
        is_shown: bool,
    },
}

/// A job's output. A real job's keeps flowing if this process dies, through an [`Heir`].
pub struct Streams<S> {
    /// Standard error first.
    relays: Vec<Relay<S>>,
    heir: Option<Heir>,
}

impl<S: Scanner> Streams<S> {
    /// Sets the streams of `command`. Each that is read gets a scanner of its own.
    ///
    /// # Errors
    /// If a pipe, a thread or a helper cannot be had.
    pub fn connect(
        command: &mut Command,
        capture: Capture,
        helper: &Helper,
        scanner: impl Fn() -> S,
    ) -> io::Result<Self> {
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        match capture {
            Capture::Nothing => Ok(Self { relays: Vec::new(), heir: Some(Heir::for_job(helper, None)?) }),
            Capture::Trial { is_shown } => {
                let (ours, theirs) = conduit::pipe()?;
                command.stdin(Stdio::null()).stdout(theirs.try_clone()?).stderr(theirs);
                let destination = if is_shown { Destination::Messages(stderr) } else { Destination::Nowhere };
                Ok(Self { relays: vec![Relay::start(ours, scanner(), destination)?], heir: None })
            }
            Capture::Both if conduit::are_one(&stdout, &stderr) => {
                let (relay, theirs) = relay_results(stdout, helper, scanner())?;
                command.stdout(theirs.try_clone()?).stderr(theirs);
                Ok(Self { relays: vec![relay], heir: Some(Heir::for_job(helper, None)?) })
            }
            Capture::Stderr | Capture::Both => {
                let (ours, theirs) = conduit::in_place_of(&stderr)?;
                let heir = Heir::for_job(helper, Some((&ours, &stderr)))?;
                command.stderr(theirs);
                let mut relays = vec![Relay::start(ours, scanner(), Destination::Messages(stderr))?];
                if capture == Capture::Both {
                    let (relay, theirs) = relay_results(stdout, helper, scanner())?;
                    command.stdout(theirs);
                    relays.push(relay);
                }
                Ok(Self { relays, heir: Some(heir) })
            }
        }
    }

    /// A real job's heir. Trials [share one](Heir::for_trials).
    pub fn heir(&self) -> Option<&Heir> {
        self.heir.as_ref()
    }

    /// How each stream that is read stands now.
    pub fn activity(&self) -> Vec<Activity> {
        self.relays.iter().map(Relay::activity).collect()
    }

    /// Reads what is left, once the job's first process has ended. Standard error comes first in the result.
    ///
    /// If processes of a real job live on, its heir takes over their output and their `folder`, which it must have
    /// been [told of](Heir::add_folder). Otherwise that is removed now.
    pub fn finish(self, job: &ProcessTree, folder: Option<PrivateFolder>) -> Vec<Recording<S>> {
        let has_survivors = !job.pids().is_empty();
        let recordings = self.relays.into_iter().filter_map(|relay| relay.finish(has_survivors)).collect();
        match self.heir {
            Some(heir) if has_survivors => {
                folder.into_iter().for_each(PrivateFolder::keep);
                heir.detach();
            }
            _ => drop(folder),
        }
        recordings
    }
}

/// Returns the relay, and the job's end of it. Results have an heir of their own, which goes if they cannot be written.
fn relay_results<S: Scanner>(stream: File, helper: &Helper, scanner: S) -> io::Result<(Relay<S>, OwnedFd)> {
    let (ours, theirs) = conduit::in_place_of(&stream)?;
    let heir = Heir::for_job(helper, Some((&ours, &stream)))?;
    Ok((Relay::start(ours, scanner, Destination::Results(stream, heir))?, theirs))
}
