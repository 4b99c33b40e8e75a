//! Tells a signal that was sent to memfit alone from one that its whole process group got, the job included.
//!
//! The kernel does not say which it was. So an idle process of the group has every signal blocked, and those
//! that it was sent stay pending for us to see. It is `cat`, which nobody kills in place of memfit.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::signals::has_signal;
use crate::signal_mask;

/// A scheduler signals a job's processes one after another.
const SENDERS_TIME: Duration = Duration::from_millis(50);

pub(super) struct Witness(Option<Child>);

impl Witness {
    /// Without `cat`, it has never seen a signal.
    pub(super) fn start() -> Self {
        let mut command = Command::new("cat");
        // It ends when its input closes, so with memfit at the latest.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(signal_mask::with_all_blocked(|| command.spawn()).ok())
    }

    pub(super) fn has_seen(&mut self, signal: i32) -> bool {
        let Some(child) = &self.0 else { return false };
        std::thread::sleep(SENDERS_TIME);
        let has_seen = has_signal(&child.id().to_string(), "ShdPnd:", signal);
        if has_seen {
            // The signal stays pending in this one.
            *self = Self::start();
        }
        has_seen
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
