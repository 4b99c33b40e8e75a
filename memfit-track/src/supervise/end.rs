//! Ends a process tree.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::keeper;
use crate::source::ProcessTree;

impl ProcessTree {
    /// Ends every process in the tree: by SIGTERM, and after `grace` by SIGKILL. Returns whether all are
    /// gone. One that is another user's, or stuck in the kernel, is given up on after five more seconds.
    pub fn end(&self, grace: Duration) -> bool {
        self.end_sooner(grace, || Some(Duration::MAX))
    }

    /// The same, but the grace lasts only as long as `patience` gives a time after which to ask it again.
    pub(super) fn end_sooner(
        &self,
        mut grace: Duration,
        mut patience: impl FnMut() -> Option<Duration>,
    ) -> bool {
        const LONGEST_PAUSE: Duration = Duration::from_millis(10);
        const GIVE_UP_AFTER: Duration = Duration::from_secs(5);
        let start = Instant::now();
        let mut warned = BTreeSet::new();
        loop {
            let pause = if start.elapsed() < grace { patience() } else { None };
            if pause.is_none() {
                grace = grace.min(start.elapsed());
            }
            let pids = self.pids();
            if pids.is_empty() || start.elapsed() > grace.saturating_add(GIVE_UP_AFTER) {
                return pids.is_empty();
            }
            for pid in pids {
                if pause.is_none() {
                    keeper::signal(pid, libc::SIGKILL);
                } else if warned.insert(pid) {
                    // A stopped process cannot act on the warning.
                    [libc::SIGTERM, libc::SIGCONT].into_iter().for_each(|signal| keeper::signal(pid, signal));
                }
            }
            std::thread::sleep(pause.unwrap_or(LONGEST_PAUSE).min(LONGEST_PAUSE));
        }
    }
}
