//! Decides when a job is signalled or ended. It has a thread to itself and writes nothing, so that a blocked
//! terminal or a hung disk cannot hold up a limit or a signal.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use memfit_track::{Child, Ending, Guard, ProcessTree};
use rustix::process::{Pid, getpgid, getpgrp};

use super::signals::{ENDINGS, signals_in};
use super::witness::Witness;
use super::{Stop, Trial, interruption};

/// The longest time between two looks at a process that is only watched, since nothing announces its end.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The time between two looks at what a command has left in the background.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(20);
/// Many a job has helpers that follow it out within this time, and nobody need hear of those.
const STRAGGLERS_TIME: Duration = Duration::from_secs(1);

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
    /// The command has succeeded, and these processes of its job are still held to the limit.
    WaitingFor(Vec<u32>),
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
    pub(super) guard: Option<Guard>,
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
                Ok(Message::OverLimit) => {
                    has_passed_limit = true;
                    self.end_for_limit(notices);
                    None
                }
                _ if self.child.is_none() && self.tree.pids().is_empty() => break Ending::default(),
                Ok(Message::Signal { number, arrival, from_keyboard }) if self.trial.is_none() => {
                    self.pass_on(number, arrival, from_keyboard);
                    None
                }
                Ok(Message::Signal { number, .. }) => ENDINGS.contains(&number).then_some(Stop::Interrupted),
                Ok(Message::Stop(reason)) => Some(reason),
                Err(RecvTimeoutError::Timeout) => Some(Stop::TimeUp),
            };
            if open_trial.is_some() && reason.is_some() {
                stop = reason;
                self.tree.end(Duration::ZERO);
            }
        };
        if let Some(guard) = &self.guard {
            if self.trial.is_none() && ending.exit_code == Some(0) && !has_passed_limit {
                self.wait_for_background(&messages, notices);
            }
            // A job can pass the limit and end before the guard has spoken.
            if guard.is_passed() {
                ending.passed_limit_bytes = Some(guard.limit());
                if !has_passed_limit {
                    self.end_for_limit(notices);
                }
            }
        }
        drop((messages, self));
        let _ = notices.send(Notice::Over(ending, stop));
    }

    fn end_for_limit(&self, notices: &Sender<Notice>) {
        if let Some(guard) = self.guard.as_ref().filter(|_| !self.tree.pids().is_empty()) {
            let _ = notices.send(Notice::EndingForLimit);
            guard.end(self.grace);
        }
    }

    /// A limit is for the whole job, so success waits for the rest of it: until that ends or passes the
    /// limit, or a signal asks memfit to leave.
    fn wait_for_background(&self, messages: &Receiver<Message>, notices: &Sender<Notice>) {
        let (start, mut has_told) = (Instant::now(), false);
        while let pids @ [_, ..] = &self.tree.pids()[..]
            && interruption().is_none()
        {
            if start.elapsed() > STRAGGLERS_TIME && !std::mem::replace(&mut has_told, true) {
                let _ = notices.send(Notice::WaitingFor(pids.to_vec()));
            }
            match messages.recv_timeout(if has_told { STRAGGLERS_TIME } else { BACKGROUND_PAUSE }) {
                Ok(Message::OverLimit) | Err(RecvTimeoutError::Disconnected) => return,
                _ => {}
            }
        }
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
