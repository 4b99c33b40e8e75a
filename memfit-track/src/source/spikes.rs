//! What a process held between two readings, by the kernel's high-water mark.
//!
//! That mark includes pages of files. Those that a reading saw are taken off. A file can also come and go
//! between two readings, but it arrives many pages to a fault, where new memory takes a fault for each page.
//! So a spike is believed only as far as the process's faults can account for it.

use std::time::{Duration, Instant};

use super::procfs::{self, Resident, Stat};

/// Huge pages are counted for the whole machine, so an old count would excuse anything.
const RECOUNT_AFTER: Duration = Duration::from_secs(2);

/// A process at one reading.
pub(super) type Seen = (Stat, Resident);

#[derive(Debug)]
pub(super) struct Spikes {
    /// The machine's bytes of huge pages so far: at the start, and lately.
    #[cfg(feature = "supervise")]
    first_huge: u64,
    recent_huge: (u64, Instant),
    /// The latest reading of the process with the highest mark.
    tallest: Resident,
    /// The most that one process is known to have held.
    most_held: u64,
    /// The same for pages of files.
    most_files: u64,
    /// The faults that readings saw in processes that have gone since.
    faults_of_departed: u64,
}

impl Spikes {
    pub(super) fn new() -> Self {
        let huge = procfs::huge_bytes_given();
        Self {
            #[cfg(feature = "supervise")]
            first_huge: huge,
            recent_huge: (huge, Instant::now()),
            tallest: Resident::default(),
            most_held: 0,
            most_files: 0,
            faults_of_departed: 0,
        }
    }

    /// If a process's mark has risen, how much more it held in between than it does now.
    pub(super) fn gone_again(&mut self, before: Option<Seen>, (stat, now): Seen) -> Option<u64> {
        if now.high_water >= self.tallest.high_water {
            self.tallest = now;
        }
        let (faults_before, before) = match before {
            Some((stat, resident)) => (stat.faults, resident),
            // A fork takes no fault for what it inherits.
            None if stat.is_fork => (0, Resident { high_water: 0, ..now }),
            None => (0, Resident::default()),
        };
        let held = now.held.total();
        (self.most_held, self.most_files) = (self.most_held.max(held), self.most_files.max(now.files));
        if now.high_water <= before.high_water {
            return None;
        }
        let by_mark = now.high_water.saturating_sub(now.files.max(before.files));
        let faults = stat.faults.saturating_sub(faults_before);
        let highest = by_faults(by_mark, before.held.total(), faults, self.recent_huge.0);
        self.most_held = self.most_held.max(highest);
        Some(highest.saturating_sub(held))
    }

    /// Ends a reading, which has found that processes with so many faults between them are gone.
    pub(super) fn end_reading(&mut self, faults_of_departed: u64) {
        self.faults_of_departed += faults_of_departed;
        if self.recent_huge.1.elapsed() > RECOUNT_AFTER {
            self.recent_huge = (procfs::huge_bytes_given(), Instant::now());
        }
    }
}

#[cfg(feature = "supervise")]
impl Spikes {
    /// Whether a mark is higher than any that a reading saw, by more than the kernel's counters are inexact.
    pub(super) fn is_news(&self, high_water: u64) -> bool {
        high_water - high_water / 128 > self.tallest.high_water
    }

    /// The most that was held, by the mark and the faults that `wait4` gives for a process and its descendants.
    pub(super) fn at_exit(&mut self, high_water: u64, faults: u64) -> u64 {
        let seen = std::mem::take(&mut self.faults_of_departed);
        // More than it had were another branch's.
        let unseen = faults.checked_sub(seen).unwrap_or(faults);
        // gVisor counts no faults, so there any files that were ever seen may be in the mark.
        if faults == 0 {
            return high_water.saturating_sub(self.most_files);
        }
        by_faults(high_water.saturating_sub(self.tallest.files), self.most_held, unseen, self.first_huge)
    }
}

/// `level`, or as near to it as a process can have come from `start` with so many faults.
fn by_faults(level: u64, start: u64, faults: u64, huge_before: u64) -> u64 {
    let in_small_pages = start.saturating_add(procfs::page_bytes(faults));
    if level <= in_small_pages {
        return level;
    }
    level.min(in_small_pages + procfs::huge_bytes_given().saturating_sub(huge_before))
}
