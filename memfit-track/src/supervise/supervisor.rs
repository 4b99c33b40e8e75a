//! Starts a job under supervision, and waits for its end.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use super::child::Child;
use super::control::{Controller, Finished, Message, Notice, SignalForwarder, Stop, Subject, Update};
use super::guard::Guard;
use super::heir::Heir;
use super::signals::{self, interruption};
use super::threads::{self, Standby};
use super::witness::Witness;
use crate::error::Error;
use crate::source::ProcessTree;

/// The longest time between two calls of a waiting caller's `heartbeat`.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// Why a job was not started.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The threads or processes that supervision needs cannot be had. The job might still run without it.
    #[error("memfit cannot start its threads ({0}); check ulimit -u and the container's limit on processes")]
    NoRoom(io::Error),
    /// This signal asked for the end first.
    #[error("interrupted")]
    Interrupted(i32),
    /// The command cannot be run, or there is no process to attach to.
    #[error(transparent)]
    Failed(#[from] Error),
}

/// The supervision of one command that has not started yet.
///
/// All that is needed to signal the job and to learn of its end is running once this exists. So no later error can
/// leave a job running unsupervised, and a signal no longer kills this process before it has cleaned up.
pub struct Supervisor {
    role: Role,
    threads: Threads,
    shm_folder: Option<PathBuf>,
}

enum Role {
    Job(Witness),
    Trial { time_limit: Duration },
}

impl Supervisor {
    /// For a real job. If it passes `limit` bytes of host memory it gets SIGTERM, and after `grace` SIGKILL.
    ///
    /// # Errors
    /// [`StartError::NoRoom`].
    pub fn for_job(limit: Option<u64>, grace: Duration) -> Result<Self, StartError> {
        Self::new(limit, grace, || Role::Job(Witness::start()))
    }

    /// For a trial. It is always ended by SIGKILL, since many jobs save a checkpoint on SIGTERM.
    ///
    /// # Errors
    /// [`StartError::NoRoom`].
    pub fn for_trial(limit: Option<u64>, time_limit: Duration) -> Result<Self, StartError> {
        Self::new(limit, Duration::ZERO, || Role::Trial { time_limit })
    }

    fn new(limit: Option<u64>, grace: Duration, role: impl FnOnce() -> Role) -> Result<Self, StartError> {
        threads::ensure_room().map_err(StartError::NoRoom)?;
        // The witness comes before the signal handlers, so that it has had every signal that they catch.
        let role = role();
        let threads = Threads::start(limit, grace).map_err(StartError::NoRoom)?;
        Ok(Self { role, threads, shm_folder: None })
    }

    /// Names the job's [own folder](ProcessTree::own_folder) in `/dev/shm`, if it has one.
    #[must_use]
    pub fn shm_folder(self, shm_folder: Option<PathBuf>) -> Self {
        Self { shm_folder, ..self }
    }

    /// Starts `command`, and tells `heir` of it.
    ///
    /// # Errors
    /// If it cannot be started, or a signal has asked for the end.
    pub fn spawn(self, command: Command, heir: Option<&Heir>) -> Result<Supervised, StartError> {
        if let Some(signal) = interruption() {
            return Err(StartError::Interrupted(signal));
        }
        let child = match Child::spawn(command) {
            Err(Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => {
                return Err(StartError::NoRoom(error));
            }
            result => Arc::new(result?),
        };
        if let Some(heir) = heir {
            heir.set_job(&child);
        }
        let tree = child.tree();
        if let Some(folder) = self.shm_folder {
            tree.own_folder(folder);
        }
        let subject = match self.role {
            Role::Job(witness) => {
                Subject::Job(SignalForwarder { child: child.clone(), witness, early_signal: interruption() })
            }
            Role::Trial { time_limit } => Subject::Trial { time_limit },
        };
        Ok(self.threads.begin(tree, Some(child), subject))
    }
}

/// A job under supervision.
pub struct Supervised {
    tree: ProcessTree,
    is_trial: bool,
    grace: Duration,
    messages: Sender<Message>,
    updates: Receiver<Update>,
    /// The guard's thread watches the limit until this is dropped.
    _keeps_guard_watching: Sender<()>,
}

impl Supervised {
    /// Supervises a running process, and looks every `interval` whether it has ended. A signal to this process ends
    /// only the supervision. `limit` and `grace` are as for [a real job](Supervisor::for_job).
    ///
    /// # Errors
    /// If no process has this id, or threads cannot be had.
    pub fn attach(
        pid: u32,
        limit: Option<u64>,
        grace: Duration,
        interval: Duration,
    ) -> Result<Self, StartError> {
        let threads = Threads::start(limit, grace).map_err(StartError::NoRoom)?;
        Ok(threads.begin(ProcessTree::of(pid)?, None, Subject::Attached { interval }))
    }

    /// The job with all that it starts.
    pub fn tree(&self) -> &ProcessTree {
        &self.tree
    }

    /// A function that ends a trial, or the watching of a running process, from any thread. It does nothing to a real job.
    pub fn stopper(&self) -> impl Fn(Stop) + Send + use<> {
        let messages = self.messages.clone();
        move |reason| drop(messages.send(Message::Stop(reason)))
    }

    /// Waits for the job's end. `heartbeat` is called at once, and then at least every two seconds. If it returns a
    /// reason to stop, the job is ended, with its grace. Neither callback can hold up a limit or a signal.
    pub fn wait(
        &self,
        mut heartbeat: impl FnMut() -> Option<Stop>,
        mut notify: impl FnMut(Notice),
    ) -> Finished {
        let mut callers_stop = None;
        let mut finished = loop {
            if let Some(reason) = heartbeat() {
                callers_stop = Some(reason);
                self.end(&mut notify);
            }
            match self.updates.recv_timeout(HEARTBEAT) {
                Ok(Update::Finished(finished)) => break finished,
                Ok(Update::Notice(notice)) => notify(notice),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break Finished::default(),
            }
        };
        if self.is_trial {
            self.end(&mut notify);
        }
        finished.stop = finished.stop.or(callers_stop);
        finished
    }

    fn end(&self, notify: &mut impl FnMut(Notice)) {
        if !self.tree.end(self.grace) {
            notify(Notice::CannotEnd);
        }
    }
}

/// The threads of one job, which wait for it to start.
struct Threads {
    waiter: Standby<Arc<Child>>,
    controller: Standby<(Controller, Subject)>,
    /// With the limit that it will watch.
    guard: Option<(Standby<Guard>, u64)>,
    keeps_guard_watching: Sender<()>,
    grace: Duration,
    sender: Sender<Message>,
    messages: Receiver<Message>,
}

impl Threads {
    fn start(limit: Option<u64>, grace: Duration) -> io::Result<Self> {
        let (sender, messages) = channel();
        let (keeps_guard_watching, is_wanted) = channel();
        let exits = sender.clone();
        let waiter =
            threads::standby(move |child: Arc<Child>| drop(exits.send(Message::Exited(child.wait()))))?;
        let controller = threads::standby(|(controller, subject)| Controller::run(controller, subject))?;
        let guard = match limit {
            Some(limit) => Some((guard_thread(sender.clone(), is_wanted)?, limit)),
            None => None,
        };
        let signals = sender.clone();
        signals::send_to(move |signal| signals.send(Message::Signal(signal)).is_ok())?;
        Ok(Self { waiter, controller, guard, keeps_guard_watching, grace, sender, messages })
    }

    fn begin(self, tree: ProcessTree, child: Option<Arc<Child>>, subject: Subject) -> Supervised {
        let guard = self.guard.map(|(thread, limit)| {
            let guard = Guard::new(tree.clone(), limit);
            thread.begin(guard.clone());
            guard
        });
        if let Some(child) = child {
            self.waiter.begin(child);
        }
        let is_trial = matches!(subject, Subject::Trial { .. });
        let (update_sender, updates) = channel();
        let controller = Controller {
            tree: tree.clone(),
            guard,
            grace: self.grace,
            messages: self.messages,
            updates: update_sender,
            has_enforced_limit: false,
        };
        self.controller.begin((controller, subject));
        Supervised {
            tree,
            is_trial,
            grace: self.grace,
            messages: self.sender,
            updates,
            _keeps_guard_watching: self.keeps_guard_watching,
        }
    }
}

/// It tells the controller if the job passes its limit, and stops watching when `is_wanted` loses its sender.
fn guard_thread(controller: Sender<Message>, is_wanted: Receiver<()>) -> io::Result<Standby<Guard>> {
    threads::standby(move |guard: Guard| {
        if guard.watch(|pause| is_wanted.recv_timeout(pause) == Err(RecvTimeoutError::Timeout)) {
            let _ = controller.send(Message::OverLimit);
        }
    })
}
