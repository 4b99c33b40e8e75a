//! What worked before, by who asked and how much memory was free.

mod entry;
mod file;
mod store;

pub use entry::{Entry, Key};
pub use file::CacheFile;
pub use store::Cache;
