//! What the user can say about the protection.

use std::path::PathBuf;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protection {
    /// Every mount is read-only, under an overlay that vanishes.
    Overlay,
    /// The kernel refuses every change, and the script gets stand-ins for its files.
    Landlock,
    None,
}

impl Protection {
    pub(super) const ALL: [Self; 3] = [Self::Overlay, Self::Landlock, Self::None];
}

impl std::fmt::Display for Protection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Default)]
pub(crate) struct Options {
    /// Without one, the best that works here. That is never `Protection::None`.
    pub(crate) protection: Option<Protection>,
    /// Folders that are to be treated as caches.
    pub(crate) kept: Vec<PathBuf>,
    /// Servers that a trial may change.
    pub(crate) allowed_hosts: Vec<String>,
}
