//! What the batch cache knows of one command on this machine. A cache that fails costs a warning, never the work.

use memfit_search::{CacheFile, Entry, Key};

use super::Template;
use crate::card::Card;
use crate::commands::cache;
use crate::{machine, render};

pub(crate) struct Remembered {
    file: Option<CacheFile>,
    pub(crate) key: Key,
}

impl Remembered {
    pub(crate) fn new(is_wanted: bool, command: &Template, card: &Card, host_limit: Option<u64>) -> Self {
        let words: Vec<String> = command.0.iter().map(|word| word.to_string_lossy().into()).collect();
        let mut key = Key::new(cache::name_of(&words));
        key.folder = std::env::current_dir().ok().map(|folder| folder.display().to_string());
        key.device = card.gpu.name.clone();
        // The host's free memory moves by gigabytes from minute to minute, so only its power of two counts.
        let available = || machine::probe().host().available.bytes()?.checked_ilog2().map(|power| 1 << power);
        let mut key = key.free_memory(card.gpu.capacity_bytes, None);
        key.free_host_bytes = host_limit.or_else(available);
        Self { file: is_wanted.then(cache::file).and_then(|file| file.map_err(warn).ok()), key }
    }

    pub(crate) fn get(&mut self) -> Option<Entry> {
        self.with_file(cache::load)?.get(&self.key)
    }

    pub(crate) fn set(&mut self, entry: Entry) {
        let key = self.key.clone();
        self.with_file(|file| file.update(|cache| cache.set(key, entry)));
    }

    /// After a failure the file is left alone, so that it is reported once.
    fn with_file<T>(
        &mut self,
        action: impl FnOnce(&mut CacheFile) -> Result<T, memfit_search::Error>,
    ) -> Option<T> {
        let mut file = self.file.take()?;
        let value = cache::use_file(&mut file, action).map_err(warn).ok()?;
        self.file = Some(file);
        Some(value)
    }
}

fn warn(error: anyhow::Error) {
    render::progress(&format!("memfit: going on without the cache: {error:#}"));
}
