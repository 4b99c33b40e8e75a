//! A process with all its descendants, as one source.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use super::ledger::Ledger;
use super::level::{Level, Source};
use super::members::Members;
use super::shm::ShmFiles;
use crate::error::Error;
use crate::ticker::lock;

/// The memory of a process and its descendants that the kernel cannot take back: their anonymous pages, their
/// shared memory, and the files that they put into `/dev/shm`. Clones are handles to the same tree.
///
/// Pages that they share count once. A spike between two readings is caught if it sets a new high for
/// its process. A process that is orphaned stays in the tree.
#[derive(Clone, Debug)]
pub struct ProcessTree(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    members: Members,
    ledger: Ledger,
    shm: ShmFiles,
    /// The files in `/dev/shm` that no process had resident at the last look.
    unmapped: u64,
    /// The level near which it pays to be exact.
    limit: Option<u64>,
    peak: Option<u64>,
    /// The highest level since the tree was last read as a source.
    unreported: Option<u64>,
    /// An exited process's mark on a system that counts no faults, as gVisor does not. It may be a mapped
    /// file, which is no ground for failing a job, so it counts only where there is no limit.
    doubtful: Option<u64>,
}

impl State {
    fn look(&mut self) -> Level {
        self.members.refresh();
        let room = self.limit.unwrap_or(u64::MAX).saturating_sub(self.unmapped);
        let balance = self.ledger.read(&self.members, room);
        self.unmapped = self.shm.unmapped(&self.members, balance.held, self.limit);
        let bytes = balance.held.map(|held| held.total() + self.unmapped);
        // The files are not added to a spike, which may have been those very files, mapped for a moment.
        self.note(bytes.max(balance.highest));
        self.note(Some(self.unmapped).filter(|&left| left > self.peak.unwrap_or(0)));
        Level { bytes, spike: None, mapped_files: bytes.map(|_| balance.mapped_files) }
    }

    fn note(&mut self, level: Option<u64>) {
        self.peak = self.peak.max(level);
        self.unreported = self.unreported.max(level);
    }
}

impl ProcessTree {
    /// Follows a running process. One that is started and orphaned between two readings is missed;
    /// a supervised child's tree misses none.
    ///
    /// # Errors
    /// If no process has this id.
    pub fn of(pid: u32) -> Result<Self, Error> {
        let members = Members::of(pid).ok_or(Error::NoSuchProcess(pid))?;
        Ok(Self::new(members, Ledger::new(true), SystemTime::now()))
    }

    fn new(members: Members, ledger: Ledger, start: SystemTime) -> Self {
        let shm = ShmFiles::new(start);
        let state = State {
            members,
            ledger,
            shm,
            unmapped: 0,
            limit: None,
            peak: None,
            unreported: None,
            doubtful: None,
        };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Names a folder in `/dev/shm` that only this job writes to, so that all its files are known to count.
    pub fn own_folder(&self, folder: PathBuf) {
        lock(&self.0).shm.private = Some(folder);
    }

    /// The ids of the processes that are in it now.
    pub fn pids(&self) -> Vec<u32> {
        let members = &mut lock(&self.0).members;
        members.refresh();
        members.alive.keys().copied().collect()
    }

    /// The highest level of any reading so far, or of any one process that has exited.
    pub fn peak(&self) -> Option<u64> {
        lock(&self.0).peak
    }
}

#[cfg(feature = "supervise")]
impl ProcessTree {
    /// The job of a keeper, for another process than the one that started it.
    pub(crate) fn kept_by(keeper: u32) -> Self {
        Self::new(Members::kept_by(keeper), Ledger::new(false), SystemTime::now())
    }

    /// The tree of a job that `start` starts, and whose keeper `keeper_of` finds in what that returns.
    pub(crate) fn starting<T>(
        start: impl FnOnce() -> Result<T, Error>,
        keeper_of: impl FnOnce(&T) -> u32,
    ) -> Result<(Self, T), Error> {
        // The ledger and the clock come first, so that nothing that the job does is from before them.
        let ledger = Ledger::new(false);
        let time = SystemTime::now();
        let started = start()?;
        Ok((Self::new(Members::kept_by(keeper_of(&started)), ledger, time), started))
    }

    pub(crate) fn set_limit(&self, limit: u64) {
        lock(&self.0).limit = Some(limit);
    }

    /// Takes a reading, and returns the level and the number of processes. The next [read](Source::read)
    /// still learns of any spike.
    pub(crate) fn look(&self) -> (Option<u64>, usize) {
        let state = &mut *lock(&self.0);
        (state.look().bytes, state.members.alive.len())
    }

    /// Takes in what `wait4` says of a process and the descendants that it reaped.
    pub(crate) fn record_exit(&self, high_water: u64, faults: u64) {
        let state = &mut *lock(&self.0);
        if state.ledger.spikes.is_news(high_water) {
            state.look();
            let held = state.ledger.spikes.at_exit(high_water, faults);
            let news = Some(held).filter(|&held| Some(held) > state.peak);
            if faults == 0 {
                state.doubtful = state.doubtful.max(news);
            } else {
                state.note(news);
            }
        }
    }
}

impl Source for ProcessTree {
    fn read(&mut self) -> Option<Level> {
        let state = &mut *lock(&self.0);
        let doubtful = state.doubtful.take();
        if state.limit.is_none() {
            state.note(doubtful);
        }
        let now = state.look();
        let highest = state.unreported.take()?;
        Some(Level { mapped_files: now.mapped_files, ..Level::new(now.bytes, Some(highest)) })
    }
}
