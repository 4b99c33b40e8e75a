//! Which processes are in a tree.

use std::collections::BTreeMap;

use super::procfs::{self, Families, OpenFiles, Stat};

/// A process stays a member for as long as it lives, whoever its parent becomes.
#[derive(Debug, Default)]
pub(super) struct Members {
    /// A process that is no member, but whose children are, and when it was born.
    keeper: Option<(u32, u64)>,
    pub(super) alive: BTreeMap<u32, Stat>,
    /// The system's newest id at the last search, and the same if it was that at the one before too.
    seen_once: Option<u32>,
    newest_pid: Option<u32>,
    files: OpenFiles,
}

impl Members {
    /// `root` and what it starts.
    pub(super) fn of(root: u32) -> Option<Self> {
        Some(Self { alive: BTreeMap::from([(root, procfs::stat(root)?)]), ..Self::default() })
    }

    /// What `keeper` starts or adopts. If it is gone already, so are they.
    #[cfg(feature = "supervise")]
    pub(super) fn kept_by(keeper: u32) -> Self {
        Self { keeper: procfs::stat(keeper).map(|stat| (keeper, stat.born)), ..Self::default() }
    }

    /// The keeper, while it lives.
    pub(super) fn keeper(&self) -> Option<u32> {
        let (pid, born) = self.keeper?;
        procfs::stat(pid).is_some_and(|stat| stat.born == born).then_some(pid)
    }

    pub(super) fn refresh(&mut self) {
        self.alive.retain(|&pid, old| {
            self.files.stat(pid).filter(|new| new.born == old.born).map(|new| *old = new).is_some()
        });
        self.files.retain(|pid| self.alive.contains_key(pid));

        // Listing the children of every thread is most of a reading's cost.
        let newest = procfs::newest_pid();
        if newest.is_some() && newest == self.newest_pid {
            return;
        }
        let families = Families::now();
        // The keeper comes last, to find a child whose parent dies during the search.
        let mut parents: Vec<u32> = self.keeper().into_iter().chain(self.alive.keys().copied()).collect();
        while let Some(parent) = parents.pop() {
            for child in families.children(parent) {
                // A process may start its own watcher, which is no part of its work.
                if !self.alive.contains_key(&child)
                    && child != std::process::id()
                    && let Some(stat) = procfs::stat(child)
                {
                    self.alive.insert(child, stat);
                    parents.push(child);
                }
            }
        }
        // An id is given out before its process is listed, so each new one is searched for twice.
        self.newest_pid = if self.seen_once == newest { newest } else { None };
        self.seen_once = newest;
    }

    /// Those with memory of their own. Between `vfork` and `exec` a child is in its parent's, and shows
    /// its parent's figures.
    pub(super) fn owners(&self) -> impl Iterator<Item = (u32, Stat)> {
        let is_lodger = |stat: &Stat| {
            self.alive.get(&stat.parent).is_some_and(|parent| {
                (parent.virtual_bytes, parent.resident) == (stat.virtual_bytes, stat.resident)
            })
        };
        self.alive.iter().filter(move |(_, stat)| !is_lodger(stat)).map(|(&pid, &stat)| (pid, stat))
    }
}
