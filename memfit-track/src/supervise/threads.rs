//! Threads that may not be had, as under `ulimit -u`. Those that a job cannot do without start before it.

use std::io;
use std::sync::RwLock;
use std::sync::mpsc::{Sender, channel};
use std::thread::Builder;

/// The threads and processes that tracking takes at most, and a few for the job's own start.
const NEEDED: usize = 24;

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
