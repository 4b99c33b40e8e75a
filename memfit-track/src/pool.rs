//! The GPU level that thresholds are held against, where a framework takes its pool before it needs it.
//!
//! JAX takes three quarters of a card at its first allocation. That says nothing of the job, so the part of
//! such a pool that tensors have never reached is left out. A pool that grows on demand counts whole.

use std::time::Duration;

use crate::record::Marks;

#[derive(Debug, Default)]
pub(crate) struct Pool {
    /// How long the framework may take to report what the driver has seen.
    patience: Duration,
    /// The pool as it was first reported, and whether tensors then took under half of it.
    first: Option<(u64, bool)>,
    /// The driver's highest figure that waits for the framework's word, and since when.
    waiting: Option<(u64, Duration)>,
}

impl Pool {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { patience, ..Self::default() }
    }

    /// Takes note of the framework's marks so far.
    pub(crate) fn update(&mut self, marks: Marks) {
        if let (None, Some(pool @ 1..), Some(used)) =
            (self.first, marks.gpu_reserved_bytes, marks.gpu_peak_bytes)
        {
            self.first = Some((pool, used < pool / 2));
        }
    }

    /// `level` without the untouched part of a pool that was taken ahead, and has kept its size since.
    pub(crate) fn in_use(&self, level: u64, marks: Marks) -> u64 {
        match (self.first, marks.gpu_peak_bytes) {
            (Some((pool, true)), Some(used)) if marks.gpu_reserved_bytes == Some(pool) => {
                level.saturating_sub(pool.saturating_sub(used))
            }
            _ => level,
        }
    }

    /// The highest level that has waited long enough for the framework to say whether it is such a pool.
    pub(crate) fn settled(&mut self, level: Option<u64>, now: Duration, is_last: bool) -> Option<u64> {
        let (waiting, since) = self.waiting.take().map_or((None, now), |(bytes, since)| (Some(bytes), since));
        if is_last || self.first.is_some() || self.patience.is_zero() {
            return level.max(waiting);
        }
        if now.saturating_sub(since) < self.patience {
            self.waiting = level.max(waiting).map(|bytes| (bytes, since));
            return None;
        }
        self.waiting = level.map(|bytes| (bytes, now));
        waiting
    }
}
