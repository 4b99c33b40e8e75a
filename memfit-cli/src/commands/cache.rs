//! `memfit cache`, and where the cache is.

use std::path::Path;

use anyhow::{Context, Result};
use memfit_search::{Cache, CacheFile, Entry, Key};
use memfit_track::printable;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Answer;
use crate::folders;
use crate::render::{self, Align, words};
use crate::secrets::Secrets;

#[derive(clap::Args)]
#[command(
    after_help = "The cache is batches.json in $MEMFIT_CACHE_DIR, $XDG_CACHE_HOME/memfit or ~/.cache/memfit."
)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the batches that search and run remember
    List {
        /// Print JSON instead of text
        #[arg(long)]
        json: bool,
    },
    /// Forget them all
    Clear,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let mut file = file()?;
    let entries = use_file(&mut file, load)?.entries();
    let text = match args.action {
        Action::List { json: true } => {
            let rows: Vec<_> =
                entries.iter().map(|(key, entry)| json!({"key": key, "entry": entry})).collect();
            format!("{:#}", json!({"schema": 1, "path": file.path().to_string_lossy(), "entries": rows}))
        }
        _ if entries.is_empty() => format!("No batch is remembered in {}.", file.path().display()),
        Action::List { .. } => {
            let [left, right] = [Align::Left, Align::Right];
            let columns = [
                ("batch", right),
                ("GPU", left),
                ("free, at least", right),
                ("host, at least", right),
                ("folder", left),
                ("command", left),
            ];
            render::table(columns, &entries.iter().map(row).collect::<Vec<_>>())
        }
        Action::Clear => {
            use_file(&mut file, |file| file.update(Cache::clear))?;
            format!("Forgot {} batch{}.", entries.len(), if entries.len() == 1 { "" } else { "es" })
        }
    };
    Ok(Answer { text, status: 0 })
}

fn row((key, entry): &(Key, Entry)) -> [String; 6] {
    let text = |text: Option<&str>| printable(text.unwrap_or("-"), 200);
    let size = |bytes: Option<u64>| bytes.map_or("-".to_owned(), render::size);
    [
        entry.batch.to_string(),
        text(key.device.as_deref()),
        size(key.free_gpu_bytes),
        size(key.free_host_bytes),
        text(key.folder.as_deref()),
        text(Some(&key.name)),
    ]
}

pub(crate) fn file() -> Result<CacheFile> {
    let folder = folders::cache("MEMFIT_CACHE_DIR", "memfit");
    Ok(CacheFile::new(folder.context("there is no home folder; set MEMFIT_CACHE_DIR")?.join("batches.json")))
}

/// A command's name in the cache. Where secrets are masked, a digest still tells commands apart.
pub(crate) fn name_of(command: &[String]) -> String {
    let masked = Secrets::of(command).words(command);
    if masked == command {
        return words::quoted(command);
    }
    let digest = Sha256::digest(words::quoted(command));
    let short: String = digest.iter().take(6).map(|byte| format!("{byte:02x}")).collect();
    format!("{} #{short}", words::quoted(masked))
}

/// What the file holds. An earlier release stored commands as they were, for all to read, so it is rewritten.
pub(crate) fn load(file: &mut CacheFile) -> Result<Cache, memfit_search::Error> {
    let safe_name = |key: &Key| {
        // A name that is masked already ends in a comment, and so does not survive the round trip.
        let command = shlex::split(&key.name).filter(|command| words::quoted(command) == key.name)?;
        Some(name_of(&command)).filter(|name| *name != key.name)
    };
    let mask = |cache: &Cache| {
        let entries = cache.entries();
        cache.clear();
        for (mut key, entry) in entries {
            key.name = safe_name(&key).unwrap_or(key.name);
            cache.set(key, entry);
        }
    };
    let cache = file.load()?;
    if cache.entries().iter().any(|(key, _)| safe_name(key).is_some()) || is_open_to_others(file.path()) {
        // A cache that cannot be written can still be read.
        let _ = file.update(mask);
        mask(&cache);
    }
    Ok(cache)
}

#[cfg(unix)]
fn is_open_to_others(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0)
}

#[cfg(not(unix))]
fn is_open_to_others(_: &Path) -> bool {
    false
}

/// Does something with the file, and says so if that found it damaged.
pub(crate) fn use_file<T>(
    file: &mut CacheFile,
    action: impl FnOnce(&mut CacheFile) -> Result<T, memfit_search::Error>,
) -> Result<T> {
    let result = action(file);
    if let Some(path) = file.take_set_aside() {
        render::progress(&format!(
            "memfit: the batch cache was damaged, and is set aside as {}",
            path.display()
        ));
    }
    Ok(result?)
}
