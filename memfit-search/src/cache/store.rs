//! A cache in memory.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::entry::{Entry, Key};

/// Batches in memory, for any number of threads. A [`CacheFile`](crate::CacheFile) keeps one on disk.
#[derive(Debug, Default)]
pub struct Cache(Mutex<BTreeMap<Key, Entry>>);

impl Cache {
    /// An empty cache.
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// The one that a [`Retry`](crate::Retry) uses unless told otherwise.
    pub fn global() -> &'static Self {
        static GLOBAL: Cache = Cache::new();
        &GLOBAL
    }

    /// What is known under `key`.
    pub fn get(&self, key: &Key) -> Option<Entry> {
        self.map().get(key).cloned()
    }

    /// Replaces what is known under `key`.
    pub fn set(&self, key: Key, entry: Entry) {
        self.map().insert(key, entry);
    }

    /// Keeps the largest batch that has worked under `key`. A smaller one replaces it only if a larger batch was
    /// [too large](Entry::too_large) this time, since otherwise it shows nothing new.
    pub fn remember(&self, key: Key, entry: Entry) {
        let mut map = self.map();
        let keeps_old = entry.too_large.is_none() && map.get(&key).is_some_and(|old| old.batch > entry.batch);
        if !keeps_old {
            map.insert(key, entry);
        }
    }

    /// Forgets everything.
    pub fn clear(&self) {
        self.map().clear();
    }

    /// Whether nothing is known.
    pub fn is_empty(&self) -> bool {
        self.map().is_empty()
    }

    /// Everything, in the order of the keys.
    pub fn entries(&self) -> Vec<(Key, Entry)> {
        self.map().clone().into_iter().collect()
    }

    pub(super) fn of(entries: impl Iterator<Item = (Key, Entry)>) -> Self {
        Self(Mutex::new(entries.collect()))
    }

    fn map(&self) -> MutexGuard<'_, BTreeMap<Key, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
