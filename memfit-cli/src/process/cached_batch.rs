//! What the batch cache knows of one command on this machine. A cache that fails costs a warning, never the work.

use std::ffi::OsString;

use anyhow::Result;
use memfit_search::{Entry, Key};

use super::cache::{self, BatchCache};
use super::warnings::Warnings;
use crate::card::Card;
use crate::machine;

pub(super) struct CachedBatch<'a> {
    pub(super) key: Key,
    /// False after a failure too, so that it is reported once.
    is_enabled: bool,
    warnings: &'a Warnings,
}

impl<'a> CachedBatch<'a> {
    pub(super) fn new(
        is_enabled: bool,
        command: &[OsString],
        card: &Card,
        host_limit: Option<u64>,
        warnings: &'a Warnings,
    ) -> Self {
        let words: Vec<String> = command.iter().map(|word| word.to_string_lossy().into()).collect();
        let mut key = Key::new(cache::name_of(&words)).free_memory(card.gpu.capacity_bytes, None);
        key.folder = std::env::current_dir().ok().map(|folder| folder.display().to_string());
        key.device = card.gpu.name.clone();
        // The host's free memory moves by gigabytes from minute to minute, so only its power of two counts.
        let available = || machine::probe().host().available.bytes()?.checked_ilog2().map(|power| 1 << power);
        key.free_host_bytes = host_limit.or_else(available);
        Self { key, is_enabled, warnings }
    }

    pub(super) fn get(&mut self) -> Option<Entry> {
        self.with_cache(BatchCache::load)?.get(&self.key)
    }

    pub(super) fn remember(&mut self, entry: Entry) {
        let key = self.key.clone();
        self.with_cache(|file| file.update(|cache| cache.remember(key, entry)));
    }

    fn with_cache<T>(&mut self, action: impl FnOnce(&mut BatchCache<'a>) -> Result<T>) -> Option<T> {
        if !self.is_enabled {
            return None;
        }
        let result = BatchCache::new(self.warnings).and_then(|mut cache| action(&mut cache));
        self.is_enabled = result.is_ok();
        self.warnings.or_warn(result.map_err(|error| error.context("going on without the cache")))
    }
}
