//! What a trial answers, and what a search comes to.

use crate::error::Error;

/// A memory that a search keeps within a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    /// The busiest card's.
    Gpu,
    /// RAM.
    Host,
}

impl Memory {
    pub(super) const BOTH: [Self; 2] = [Self::Gpu, Self::Host];
}

/// The most that a trial used of each memory, where that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peaks([Option<u64>; 2]);

impl Peaks {
    /// In bytes.
    pub fn new(gpu: Option<u64>, host: Option<u64>) -> Self {
        Self([gpu, host])
    }

    /// One of the two.
    pub fn of(&self, memory: Memory) -> Option<u64> {
        self.0[memory as usize]
    }
}

/// How a trial went. One that failed for another reason is an `Err` instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It ran. If a peak is over its budget, the batch is still too large.
    Fitted(Peaks),
    /// It ran out of memory.
    OutOfMemory,
}

impl Outcome {
    /// It ran, with peaks unknown.
    pub fn fitted() -> Self {
        Self::Fitted(Peaks::default())
    }

    /// It ran, with this peak on the GPU.
    pub fn fitted_on_gpu(peak: u64) -> Self {
        Self::Fitted(Peaks::new(Some(peak), None))
    }
}

/// What was seen of one trial of a real job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Observation {
    /// It ended well, which does not yet show that it did anything.
    Ran {
        /// The most that it used.
        peaks: Peaks,
        /// Its optimizer steps. `None` if it has no optimizer that counts them.
        steps: Option<u64>,
    },
    /// The batch is too large, for memory or for a kernel.
    TooLarge,
    /// The batch is too small to train on, as 1 is for batch norm.
    TooSmall,
}

/// A batch that was tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trial {
    /// Its size.
    pub batch: u64,
    /// How it went.
    pub outcome: Outcome,
}

impl Trial {
    pub(super) fn peak(&self, memory: Memory) -> Option<u64> {
        if let Outcome::Fitted(peaks) = self.outcome { peaks.of(memory) } else { None }
    }
}

/// What a search found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// A batch that was tried and ran within the budgets. `None` if nothing fits.
    pub batch: Option<u64>,
    /// Every trial that gave an outcome, in order.
    pub trials: Vec<Trial>,
}

/// Why a search did not finish.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SearchError<E> {
    /// Nothing was tried.
    #[error(transparent)]
    Settings(#[from] Error),
    /// A trial failed, and not for lack of memory.
    #[error("the trial of batch {batch} failed")]
    Trial {
        /// The batch that it tried.
        batch: u64,
        /// Its own error.
        source: E,
        /// The trials before it, and the best of them.
        so_far: Report,
    },
}
