//! One row of a cache.

use serde::{Deserialize, Serialize};

/// Free memory is never the same twice, so it is rounded down to a multiple of this.
const BUCKET: u64 = 256 << 20;

/// The circumstances in which a batch worked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Key {
    /// A call site, a command, or any other name for the work.
    pub name: String,
    /// The working folder.
    pub folder: Option<String>,
    /// The GPU.
    pub device: Option<String>,
    /// Free GPU memory, rounded down to 256 MiB.
    pub free_gpu_bytes: Option<u64>,
    /// Free host memory, rounded down to 256 MiB.
    pub free_host_bytes: Option<u64>,
}

impl Key {
    /// A key with only a name.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), folder: None, device: None, free_gpu_bytes: None, free_host_bytes: None }
    }

    /// Sets the free memory, and rounds it.
    #[must_use]
    pub fn free_memory(self, gpu: Option<u64>, host: Option<u64>) -> Self {
        let [free_gpu_bytes, free_host_bytes] = [gpu, host].map(|bytes| Some(bytes? / BUCKET * BUCKET));
        Self { free_gpu_bytes, free_host_bytes, ..self }
    }
}

/// What is known under a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// A batch that worked.
    pub batch: u64,
    /// The smallest batch that was found too large, if any was.
    pub too_large: Option<u64>,
    /// The peak that `batch` had, by which a change to the work can be noticed.
    pub peak_bytes: Option<u64>,
    /// The settings of the search that found it, in the caller's own terms.
    pub settings: Option<String>,
}

impl Entry {
    /// A batch that worked, with nothing else known.
    pub fn new(batch: u64) -> Self {
        Self { batch, too_large: None, peak_bytes: None, settings: None }
    }

    /// The batch to begin with for one who would like `wanted`: that itself, unless it is known to fail.
    pub fn start_for(&self, wanted: u64) -> u64 {
        if self.too_large.is_some_and(|limit| limit <= wanted) { self.batch.min(wanted) } else { wanted }
    }
}
