//! Tells a signal that was sent to memfit alone from one that its whole process group got, the job included.
//!
//! The kernel does not say which it was. So an idle process of the group has every signal blocked, and those
//! that it was sent stay pending for us to see. It is `cat`, which nobody kills in place of memfit.

use std::collections::BTreeMap;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::signal_mask::with_signals_blocked;
use super::signals::pending_signals;

/// A scheduler signals a job's processes one after another.
const SENDERS_TIME: Duration = Duration::from_millis(50);

pub(super) struct Witness {
    /// Without `cat`, no signal is ever seen.
    process: Option<Idle>,
    /// When each signal was last found pending.
    seen: BTreeMap<i32, Instant>,
}

impl Witness {
    pub(super) fn start() -> Self {
        Self { process: Idle::start(), seen: BTreeMap::new() }
    }

    /// Whether the group has had a signal that reached memfit at this time.
    pub(super) fn has_seen(&mut self, signal: i32, arrival: Instant) -> bool {
        let Some(Idle(child)) = &self.process else { return false };
        std::thread::sleep(SENDERS_TIME.saturating_sub(arrival.elapsed()));
        let pending = pending_signals(child.id());
        if !pending.is_empty() {
            // They stay pending in this process, so it takes a new one to see them again.
            self.process = Idle::start();
            self.seen.extend(pending.into_iter().map(|signal| (signal, Instant::now())));
        }
        self.seen.get(&signal).is_some_and(|&seen| seen >= arrival)
    }
}

struct Idle(Child);

impl Idle {
    fn start() -> Option<Self> {
        let mut command = Command::new("cat");
        // It ends when its input closes, so with memfit at the latest.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        with_signals_blocked(|| command.spawn()).ok().map(Self)
    }
}

impl Drop for Idle {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
