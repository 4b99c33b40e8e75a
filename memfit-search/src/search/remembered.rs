//! When the answer of an earlier search still stands.

use super::answer::Answer;
use super::settings::Search;
use super::trial::{Memory, Observation, Peaks};
use crate::cache::Entry;

/// A job whose peak has fallen by more than one part in this many has changed, and a larger batch may fit.
const PEAK_DRIFT: u64 = 50;
/// A smaller process varies from run to run by more than a change to the job would show.
const LEAST_COMPARABLE_HOST_PEAK: u64 = 64 << 20;

/// The answer of the same search, which one trial can confirm.
#[derive(Clone, Copy, Debug)]
pub(super) struct Remembered {
    pub(super) batch: u64,
    pub(super) answer: Answer,
    peak: u64,
}

impl Remembered {
    /// `None` if `entry` is from another search, or one trial could not confirm it.
    pub(super) fn of(entry: &Entry, search: &Search, settings: &str) -> Option<Self> {
        if entry.settings.as_deref() != Some(settings) {
            return None;
        }
        let batch = entry.batch;
        let (_, largest) = search.ends().ok()?;
        let answer = if batch < largest {
            Answer::Found(batch)
        } else if batch == largest && !search.is_open_ended() {
            Answer::AtMaximum { batch, is_flat: false }
        } else {
            // At a maximum that nobody set, only a whole search shows that the job uses its batch.
            return None;
        };
        Some(Self { batch, answer, peak: entry.peak_bytes? })
    }

    /// Whether a new trial of the batch did its work, fitted, and used as much as before.
    pub(super) fn is_confirmed_by(&self, observation: Observation, search: &Search) -> bool {
        let Observation::Ran { peaks, steps } = observation else { return false };
        let least_peak = self.peak - self.peak / PEAK_DRIFT;
        steps != Some(0) && search.is_within_budgets(peaks) && comparable_peak(peaks) >= Some(least_peak)
    }
}

/// The peak by which a change to the job can be noticed.
pub(super) fn comparable_peak(peaks: Peaks) -> Option<u64> {
    let host = peaks.of(Memory::Host).filter(|&bytes| bytes > LEAST_COMPARABLE_HOST_PEAK);
    peaks.of(Memory::Gpu).or(host)
}
