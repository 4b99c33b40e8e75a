//! The layout of the hub's cache, from huggingface_hub's `file_download.py` and `utils/_shared_blobs.py`.

use std::path::{Path, PathBuf};

use super::paths::{name_of, names};

const REPOSITORY_PREFIXES: [&str; 4] = ["models--", "datasets--", "spaces--", "kernels--"];
const PARTS: [&str; 5] = ["blobs", "refs", "snapshots", "trees", ".no_exist"];
/// How the hashes start of commits that the hook has only pretended to make. See `_servers/services/hub_reads.py`.
const PRETENDED: &str = "6d656d666974";

/// The folder of the repository that a file is in.
pub(super) fn repository_of(file: &Path) -> Option<&Path> {
    let is_repository = |folder: &&Path| REPOSITORY_PREFIXES.iter().any(|it| name_of(folder).starts_with(it));
    file.ancestors().skip(1).find(is_repository)
}

/// `path` is where the script saw the new file, and `written` is where it really is.
pub(super) fn is_entry(path: &Path, written: &Path) -> bool {
    let Some(repository) = repository_of(path) else {
        let last: Vec<&str> = names(path).rev().take(3).collect();
        return match last[..] {
            [".huggingface-shared-blobs", "blobs", ..] => true,
            [hash, prefix, "blobs"] => prefix.len() == 2 && hash.len() >= 64 && hash.starts_with(prefix),
            _ => false,
        };
    };
    let part = path.strip_prefix(repository).ok().and_then(|rest| names(rest).next()).unwrap_or_default();
    // A download only adds links to snapshots, unless the cache has no blobs. A plain file is a script's own save.
    let has_blobs =
        || [path, written].into_iter().filter_map(repository_of).any(|it| it.join("blobs").exists());
    let is_in_old_snapshot = || path.parent().is_some_and(Path::exists);
    let is_save = part == "snapshots" && !written.is_symlink() && (has_blobs() || is_in_old_snapshot());
    PARTS.contains(&part) && !is_save
}

/// What a new file shows to be no true download: what the trial has read back after a pretended upload, or has
/// saved over after downloading it.
pub(super) fn spoiled_by(written: &Path) -> Vec<PathBuf> {
    let repository = repository_of(written);
    if names(written).any(|name| name.starts_with(PRETENDED)) {
        return vec![repository.unwrap_or(written).to_owned()];
    }
    // A link is made once its blob is whole.
    let [blob, link] =
        [written.metadata(), written.symlink_metadata()].map(|it| it.and_then(|it| it.modified()).ok());
    match repository {
        Some(repository) if blob > link => {
            [repository.to_owned()].into_iter().chain(written.canonicalize()).collect()
        }
        _ => Vec::new(),
    }
}
