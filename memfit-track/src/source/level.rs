//! What a source is, and what it gives.

/// One reading of a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Level {
    /// The level now. `None` if what was measured is gone.
    pub bytes: Option<u64>,
    /// A higher level that was reached since the reading before.
    pub spike: Option<u64>,
    /// Pages of mapped files, which are no part of the level, since the system drops them when it needs room.
    pub mapped_files: Option<u64>,
}

impl Level {
    /// A level, and the `highest` since the reading before. That counts as a spike only if it is higher.
    pub fn new(bytes: Option<u64>, highest: Option<u64>) -> Self {
        Self { bytes, spike: if highest > bytes { highest } else { None }, mapped_files: None }
    }
}

/// Anything whose memory can be read. A closure that returns `Option<u64>` is one.
pub trait Source: Send {
    /// `None` if the reading failed.
    fn read(&mut self) -> Option<Level>;
}

impl<F: FnMut() -> Option<u64> + Send> Source for F {
    fn read(&mut self) -> Option<Level> {
        self().map(|bytes| Level::new(Some(bytes), None))
    }
}
