//! Keeps a dear reading within a share of one core.

use std::time::{Duration, Instant};

/// Rest that may be owed, so that cheap readings need not wait.
const CREDIT: Duration = Duration::from_secs(2);
/// After a reading that a limit hangs on, the next waits this many times as long as that took.
const REST_WHEN_URGENT: u32 = 4;

#[derive(Debug)]
pub(super) struct Pacer {
    rested: Instant,
    rested_if_urgent: Instant,
}

impl Pacer {
    pub(super) fn new() -> Self {
        Self { rested: Instant::now(), rested_if_urgent: Instant::now() }
    }

    /// A reading `is_urgent` if it may show that a limit has been passed.
    pub(super) fn allows(&self, is_urgent: bool) -> bool {
        (if is_urgent { self.rested_if_urgent } else { self.rested }) < Instant::now() + CREDIT
    }

    /// Books a reading that has just ended, with a rest of so many times its length.
    pub(super) fn book(&mut self, start: Instant, rest: u32) {
        let length = start.elapsed();
        // Urgent readings run up no debt for the others, which would last long after the urgency.
        if self.allows(false) {
            self.rested = self.rested.max(start) + length * rest;
        }
        self.rested_if_urgent = self.rested_if_urgent.max(start) + length * REST_WHEN_URGENT;
    }
}
