//! Whether the peaks show that a batch was used.

use super::trial::{Memory, Peaks};

/// A peak that follows the batch makes half its rise in the last doubling. One that makes less than one part
/// in this many has stopped.
const STOPPED: u64 = 100;

/// How the peak rose on the way to a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Growth {
    /// It still rose from half that batch.
    Continues,
    /// It rose at first, and has stayed above `level` since half that batch or earlier.
    Stopped {
        memory: Memory,
        level: u64,
    },
    Never,
    /// No batch of half the size or less was tried.
    Untried,
}

impl Growth {
    /// The GPU's peak is the exact one, so the host's is asked only if that has nothing to say.
    pub(super) fn up_to(batch: u64, trials: &[(u64, Peaks)]) -> Self {
        let Some(&(_, top)) = trials.iter().find(|&&(tried, _)| tried == batch) else { return Self::Untried };
        let smaller = || trials.iter().filter(|&&(tried, _)| tried <= batch / 2);
        let of = |memory: Memory| {
            let top = top.of(memory)?;
            let noise = memory.noise(top);
            // A smaller batch with a higher peak did other work too, such as a download.
            let peaks = || {
                smaller()
                    .filter_map(|(_, peaks)| peaks.of(memory))
                    .filter(|&peak| peak <= top.saturating_add(noise))
            };
            let lowest = peaks().min()?;
            let highest = peaks().max()?;
            let rise = top.saturating_sub(lowest);
            let level = top.saturating_sub(noise.max(rise / STOPPED).max(1));
            (rise > noise).then_some(if highest > level {
                Self::Stopped { memory, level }
            } else {
                Self::Continues
            })
        };
        let otherwise = if smaller().next().is_some() { Self::Never } else { Self::Untried };
        Memory::BOTH.into_iter().find_map(of).unwrap_or(otherwise)
    }
}

impl Memory {
    /// By how much a peak may differ between two runs of the same work.
    pub(super) fn noise(self, peak: u64) -> u64 {
        match self {
            // A framework counts its tensors to the byte.
            Self::Gpu => 0,
            // The host's is sampled, and holds an interpreter and a heap that are never the same twice.
            Self::Host => (peak / 20).max(32 << 20),
        }
    }
}
