//! Decides when a job is signalled or ended. It has a thread to itself and writes nothing, so that a blocked
//! terminal or a hung disk cannot hold up a limit or a signal.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rustix::process::{Pid, getpgid, getpgrp};

use super::child::Child;
use super::guard::Guard;
use super::signals::{ENDING_SIGNALS, Signal, interruption, pending_signals};
use super::witness::Witness;
use crate::record::Ending;
use crate::source::ProcessTree;

/// Nothing announces the end of a process that is not our child, so it is polled at least this often.
const LONGEST_POLL: Duration = Duration::from_secs(2);
/// How often the processes that a command has left in the background are polled at first.
const BACKGROUND_POLL: Duration = Duration::from_millis(20);
/// Many jobs have workers that exit within this time after them. Those are not worth a notice.
const WORKER_EXIT_TIME: Duration = Duration::from_secs(1);

/// Why a job was ended before it ended by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// It said that it had run enough.
    Done,
    /// One of its processes ran out of memory, and the others might wait for that one for ever.
    OutOfMemory,
    /// A trial reached its time limit.
    TimeUp,
    /// A signal asked this process to end.
    Interrupted,
}

/// Something that the job's user may want to know.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// The job has passed its limit, and is being ended.
    PassedLimit,
    /// The command has succeeded, but these processes of its job run on, and are still held to the limit.
    WaitingFor(Vec<u32>),
    /// Some processes could not be ended: they are another user's, or stuck in the kernel.
    CannotEnd,
}

/// How a supervised job ended.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Finished {
    /// Its status, and whether it passed the limit.
    pub ending: Ending,
    /// Set if it was stopped for another reason than the limit.
    pub stop: Option<Stop>,
}

/// What the controller is told.
pub(super) enum Message {
    Exited(Ending),
    OverLimit,
    Signal(Signal),
    Stop(Stop),
}

/// What the controller tells the thread that waits for the job.
pub(super) enum Update {
    Notice(Notice),
    Finished(Finished),
}

/// What is supervised.
pub(super) enum Subject {
    Job(SignalForwarder),
    Trial { time_limit: Duration },
    Attached { interval: Duration },
}

pub(super) struct Controller {
    pub(super) tree: ProcessTree,
    pub(super) guard: Option<Guard>,
    pub(super) grace: Duration,
    pub(super) messages: Receiver<Message>,
    pub(super) updates: Sender<Update>,
    pub(super) has_enforced_limit: bool,
}

impl Controller {
    pub(super) fn run(mut self, subject: Subject) {
        let mut finished = match subject {
            Subject::Job(forwarder) => Finished { ending: self.follow_job(forwarder), stop: None },
            Subject::Trial { time_limit } => self.follow_trial(time_limit),
            Subject::Attached { interval } => {
                self.follow_attached(interval);
                Finished::default()
            }
        };
        // A job can pass the limit and end before the guard's thread has seen it.
        finished.ending.passed_limit_bytes =
            self.guard.as_ref().filter(|it| it.is_passed()).map(Guard::limit);
        if finished.ending.passed_limit_bytes.is_some() && !self.has_enforced_limit {
            self.enforce_limit();
        }
        // From here on, the signal listener must find that no job takes its signals.
        drop(self.messages);
        let _ = self.updates.send(Update::Finished(finished));
    }

    fn follow_job(&mut self, mut forwarder: SignalForwarder) -> Ending {
        let ending = loop {
            match self.messages.recv() {
                Ok(Message::Exited(ending)) => break ending,
                Ok(Message::OverLimit) => self.enforce_limit(),
                Ok(Message::Signal(signal)) => forwarder.forward(signal),
                // A real job runs to its own end.
                Ok(Message::Stop(_)) => {}
                Err(_) => break Ending::default(),
            }
        };
        if self.guard.is_some() && ending.exit_code == Some(0) && !self.has_enforced_limit {
            self.wait_for_background();
        }
        ending
    }

    fn follow_trial(&mut self, time_limit: Duration) -> Finished {
        let start = Instant::now();
        let mut stop = None;
        loop {
            let is_running = stop.is_none() && !self.has_enforced_limit;
            let timeout = if is_running { time_limit.saturating_sub(start.elapsed()) } else { Duration::MAX };
            let reason = match self.messages.recv_timeout(timeout) {
                Ok(Message::Exited(ending)) => return Finished { ending, stop },
                Err(RecvTimeoutError::Disconnected) => return Finished { ending: Ending::default(), stop },
                Ok(Message::OverLimit) => {
                    self.enforce_limit();
                    continue;
                }
                Ok(Message::Signal(signal)) if ENDING_SIGNALS.contains(&signal.number) => Stop::Interrupted,
                Ok(Message::Signal(_)) => continue,
                Ok(Message::Stop(reason)) => reason,
                Err(RecvTimeoutError::Timeout) => Stop::TimeUp,
            };
            if is_running {
                stop = Some(reason);
                self.tree.end(Duration::ZERO);
            }
        }
    }

    fn follow_attached(&mut self, interval: Duration) {
        loop {
            match self.messages.recv_timeout(interval.min(LONGEST_POLL)) {
                // Each of these ends the watching, and leaves the process alone.
                Ok(Message::Signal(_) | Message::Stop(_)) | Err(RecvTimeoutError::Disconnected) => return,
                Ok(Message::OverLimit) => self.enforce_limit(),
                _ if self.tree.pids().is_empty() => return,
                _ => {}
            }
        }
    }

    fn enforce_limit(&mut self) {
        self.has_enforced_limit = true;
        if let Some(guard) = &self.guard
            && !self.tree.pids().is_empty()
        {
            self.notify(Notice::PassedLimit);
            guard.end(self.grace);
        }
    }

    /// A limit is for the whole job, so a command that succeeded waits for the rest of it: until that ends or passes
    /// the limit, or a signal asks this process to leave.
    fn wait_for_background(&self) {
        let start = Instant::now();
        let mut has_notified = false;
        loop {
            let pids = self.tree.pids();
            if pids.is_empty() || interruption().is_some() {
                return;
            }
            if !has_notified && start.elapsed() > WORKER_EXIT_TIME {
                has_notified = true;
                self.notify(Notice::WaitingFor(pids));
            }
            let pause = if has_notified { WORKER_EXIT_TIME } else { BACKGROUND_POLL };
            if let Ok(Message::OverLimit) | Err(RecvTimeoutError::Disconnected) =
                self.messages.recv_timeout(pause)
            {
                return;
            }
        }
    }

    fn notify(&self, notice: Notice) {
        let _ = self.updates.send(Update::Notice(notice));
    }
}

/// Sees that a real job gets each signal exactly once. To many jobs, a second Ctrl-C or SIGTERM means more than the first.
pub(super) struct SignalForwarder {
    pub(super) child: Arc<Child>,
    pub(super) witness: Witness,
    /// A signal that came while the job was being started.
    pub(super) early_signal: Option<i32>,
}

impl SignalForwarder {
    fn forward(&mut self, signal: Signal) {
        let went_to_group = self.witness.has_seen(signal.number, signal.arrival) || signal.is_from_keyboard;
        let is_in_group = getpgid(Pid::from_raw(self.child.pid() as i32)) == Ok(getpgrp());
        // The keeper is forked just before the job, and blocks all signals. One that it lacks came before both.
        let was_too_early = self.early_signal.take_if(|early| *early == signal.number).is_some()
            && !pending_signals(self.child.keeper_pid()).contains(&signal.number);
        let has_reached_job = went_to_group && is_in_group && !was_too_early;
        if !has_reached_job {
            self.child.signal(signal.number);
        }
    }
}
