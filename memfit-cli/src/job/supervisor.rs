//! Decides when a job is signalled or ended. It has a thread to itself and writes nothing, so that a blocked
//! terminal or a hung disk cannot hold up a limit or a signal.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use memfit_track::{Child, Ending, Level, ProcessTree, Source};
use rustix::process::{Pid, getpgid, getpgrp};
use walkdir::WalkDir;

use super::signals::{ENDINGS, signals_in};
use super::witness::Witness;
use super::{Stop, Trial};

/// The longest time between two looks at a process that is only watched, since nothing announces its end.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What the supervisor is told.
pub(super) enum Message {
    Ended(Ending),
    OverLimit,
    Signal { number: i32, arrival: Instant, from_keyboard: bool },
    Stop(Stop),
}

/// What it tells.
pub(super) enum Notice {
    EndingForLimit,
    Over(Ending, Option<Stop>),
}

pub(super) struct Supervisor {
    pub(super) tree: ProcessTree,
    /// `None` for a process that is only watched.
    pub(super) child: Option<Arc<Child>>,
    pub(super) trial: Option<Trial>,
    pub(super) witness: Option<Witness>,
    /// One that came while the job was being started.
    pub(super) early_signal: Option<i32>,
    pub(super) limit: Option<u64>,
    pub(super) grace: Duration,
    pub(super) interval: Duration,
}

impl Supervisor {
    pub(super) fn run(mut self, messages: Receiver<Message>, notices: &Sender<Notice>) {
        let start = Instant::now();
        let (mut has_passed_limit, mut stop) = (false, None);
        let mut ending = loop {
            let open_trial = self.trial.filter(|_| stop.is_none() && !has_passed_limit);
            let patience = match (open_trial, &self.child) {
                (Some(trial), _) => trial.time_limit.saturating_sub(start.elapsed()),
                (None, Some(_)) => Duration::MAX,
                (None, None) => self.interval.min(LONGEST_PAUSE),
            };
            let reason = match messages.recv_timeout(patience) {
                Ok(Message::Ended(ending)) => break ending,
                Err(RecvTimeoutError::Disconnected) => break Ending::default(),
                // A signal ends the watching, and leaves the process alone.
                Ok(Message::Signal { .. }) if self.child.is_none() => break Ending::default(),
                Ok(Message::OverLimit) if !self.tree.pids().is_empty() => {
                    has_passed_limit = true;
                    let _ = notices.send(Notice::EndingForLimit);
                    self.tree.end(self.grace);
                    None
                }
                _ if self.child.is_none() && self.tree.pids().is_empty() => break Ending::default(),
                Ok(Message::Signal { number, arrival, from_keyboard }) if self.trial.is_none() => {
                    self.pass_on(number, arrival, from_keyboard);
                    None
                }
                Ok(Message::Signal { number, .. }) => ENDINGS.contains(&number).then_some(Stop::Interrupted),
                Ok(Message::Stop(reason)) => Some(reason),
                Ok(Message::OverLimit) => None,
                Err(RecvTimeoutError::Timeout) => Some(Stop::TimeUp),
            };
            if open_trial.is_some() && reason.is_some() {
                stop = reason;
                self.tree.end(Duration::ZERO);
            }
        };
        if has_passed_limit {
            ending.passed_limit_bytes = self.limit;
        }
        drop((messages, self));
        let _ = notices.send(Notice::Over(ending, stop));
    }

    /// A job must get each signal once: to many, a second Ctrl-C or SIGTERM means more than the first.
    fn pass_on(&mut self, signal: i32, arrival: Instant, from_keyboard: bool) {
        let Some(child) = &self.child else { return };
        let went_to_group =
            self.witness.as_mut().is_some_and(|witness| witness.has_seen(signal, arrival)) || from_keyboard;
        let is_in_group = getpgid(Pid::from_raw(child.pid() as i32)) == Ok(getpgrp());
        // The keeper is made just before the job, and takes no signal, so one that it lacks came too early.
        let was_too_early = self.early_signal.take_if(|early| *early == signal).is_some()
            && !signals_in(child.keeper_pid(), "ShdPnd:").contains(&signal);
        if was_too_early || !(went_to_group && is_in_group) {
            child.signal(signal);
        }
    }
}

/// The tree as a source that speaks up, once, when it passes the limit. A spike counts, as it would
/// under a cgroup.
pub(super) struct Limited {
    pub(super) tree: ProcessTree,
    pub(super) limit: Option<u64>,
    pub(super) files: Option<PathBuf>,
    pub(super) sender: Sender<Message>,
}

impl Source for Limited {
    fn read(&mut self) -> Option<Level> {
        let level = self.tree.read()?;
        let files =
            self.files.iter().flat_map(WalkDir::new).flatten().filter_map(|file| file.metadata().ok());
        let bytes =
            level.bytes.max(level.spike).unwrap_or(0) + files.map(|file| file.blocks() * 512).sum::<u64>();
        if self.limit.take_if(|&mut limit| bytes > limit).is_some() {
            let _ = self.sender.send(Message::OverLimit);
        }
        Some(level)
    }
}
