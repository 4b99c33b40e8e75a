//! Where caches are, by the variables that their owners read, and other small matters of paths.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// As many links as Linux follows.
const MOST_LINKS: usize = 40;

/// A path from the environment, where no shell may have expanded its `~`.
pub(crate) fn named_by(variable: &str) -> Option<PathBuf> {
    expanded(std::env::var_os(variable).filter(|value| !value.is_empty())?.into())
}

/// With the home folder in place of a leading `~`.
pub(crate) fn expanded(path: PathBuf) -> Option<PathBuf> {
    match path.strip_prefix("~") {
        Ok(rest) => Some(std::env::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}

/// The folder that programs share for their caches.
pub(crate) fn user_caches() -> Option<PathBuf> {
    named_by("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))
}

/// A program's cache: where its own `variable` says, or else under `name` among the user's caches.
pub(crate) fn cache(variable: &str, name: &str) -> Option<PathBuf> {
    named_by(variable).or_else(|| Some(user_caches()?.join(name)))
}

/// memfit's own cache.
pub(crate) fn own_cache() -> Option<PathBuf> {
    cache("MEMFIT_CACHE_DIR", "memfit")
}

/// One of Hugging Face's paths: where the first of `variables` says, or else under `name` in its home.
pub(crate) fn hugging_face(variables: &[&str], name: &str) -> Option<PathBuf> {
    // huggingface_hub expands variables too, as in `$SCRATCH/models`, and leaves one that is not set as it is.
    let path_in = |variable: &str| {
        let path = named_by(variable)?;
        let Some(text) = path.to_str() else { return Some(path) };
        Some(shellexpand::env_with_context_no_errors(text, |name| std::env::var(name).ok()).as_ref().into())
    };
    let home = || path_in("HF_HOME").or_else(|| Some(user_caches()?.join("huggingface")));
    variables.iter().find_map(|variable| path_in(variable)).or_else(|| Some(home()?.join(name)))
}

/// The models downloaded from the hub.
pub(crate) fn hub_models() -> Option<PathBuf> {
    hugging_face(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"], "hub")
}

/// The absolute path at which a write to `path` would land. Unlike for `canonicalize`, nothing need be there yet.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    let target = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let start = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let end = std::iter::successors(Some(start), target).take(MOST_LINKS).last().unwrap_or_default();
    let from_existing = |existing: &Path| {
        let rest = end.strip_prefix(existing).ok()?;
        Some(existing.canonicalize().ok()?.iter().chain(rest).collect())
    };
    end.ancestors().find_map(from_existing).unwrap_or_else(|| end.clone())
}

/// A search path from the environment, with `path` put in front.
pub(crate) fn first_in(variable: &'static str, path: &Path) -> (&'static str, OsString) {
    let mut list = OsString::from(path);
    if let Some(rest) = std::env::var_os(variable).filter(|rest| !rest.is_empty()) {
        list.extend([":".into(), rest]);
    }
    (variable, list)
}
