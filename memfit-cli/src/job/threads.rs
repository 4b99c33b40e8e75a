//! Threads that may not be had, as under `ulimit -u`. Those that a job cannot do without start before it.

use std::io;
use std::sync::RwLock;
use std::sync::mpsc::{Sender, channel};
use std::thread::{Builder, JoinHandle};

use super::warn;

/// The threads and processes that tracking takes at most, and a few for the job's own start.
const NEEDED: usize = 24;

/// memfit could not start what it needs to follow a job. The job has not been started.
#[derive(Debug, thiserror::Error)]
#[error("memfit cannot start its threads ({0}); check ulimit -u and the container's limit on processes")]
pub(crate) struct NoRoom(pub(super) io::Error);

/// Threads count against the same limit as the job's processes, so we must not take the last ones.
pub(super) fn ensure_room() -> io::Result<()> {
    let gate = RwLock::new(());
    std::thread::scope(|scope| {
        let closed = gate.write();
        let start = || Builder::new().stack_size(64 << 10).spawn_scoped(scope, || drop(gate.read()));
        let threads: io::Result<Vec<_>> = (0..NEEDED).map(|_| start()).collect();
        drop(closed);
        threads.map(|threads| threads.into_iter().for_each(|thread| drop(thread.join())))
    })
}

/// A thread that waits to be told what to work on. It ends if this is dropped first.
pub(super) struct Standby<T>(Sender<T>);

pub(super) fn standby<T: Send + 'static>(work: impl FnOnce(T) + Send + 'static) -> io::Result<Standby<T>> {
    let (sender, subject) = channel();
    Builder::new().spawn(move || subject.recv().map(work).is_ok())?;
    Ok(Standby(sender))
}

impl<T> Standby<T> {
    pub(super) fn begin(self, subject: T) {
        let _ = self.0.send(subject);
    }
}

/// For work that a real job can do without.
pub(super) fn optional<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<JoinHandle<T>> {
    Builder::new().spawn(work).map_err(|error| warn(format!("cannot start a thread: {error}"))).ok()
}
