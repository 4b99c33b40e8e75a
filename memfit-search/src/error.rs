//! What can go wrong, apart from a trial.

use std::path::PathBuf;

use crate::wrong_setting::WrongSetting;

/// A wrong setting, or a cache file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range, or the settings leave no batch to try.
    #[error(transparent)]
    Setting(#[from] WrongSetting),
    /// A user's pattern is no regular expression.
    #[error("the pattern {pattern:?} is no regular expression: {problem}")]
    Pattern {
        /// As it was given.
        pattern: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The cache's file cannot be read or written.
    #[error("cannot use the batch cache {}; check that its folder is writable and has room", path.display())]
    Cache {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: std::io::Error,
    },
    /// A later release wrote the cache's file. It is left as it is.
    #[error("the batch cache {} has version {version}, from a later memfit; upgrade, or remove it", path.display())]
    LaterCache {
        /// The file.
        path: PathBuf,
        /// Its version.
        version: u64,
    },
}
