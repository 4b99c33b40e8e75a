//! `--limit`: the thread that watches it, and the advice to set one where the kernel would kill memfit too.

use std::io;
use std::sync::Once;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};

use memfit_probe::Probe;
use memfit_track::{Guard, Size};

use super::supervisor::Message;
use super::threads::{self, Standby};
use super::warn;

/// A thread that waits for a guard, and then tells `supervisor` if the job passes the limit. It watches
/// until the second value is dropped.
pub(super) fn watcher(supervisor: Sender<Message>) -> io::Result<(Standby<Guard>, Sender<()>)> {
    let (leash, called_off): (_, Receiver<()>) = channel();
    let thread = threads::standby(move |guard: Guard| {
        if guard.watch(|pause| called_off.recv_timeout(pause) == Err(RecvTimeoutError::Timeout)) {
            let _ = supervisor.send(Message::OverLimit);
        }
    })?;
    Ok((thread, leash))
}

/// Says, once, if running out of host memory would leave nobody to report it or to try again.
pub(super) fn warn_of_group_kill(probe: &Probe, limit: Option<u64>, capacity: Option<u64>) {
    static SAID: Once = Once::new();
    if limit.is_some() && limit < capacity || !probe.oom_kills_whole_group() {
        return;
    }
    // The guard lets a job pass its limit by up to a tenth.
    let advised = capacity.map_or("SIZE".to_owned(), |bytes| format!("{}MiB", (bytes / 10 * 9) >> 20));
    SAID.call_once(|| {
        warn(format!(
            "if the job runs out of host memory ({}), the kernel will kill memfit with it, because \
             memory.oom.group is 1. Give --limit {advised} to have memfit end it first, and keep any --log on a \
             volume that outlives the container",
            Size(capacity)
        ));
    });
}
