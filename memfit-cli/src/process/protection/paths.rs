//! The names in a path.

use std::path::Path;

pub(super) fn names(path: &Path) -> impl DoubleEndedIterator<Item = &str> {
    path.iter().filter_map(|name| name.to_str())
}

pub(super) fn name_of(path: &Path) -> &str {
    names(path).next_back().unwrap_or_default()
}
