//! The private folder that takes a trial's writes.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{StatVfsMountFlags, statfs, statvfs};

use super::Protection;
use crate::folders;
use crate::job::{Heir, PrivateFolder, remove_tree};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libmemfit.so"));
/// The magic numbers of tmpfs and ramfs.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

/// What is where in a scratch folder.
#[derive(Clone, Copy)]
pub(super) struct Layout<'a>(pub(super) &'a Path);

impl Layout<'_> {
    pub(super) fn library(self) -> PathBuf {
        self.0.join("libmemfit.so")
    }

    /// All that belongs to one trial.
    pub(super) fn trial(self) -> PathBuf {
        self.0.join("t")
    }

    /// The overlays' changes, each under the absolute path that the script used.
    pub(super) fn upper(self) -> PathBuf {
        self.trial().join("upper")
    }

    /// The part that the trial's processes write to themselves.
    pub(super) fn open(self) -> PathBuf {
        self.trial().join("o")
    }

    pub(super) fn stand_ins(self) -> PathBuf {
        self.open().join("stand-ins")
    }

    /// The names on the way here are short, since the path of a socket in it may have only 107 bytes.
    pub(super) fn temporary(self) -> PathBuf {
        self.open().join("tmp")
    }

    pub(super) fn refusal(self) -> PathBuf {
        self.open().join("refusal.txt")
    }

    /// Each tree of changed files, with the place where part of it waits for the next trial.
    pub(super) fn changes(self) -> [(PathBuf, PathBuf); 2] {
        [
            (self.upper(), self.0.join("carried-upper")),
            (self.stand_ins().join("files"), self.0.join("carried-stand-ins")),
        ]
    }
}

pub(super) struct Scratch(PrivateFolder);

impl Scratch {
    pub(super) fn new(place: &Path, heir: &Heir) -> Result<Self> {
        let failure = || format!("cannot write to {}; check TMPDIR", place.display());
        let scratch = Self(PrivateFolder::new_in(place).with_context(failure)?);
        heir.leave_folder(scratch.path());
        if !LIBRARY.is_empty() && can_hold_library(place) {
            fs::write(scratch.layout().library(), LIBRARY).with_context(failure)?;
        }
        Ok(scratch)
    }

    pub(super) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(super) fn layout(&self) -> Layout<'_> {
        Layout(self.path())
    }

    pub(super) fn is_in_memory(&self) -> bool {
        is_in_memory(self.path())
    }

    /// Makes ready for a trial. Under Landlock, it returns the folder that stands in for /dev/shm.
    pub(super) fn begin(&self, protection: Protection, heir: &Heir) -> Result<Option<PrivateFolder>> {
        let layout = self.layout();
        let prepare = || {
            fs::create_dir_all(layout.stand_ins())?;
            DirBuilder::new().mode(0o700).create(layout.temporary())?;
            let mut waiting = layout.changes().into_iter().filter(|(_, carried)| carried.exists());
            waiting.try_for_each(|(changes, carried)| fs::rename(carried, changes))
        };
        prepare().with_context(|| format!("cannot write to {}; check TMPDIR", self.path().display()))?;
        if protection != Protection::Landlock {
            return Ok(None);
        }
        let shared_memory = PrivateFolder::new_in(Path::new("/dev/shm")).ok();
        shared_memory.iter().for_each(|folder| heir.leave_folder(folder.path()));
        Ok(shared_memory)
    }

    /// Why the trial's command did not start, if it did not.
    pub(super) fn refusal(&self) -> Option<String> {
        fs::read_to_string(self.layout().refusal()).ok()
    }

    pub(super) fn clear(&self) -> io::Result<()> {
        remove_tree(&self.layout().trial())
    }
}

/// Where a scratch folder could be, the best first: on a disk, where the user has said, and with the most room.
/// A download passes through it, and the hub's cache is where people keep room for those.
pub(super) fn places() -> Vec<PathBuf> {
    let given = folders::named_by("TMPDIR").and_then(|folder| folder.canonicalize().ok());
    let usual = [Some("/tmp".into()), Some("/var/tmp".into()), folders::user_caches(), folders::hub_models()];
    let usual = usual.into_iter().flatten().filter_map(|folder: PathBuf| folder.canonicalize().ok());

    let mut places: Vec<PathBuf> = given.iter().cloned().chain(usual).collect();
    // Room changes from one call to the next, so places on one file system must not be ranked by it.
    let mut room = std::collections::BTreeMap::new();
    places.sort_by_cached_key(|place| {
        let device = place.metadata().map(|metadata| metadata.dev()).ok();
        let free = *room.entry(device).or_insert_with(|| free_bytes(place));
        (
            is_in_memory(place),
            !can_hold_library(place),
            Some(place) != given.as_ref(),
            std::cmp::Reverse(free),
        )
    });
    places
}

pub(super) fn free_bytes(folder: &Path) -> Option<u64> {
    statvfs(folder).ok().map(|system| system.f_bavail.saturating_mul(system.f_frsize))
}

fn is_in_memory(folder: &Path) -> bool {
    statfs(folder).is_ok_and(|system| IN_MEMORY.contains(&(system.f_type as u32)))
}

/// `LD_PRELOAD` is split at spaces and colons.
fn can_hold_library(folder: &Path) -> bool {
    let is_executable =
        statvfs(folder).is_ok_and(|system| !system.f_flag.contains(StatVfsMountFlags::NOEXEC));
    is_executable && !folder.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte))
}
