//! `memfit cache`.

use anyhow::{Context, Result};
use memfit_search::{Cache, Entry, Key};
use memfit_track::printable;
use serde_json::json;

use super::Answer;
use crate::cli::render::{self, Align};
use crate::process::cache::BatchCache;
use crate::process::record::traces::Traces;

#[derive(clap::Args)]
#[command(
    after_help = "The cache is batches.json and the folder traces, in $MEMFIT_CACHE_DIR, $XDG_CACHE_HOME/memfit or ~/.cache/memfit."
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
    /// Forget all remembered batches, and the recordings that estimate has made
    Clear,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let warnings = render::warnings();
    let mut file = BatchCache::new(&warnings)?;
    let entries = file.load()?.entries();
    let traces = match (&args.action, Traces::of_user()) {
        (Action::Clear, Some(traces)) => traces.clear().context("cannot remove the recordings")?,
        _ => 0,
    };
    let text = match args.action {
        Action::List { json: true } => {
            let rows: Vec<_> =
                entries.iter().map(|(key, entry)| json!({"key": key, "entry": entry})).collect();
            format!("{:#}", json!({"schema": 1, "path": file.path().to_string_lossy(), "entries": rows}))
        }
        _ if entries.is_empty() && traces == 0 => {
            format!("No batch is remembered in {}.", file.path().display())
        }
        Action::List { .. } => {
            let columns = [
                ("batch", Align::Right),
                ("GPU", Align::Left),
                ("free, at least", Align::Right),
                ("host, at least", Align::Right),
                ("folder", Align::Left),
                ("command", Align::Left),
            ];
            render::table(columns, &entries.iter().map(row).collect::<Vec<_>>())
        }
        Action::Clear => {
            file.update(Cache::clear)?;
            let batches = format!("{} batch{}", entries.len(), if entries.len() == 1 { "" } else { "es" });
            match traces {
                0 => format!("Forgot {batches}."),
                1 => format!("Forgot {batches} and 1 recording."),
                _ => format!("Forgot {batches} and {traces} recordings."),
            }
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
