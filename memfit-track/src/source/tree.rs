//! A process with all its descendants, as one source.

use std::sync::{Arc, Mutex};

use super::ledger::Ledger;
use super::members::Members;
use super::{Level, Source};
use crate::Error;
use crate::ticker::lock;

/// The resident memory of a process and its descendants. Clones are handles to the same tree.
///
/// Pages that they share count once. A spike between two readings is caught if it sets a new high for
/// its process. A process that is orphaned stays in the tree.
#[derive(Clone, Debug)]
pub struct ProcessTree(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    members: Members,
    ledger: Ledger,
    peak: Option<u64>,
    /// The highest level of a process that has exited, not yet reported.
    legacy: Option<u64>,
}

impl ProcessTree {
    /// Follows a running process. One that is started and orphaned between two readings is missed;
    /// a supervised child's tree misses none.
    ///
    /// # Errors
    /// If no process has this id.
    pub fn of(pid: u32) -> Result<Self, Error> {
        Ok(Self::new(Members::of(pid).ok_or(Error::NoSuchProcess(pid))?, Ledger::new(true)))
    }

    /// The job of a [keeper](crate::Child::keeper_pid), for another process than the one that started it.
    #[cfg(feature = "supervise")]
    pub fn kept_by(keeper: u32) -> Self {
        Self::new(Members::kept_by(keeper), Ledger::new(false))
    }

    fn new(members: Members, ledger: Ledger) -> Self {
        Self(Arc::new(Mutex::new(State { members, ledger, peak: None, legacy: None })))
    }

    /// The ids of the processes that are in it now.
    pub fn pids(&self) -> Vec<u32> {
        let members = &mut lock(&self.0).members;
        members.refresh();
        members.alive.keys().copied().collect()
    }

    /// The highest level of any reading so far, or of any one process that has exited.
    pub fn peak(&self) -> Option<u64> {
        let state = lock(&self.0);
        state.peak.max(state.legacy)
    }

    #[cfg(feature = "supervise")]
    pub(crate) fn bequeath(&self, bytes: u64) {
        let mut state = lock(&self.0);
        // The kernel's counters are inexact. An old peak must not come back as a new one by a few pages.
        if Some(bytes - bytes / 128) > state.peak {
            state.legacy = state.legacy.max(Some(bytes));
        }
    }
}

impl Source for ProcessTree {
    fn read(&mut self) -> Option<Level> {
        let state = &mut *lock(&self.0);
        state.members.refresh();
        let level = state.ledger.read(&state.members);
        let highest = level.bytes.max(level.spike).max(state.legacy.take());
        state.peak = state.peak.max(highest);
        highest.map(|_| Level::new(level.bytes, highest))
    }
}
