//! The user's batch cache: where it is, and that it holds no secrets.

use std::path::Path;

use anyhow::{Context, Result};
use memfit_search::{Cache, CacheFile, Key};
use sha2::{Digest, Sha256};

use super::secrets::Secrets;
use super::warnings::Warnings;
use crate::folders;
use crate::shell::quoted;

pub(crate) struct BatchCache<'a> {
    file: CacheFile,
    warnings: &'a Warnings,
}

impl<'a> BatchCache<'a> {
    pub(crate) fn new(warnings: &'a Warnings) -> Result<Self> {
        let folder = folders::own_cache().context("there is no home folder; set MEMFIT_CACHE_DIR")?;
        Ok(Self { file: CacheFile::new(folder.join("batches.json")), warnings })
    }

    pub(crate) fn path(&self) -> &Path {
        self.file.path()
    }

    /// What it holds. A stored file that has secrets in it, or that others can read, is rewritten.
    pub(crate) fn load(&mut self) -> Result<Cache> {
        let cache = self.file.load();
        self.warn_of_damage();
        let cache = cache?;
        if cache.entries().iter().any(|(key, _)| masked_name(key).is_some()) || is_open_to_others(self.path())
        {
            // A cache that cannot be written can still be read.
            let _ = self.update(mask);
            mask(&cache);
        }
        Ok(cache)
    }

    pub(crate) fn update(&mut self, change: impl FnOnce(&Cache)) -> Result<()> {
        let result = self.file.update(change);
        self.warn_of_damage();
        Ok(result?)
    }

    fn warn_of_damage(&mut self) {
        if let Some(path) = self.file.take_set_aside() {
            self.warnings
                .warn(format!("the batch cache was damaged, and is set aside as {}", path.display()));
        }
    }
}

/// A command's name in the cache. Where secrets are masked, a digest still tells commands apart.
pub(super) fn name_of(command: &[String]) -> String {
    let masked = Secrets::of(command).words(command);
    if masked == command {
        return quoted(command);
    }
    let digest = Sha256::digest(quoted(command));
    let short: String = digest.iter().take(6).map(|byte| format!("{byte:02x}")).collect();
    format!("{} #{short}", quoted(masked))
}

/// `None` if the key's name has no secret.
fn masked_name(key: &Key) -> Option<String> {
    // A name that is masked already ends in a comment, and so does not survive the round trip.
    let command = shlex::split(&key.name).filter(|command| quoted(command) == key.name)?;
    Some(name_of(&command)).filter(|name| *name != key.name)
}

fn mask(cache: &Cache) {
    let entries = cache.entries();
    cache.clear();
    for (mut key, entry) in entries {
        key.name = masked_name(&key).unwrap_or(key.name);
        cache.set(key, entry);
    }
}

#[cfg(unix)]
fn is_open_to_others(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0)
}

#[cfg(not(unix))]
fn is_open_to_others(_: &Path) -> bool {
    false
}
