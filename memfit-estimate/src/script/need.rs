//! The lowest limit under which a script can be counted on to run. A rehearsal finds the same in `replay.py`.

use super::Script;
use crate::allocator::OutOfMemory;

/// Limits are tried this far apart: 0.5%. A narrower range of failing ones may be missed.
const STRIDE: u64 = 200;
/// The answer is within 0.1%.
const PRECISION: u64 = 1000;

impl Script {
    /// Lowers the limit until the job first fails: from the card's `limit` if the job runs there, and otherwise from
    /// none. The answer agrees with how the job fares at that limit, and at the lower one that is `usable`.
    pub(crate) fn need(&self, limit: Option<u64>, usable: Option<u64>) -> Result<u64, OutOfMemory> {
        let (mut enough, fails) = match self.peak_reserved(limit) {
            Ok(peak) => (peak, usable.filter(|&usable| self.peak_reserved(Some(usable)).is_err())),
            Err(OutOfMemory) => (self.peak_reserved(None)?, limit),
        };
        let mut fails = fails.unwrap_or(0);
        while enough > fails + 1 + enough / PRECISION {
            let trial = (enough - 1 - enough / STRIDE).max(fails.midpoint(enough));
            match self.peak_reserved(Some(trial)) {
                Ok(peak) => enough = peak,
                Err(OutOfMemory) => fails = trial,
            }
        }
        Ok(enough.max(fails + 1))
    }
}
