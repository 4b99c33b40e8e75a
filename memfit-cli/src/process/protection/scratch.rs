//! The private folders that take a trial's writes: one on a disk, and one in RAM for those to /dev/shm.

use std::cell::RefCell;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use memfit_track::supervise::{Heir, PrivateFolder, remove_tree};
use rustix::fs::{StatVfsMountFlags, statfs, statvfs};

use crate::folders;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libmemfit.so"));
pub(super) const SHARED_MEMORY: &str = "/dev/shm";
/// The name of [`Layout::upper`] in a trial's folder, which an overlay reaches by a handle.
pub(super) const UPPER: &str = "upper";
/// The magic numbers of tmpfs and ramfs.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

/// What is where in a scratch folder.
#[derive(Clone, Copy)]
pub(super) struct Layout<'a>(pub(super) &'a Path);

impl Layout<'_> {
    pub(super) fn library(self) -> PathBuf {
        self.0.join("libmemfit.so")
    }

    /// The Python hook. Trials may write here, so that only the first compiles it.
    pub(super) fn python(self) -> PathBuf {
        self.0.join("python")
    }

    /// All that belongs to one trial.
    pub(super) fn trial(self) -> PathBuf {
        self.0.join("t")
    }

    /// The overlays' changes, each under the absolute path that the script used.
    pub(super) fn upper(self) -> PathBuf {
        self.trial().join(UPPER)
    }

    /// In the folder in RAM, all that the trial has put into /dev/shm.
    pub(super) fn shared_memory(self) -> PathBuf {
        self.upper().join(SHARED_MEMORY.trim_start_matches('/'))
    }

    /// The part that the trial's processes write to themselves.
    pub(super) fn open(self) -> PathBuf {
        self.trial().join("o")
    }

    pub(super) fn stand_ins(self) -> PathBuf {
        self.open().join("stand-ins")
    }

    /// Under Landlock, the trial's `TMPDIR`. In the folder in RAM, a link to that.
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

pub(super) struct Scratch {
    on_disk: PrivateFolder,
    /// `None` where there is no /dev/shm to write to.
    in_memory: Option<PrivateFolder>,
    /// Removes the last trial's files from the disk while the next one starts.
    remover: RefCell<Option<JoinHandle<io::Result<()>>>>,
}

impl Scratch {
    pub(super) fn new(place: &Path, heir: &Heir) -> Result<Self> {
        let failure = || format!("cannot write to {}; check TMPDIR", place.display());
        let on_disk = PrivateFolder::new_in(place).with_context(failure)?;
        let in_memory = PrivateFolder::new_in(Path::new(SHARED_MEMORY)).ok();
        let scratch = Self { on_disk, in_memory, remover: RefCell::default() };
        scratch.layouts().for_each(|layout| heir.add_folder(layout.0));
        fs::create_dir(scratch.on_disk().python()).with_context(failure)?;
        if !LIBRARY.is_empty() && can_hold_library(place) {
            fs::write(scratch.on_disk().library(), LIBRARY).with_context(failure)?;
        }
        Ok(scratch)
    }

    pub(super) fn on_disk(&self) -> Layout<'_> {
        Layout(self.on_disk.path())
    }

    pub(super) fn in_memory(&self) -> Option<Layout<'_>> {
        self.in_memory.as_ref().map(|folder| Layout(folder.path()))
    }

    pub(super) fn layouts(&self) -> impl Iterator<Item = Layout<'_>> {
        std::iter::once(self.on_disk()).chain(self.in_memory())
    }

    /// Whether no disk could be found.
    pub(super) fn is_all_in_memory(&self) -> bool {
        is_in_memory(self.on_disk.path())
    }

    /// Makes ready for a trial.
    pub(super) fn begin(&self) -> Result<()> {
        let prepare = || {
            for layout in self.layouts() {
                fs::create_dir_all(layout.stand_ins())?;
                let mut waiting = layout.changes().into_iter().filter(|(_, carried)| carried.exists());
                waiting.try_for_each(|(changes, carried)| fs::rename(carried, changes))?;
            }
            if let Some(layout) = self.in_memory() {
                fs::create_dir_all(layout.shared_memory())?;
                symlink(self.on_disk().temporary(), layout.temporary())?;
            }
            fs::create_dir(self.on_disk().temporary())
        };
        prepare().with_context(|| format!("cannot write to {}; check TMPDIR", self.on_disk.path().display()))
    }

    /// Why the trial's command did not start, if it did not.
    pub(super) fn refusal(&self) -> Option<String> {
        fs::read_to_string(self.on_disk().refusal()).ok()
    }

    pub(super) fn clear(&self) -> io::Result<()> {
        self.in_memory().map(|layout| remove_tree(&layout.trial())).transpose()?;
        self.finish_removing()?;
        let old = self.on_disk.path().join("old");
        fs::rename(self.on_disk().trial(), &old)?;
        let for_thread = old.clone();
        match std::thread::Builder::new().spawn(move || remove_tree(&for_thread)) {
            Ok(thread) => self.remover.replace(Some(thread)),
            Err(_) => return remove_tree(&old),
        };
        Ok(())
    }

    fn finish_removing(&self) -> io::Result<()> {
        self.remover.take().and_then(|thread| thread.join().ok()).unwrap_or(Ok(()))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.finish_removing();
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

fn free_bytes(folder: &Path) -> Option<u64> {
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
