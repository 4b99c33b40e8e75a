//! Where stand-ins are kept, as memfit says in the environment.
#![forbid(unsafe_code)]

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

pub(crate) const SHARED_MEMORY: &str = "/dev/shm";

pub(crate) struct Layout {
    /// `files/a/b` stands in for `/a/b`. Folders merge with the real ones.
    pub(crate) files: PathBuf,
    /// A file `deleted/a/b` hides the real `/a/b` with all that is in it.
    deleted: PathBuf,
    /// Takes the place of `files/dev/shm`, to keep shared memory off the disk.
    shared_memory: Option<PathBuf>,
    /// Under Landlock, the folders in which modes, owners and times may really change.
    landlock_allows: Option<Vec<PathBuf>>,
}

impl Layout {
    pub(crate) fn from_environment() -> Option<Self> {
        let folder = |name: Option<OsString>| fs::canonicalize(name?).ok();
        let root = folder(env::var_os("MEMFIT_STAND_INS"))?;
        let shared_memory = folder(env::var_os("MEMFIT_SHM"));
        let landlock = env::var_os("MEMFIT_PROTECTION").is_some_and(|name| name == "landlock");
        let landlock_allows = landlock.then(|| {
            let named = env::var_os("MEMFIT_WRITABLE").unwrap_or_default();
            let named = env::split_paths(&named).filter_map(|path| fs::canonicalize(path).ok());
            named.chain([root.clone()]).chain(shared_memory.clone()).collect()
        });
        Some(Self {
            files: root.join("files"),
            deleted: root.join("deleted"),
            shared_memory,
            landlock_allows,
        })
    }

    pub(crate) fn stand_in(&self, path: &Path) -> PathBuf {
        match (&self.shared_memory, path.strip_prefix(SHARED_MEMORY)) {
            (Some(folder), Ok(rest)) => below(folder, rest),
            _ => below(&self.files, path),
        }
    }

    /// The path that a stand-in stands in for. The kernel names stand-ins, as in the working folder.
    pub(crate) fn stands_in_for(&self, stand_in: &Path) -> Option<PathBuf> {
        let moved = |from: &Path, to: &str| Some(below(to.as_ref(), stand_in.strip_prefix(from).ok()?));
        moved(&self.files, "/").or_else(|| moved(self.shared_memory.as_ref()?, SHARED_MEMORY))
    }

    pub(crate) fn deletion(&self, path: &Path) -> PathBuf {
        below(&self.deleted, path)
    }

    pub(crate) fn is_landlock(&self) -> bool {
        self.landlock_allows.is_some()
    }

    /// Whether the kernel would let a lasting change of mode, owner or times through.
    pub(crate) fn is_unguarded(&self, path: &Path) -> bool {
        self.landlock_allows
            .as_ref()
            .is_some_and(|folders| !folders.iter().any(|folder| path.starts_with(folder)))
    }
}

/// Whether a path is the kernel's own, and so never gets a stand-in.
pub(crate) fn is_kernels(path: &Path) -> bool {
    ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder))
        && !path.starts_with(SHARED_MEMORY)
}

/// Unlike `join`, it takes an absolute path, and adds no slash for an empty one.
fn below(folder: &Path, path: &Path) -> PathBuf {
    folder.iter().chain(path.strip_prefix("/").unwrap_or(path)).collect()
}
