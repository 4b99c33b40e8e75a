//! Running figures for one memory.

use std::time::Duration;

use crate::record::{Memory, Sample};

/// Figures over every sample in which a memory was measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// The highest level, spikes included.
    pub peak: u64,
    /// When that was first seen.
    pub peak_time: Duration,
    /// The lowest level.
    pub minimum: u64,
    /// The latest level that was measured.
    pub last: u64,
    first: (Duration, u64),
    last_time: Duration,
    sum: u128,
    count: u64,
}

impl Statistics {
    pub(super) fn add(slot: &mut Option<Self>, sample: &Sample, memory: Memory) {
        let (time, Some(peak)) = (sample.time, sample.highest(memory)) else { return };
        // A job that ends before its first sample has only the spike that the system remembers.
        let level = sample.level(memory).or(slot.is_none().then_some(peak));
        let first = level.unwrap_or(peak);
        let this = slot.get_or_insert(Self {
            peak,
            peak_time: time,
            minimum: first,
            last: first,
            first: (time, first),
            last_time: time,
            sum: 0,
            count: 0,
        });
        if peak > this.peak {
            (this.peak, this.peak_time) = (peak, time);
        }
        if let Some(level) = level {
            (this.minimum, this.last, this.last_time) = (this.minimum.min(level), level, time);
            (this.sum, this.count) = (this.sum + u128::from(level), this.count + 1);
        }
    }

    /// The mean of the samples.
    pub fn mean(&self) -> u64 {
        (self.sum / u128::from(self.count)) as u64
    }

    /// Bytes a second from the first sample to the last. `None` if no time lies between them.
    pub fn growth_rate(&self) -> Option<f64> {
        let seconds = self.last_time.saturating_sub(self.first.0).as_secs_f64();
        (seconds > 0.0).then(|| (self.last as f64 - self.first.1 as f64) / seconds)
    }
}
