//! The lowest limit under which a script can be counted on to run. A rehearsal finds the same in `replay.py`.

use super::Script;
use crate::allocator::OutOfMemory;

/// Limits are tried this far apart: 0.5%. A narrower range of failing ones may be missed.
const STRIDE: u64 = 200;
/// The answer is within 0.1%.
const PRECISION: u64 = 1000;

/// What is known of the need.
struct Bracket {
    /// The reserved peak of a run.
    enough: u64,
    /// A limit under which it failed.
    too_little: Option<u64>,
}

impl Script {
    /// Lowers the limit until the job first fails: from the card's `limit` if the job runs there, and otherwise from
    /// none. The answer agrees with how the job fares at that limit, and with [`Self::leaves_headroom`].
    pub(crate) fn need(&self, limit: Option<u64>, usable: Option<u64>) -> Result<u64, OutOfMemory> {
        let Bracket { mut enough, too_little } = match self.peak_reserved(limit) {
            Ok(peak) => self.through_headroom(peak, usable),
            Err(OutOfMemory) => Bracket { enough: self.peak_reserved(None)?, too_little: limit },
        };
        let mut too_little = too_little.unwrap_or(0);
        while enough > too_little + 1 + enough / PRECISION {
            let trial = one_stride_below(enough).max(too_little.midpoint(enough));
            match self.peak_reserved(Some(trial)) {
                Ok(peak) => enough = peak,
                Err(OutOfMemory) => too_little = trial,
            }
        }
        Ok(enough.max(too_little + 1))
    }

    /// Whether a job that reserved `peak` on its card also runs under each lower limit, down to the `usable` one.
    ///
    /// Any part of the headroom may turn out to be taken, and a job can fail under one limit and run under a lower.
    pub(crate) fn leaves_headroom(&self, peak: u64, usable: Option<u64>) -> bool {
        self.through_headroom(peak, usable).too_little.is_none()
    }

    /// Tries the limits from `enough` down to `usable`, and stops at one that is too little.
    fn through_headroom(&self, mut enough: u64, usable: Option<u64>) -> Bracket {
        let Some(usable) = usable else { return Bracket { enough, too_little: None } };
        // Most jobs that fail in the headroom fail at its far end, so that is tried first.
        let Ok(peak_at_far_end) = self.peak_reserved(Some(usable)) else {
            return Bracket { enough, too_little: Some(usable) };
        };
        while one_stride_below(enough) > usable {
            let trial = one_stride_below(enough);
            match self.peak_reserved(Some(trial)) {
                Ok(peak) => enough = peak,
                Err(OutOfMemory) => return Bracket { enough, too_little: Some(trial) },
            }
        }
        Bracket { enough: peak_at_far_end, too_little: None }
    }
}

fn one_stride_below(limit: u64) -> u64 {
    limit.saturating_sub(1 + limit / STRIDE)
}
