//! The files that a job has put into `/dev/shm`. They are RAM, though they may be in no process.
//!
//! Nothing records who wrote a file there. It is taken for the job's if the job is seen with it open or mapped
//! for writing. One that was written between two looks is the job's if it is new, is of the job's user, is in
//! no other process's hands, and the job has written that much to something other than a disk meanwhile. That is
//! a guess, so under a limit it must also be in a folder where the job was seen writing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use walkdir::WalkDir;

use super::ledger::TOLERANCE;
use super::maps::{self, Mapping};
use super::members::Members;
use super::pacer::Pacer;
use super::procfs::{self, Held};

const FOLDER: &str = "/dev/shm/";
/// Without a limit, the folder's size is asked for no more often than this.
const LEISURE: Duration = Duration::from_secs(1);
/// Less than this is not worth a search. Semaphores come and go all the time.
const LEAST_CHANGE: u64 = 1 << 20;
/// After a search, there is no other for this many times as long as it took.
const REST: u32 = 300;
/// The clock that stamps files lags by up to a tick.
const CLOCK_TICK: Duration = Duration::from_millis(10);

type Inode = u64;

#[derive(Debug)]
struct Claim {
    /// Where to find it again.
    path: PathBuf,
    /// The part that was there before the job.
    earlier_bytes: u64,
}

/// The figures at the time of a search.
#[derive(Clone, Copy, Debug, Default)]
struct Found {
    /// All that is in the folder, whoever's it is.
    used: u64,
    /// The shared memory that the processes had resident.
    resident: u64,
    /// The job's files, and the part of them that is not in `resident`.
    files: u64,
    unmapped: u64,
    /// New files that are not known to be the job's, or anybody else's.
    unclaimed: u64,
    written: u64,
}

#[derive(Debug)]
pub(super) struct ShmFiles {
    start: SystemTime,
    /// A folder that only this job writes to.
    pub(super) private: Option<PathBuf>,
    claims: BTreeMap<Inode, Claim>,
    /// The folders directly in `/dev/shm` under which the job was seen writing, or that itself.
    haunts: BTreeSet<PathBuf>,
    /// New files that were found to be somebody else's.
    foreign: BTreeSet<Inode>,
    found: Found,
    used: u64,
    used_at: Option<Instant>,
    pacer: Pacer,
}

impl ShmFiles {
    /// For a job that began at `start`.
    pub(super) fn new(start: SystemTime) -> Self {
        Self {
            start: start - CLOCK_TICK,
            private: None,
            claims: BTreeMap::new(),
            haunts: BTreeSet::new(),
            foreign: BTreeSet::new(),
            found: Found::default(),
            used: 0,
            used_at: None,
            pacer: Pacer::new(),
        }
    }

    /// The bytes of the job's files that are not in `held`, which is `None` once its processes are gone.
    pub(super) fn unmapped(&mut self, members: &Members, held: Option<Held>, limit: Option<u64>) -> u64 {
        let is_stale = self.used_at.is_none_or(|when| when.elapsed() >= LEISURE);
        if is_stale || limit.is_some() || held.is_none() {
            (self.used, self.used_at) = (used_bytes(), Some(Instant::now()));
        }
        let used = self.used;
        let is_over = held.is_none();
        let held = held.unwrap_or_default();
        let remapped = held.shared.abs_diff(self.found.resident).min(self.found.files);
        let change = used.abs_diff(self.found.used) + remapped;
        let total = held.total() + self.estimate(used, held);
        let is_urgent = is_over || limit.is_some_and(|limit| total + change + self.found.unclaimed > limit);
        if change > LEAST_CHANGE.max(total / TOLERANCE) && self.pacer.allows(is_urgent) {
            let start = Instant::now();
            self.search(members, used, held.shared, limit.is_none());
            self.pacer.book(start, REST);
        }
        self.estimate(used, held)
    }

    /// Whatever has been freed or mapped since the search may have been these files.
    fn estimate(&self, used: u64, held: Held) -> u64 {
        let freed = self.found.used.saturating_sub(used);
        let mapped = held.shared.saturating_sub(self.found.resident);
        self.found.unmapped.saturating_sub(freed + mapped)
    }

    fn search(&mut self, members: &Members, used: u64, resident: u64, may_guess: bool) {
        // What is written during a search may be found by this one or by the next, so it counts for both.
        let written = written_by(members);
        let uses = Uses::of(members.alive.keys().copied());
        self.haunts.extend(uses.open.iter().filter_map(|path| haunt(path)));
        let mut files = BTreeMap::new();
        let mut strays = Vec::new();
        let mut unclaimed = 0;
        let known =
            self.claims.values().map(|claim| claim.path.clone()).filter(|path| path.starts_with(FOLDER));
        let paths: Vec<PathBuf> = self.new_paths().chain(uses.open.iter().cloned()).chain(known).collect();
        for (path, file) in
            paths.into_iter().filter_map(|path| Some((path.clone(), fs::metadata(path).ok()?)))
        {
            let inode = file.ino();
            let is_private = self.private.as_ref().is_some_and(|folder| path.starts_with(folder));
            if !file.is_file() || files.contains_key(&inode) {
                continue;
            } else if is_private || self.claims.contains_key(&inode) || uses.written.contains(&inode) {
                files.insert(inode, (path, file));
            } else if !self.foreign.contains(&inode) && self.is_new(&file) {
                let is_in_a_haunt = haunt(&path).is_some_and(|folder| self.haunts.contains(&folder));
                match may_guess || is_in_a_haunt {
                    true => strays.push((path, file)),
                    false => unclaimed += size(&file),
                }
            }
        }
        let adopted = self.adopt(strays, members, written_by(members).saturating_sub(self.found.written));
        files.extend(adopted.into_iter().map(|(path, file)| (file.ino(), (path, file))));

        let mut bytes = 0;
        let mut mapped = 0;
        let mut otherwise_mapped = uses.all_mapped;
        let earlier_claims = std::mem::take(&mut self.claims);
        for (inode, (path, file)) in files {
            let size = size(&file);
            let length = uses.mapped.get(&inode).copied().unwrap_or(0);
            let at_first_sight = if self.is_new(&file) { 0 } else { size };
            let earlier_bytes =
                earlier_claims.get(&inode).map_or(at_first_sight, |it| it.earlier_bytes).min(size);
            bytes += size - earlier_bytes;
            mapped += length.min(size - earlier_bytes);
            otherwise_mapped = otherwise_mapped.saturating_sub(length);
            self.claims.insert(inode, Claim { path, earlier_bytes });
        }
        // What no other mapping explains was these files, in a process that has let go since it was read.
        let in_both = mapped.min(resident).max(resident.saturating_sub(otherwise_mapped));
        // What was written may yet explain the unclaimed files.
        let written = if unclaimed > 0 { self.found.written } else { written };
        self.found = Found {
            used,
            resident,
            files: bytes,
            unmapped: bytes.saturating_sub(in_both),
            unclaimed,
            written,
        };
    }

    /// Those of some new files that the job can have made, with the bytes that it has `written`.
    fn adopt(
        &mut self,
        mut strays: Vec<(PathBuf, Metadata)>,
        members: &Members,
        mut written: u64,
    ) -> Vec<(PathBuf, Metadata)> {
        let owner = |pid: &u32| fs::metadata(format!("/proc/{pid}")).ok().map(|folder| folder.uid());
        let users: BTreeSet<u32> = members.alive.keys().filter_map(owner).collect();
        let others = std::cell::LazyCell::new(|| {
            let is_other = |pid: &u32| {
                !members.alive.contains_key(pid) && owner(pid).is_some_and(|it| users.contains(&it))
            };
            Uses::of(procfs::numbered_entries("/proc").filter(is_other))
        });
        strays.retain(|(_, file)| {
            let is_ours = users.contains(&file.uid())
                && (1..=written).contains(&file.len().min(size(file)))
                && !others.written.contains(&file.ino());
            if is_ours {
                written -= file.len().min(size(file));
            } else if size(file) > 0 {
                self.foreign.insert(file.ino());
            }
            is_ours
        });
        strays
    }

    /// What has changed since the job began. A folder that has not is passed over, since it may hold a data set.
    fn new_paths(&self) -> impl Iterator<Item = PathBuf> {
        let has_changed = |entry: &walkdir::DirEntry| {
            entry.metadata().ok().and_then(|it| it.modified().ok()).is_some_and(|time| time >= self.start)
                || !entry.file_type().is_dir()
        };
        let changed = WalkDir::new(FOLDER).min_depth(1).into_iter().filter_entry(has_changed);
        // A folder's own time does not show a change further down.
        let ours =
            self.private.iter().chain(self.haunts.iter().filter(|&folder| folder != Path::new(FOLDER)));
        let entries = ours.flat_map(WalkDir::new).chain(changed).flatten();
        entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
    }

    /// Linux before 5.18 does not say when a file there was made.
    fn is_new(&self, file: &Metadata) -> bool {
        let changed = SystemTime::UNIX_EPOCH + Duration::new(file.ctime() as u64, file.ctime_nsec() as u32);
        file.created().unwrap_or(changed) >= self.start
    }
}

/// What some processes do with files in the folder.
#[derive(Default)]
struct Uses {
    /// The files that they can write to.
    written: BTreeSet<Inode>,
    /// The descriptors for that, by which even a file that has lost its name is reached.
    open: Vec<PathBuf>,
    /// How much of each file they map.
    mapped: BTreeMap<Inode, u64>,
    /// How much shared memory of any kind they map.
    all_mapped: u64,
}

impl Uses {
    fn of(pids: impl Iterator<Item = u32>) -> Self {
        let mut uses = Self::default();
        for pid in pids {
            let maps = maps::text(pid, "maps").unwrap_or_default();
            for (line, mapping) in maps.lines().filter_map(|line| Some((line, Mapping::parse(line)?))) {
                uses.all_mapped += if mapping.is_shared_memory { mapping.length } else { 0 };
                if line.contains(FOLDER) {
                    *uses.mapped.entry(mapping.inode).or_default() += mapping.length;
                    uses.written.extend(mapping.writes_through.then_some(mapping.inode));
                }
            }
            let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            for link in links.map(|entry| entry.path()).filter(|link| writes_to_folder(link)) {
                uses.written.extend(fs::metadata(&link).map(|file| file.ino()));
                uses.open.extend(fs::read_link(&link));
                uses.open.push(link);
            }
        }
        uses
    }
}

/// The link is read before it is followed, since a file on a network can hang whoever asks about it. It has
/// the mode that the file was opened with.
fn writes_to_folder(link: &Path) -> bool {
    fs::read_link(link).is_ok_and(|target| target.starts_with(FOLDER))
        && link.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
}

/// The folder directly in `/dev/shm` that a file is under, or `/dev/shm` for one that lies in it.
fn haunt(file: &Path) -> Option<PathBuf> {
    let top = file.parent()?.strip_prefix(FOLDER).ok()?.components().take(1);
    Some(Path::new(FOLDER).components().chain(top).collect())
}

/// The keeper has the counts of the orphans that have exited.
fn written_by(members: &Members) -> u64 {
    members.keeper().iter().chain(members.alive.keys()).map(|&pid| procfs::written_to_memory(pid)).sum()
}

fn size(file: &Metadata) -> u64 {
    file.blocks() * 512
}

fn used_bytes() -> u64 {
    rustix::fs::statvfs(FOLDER)
        .map_or(0, |it| it.f_blocks.saturating_sub(it.f_bfree).saturating_mul(it.f_frsize))
}
