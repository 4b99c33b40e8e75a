//! `memfit run`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;

use super::{Answer, ERROR, exit};
use crate::cli::flags::{PatternFlags, WatchFlags, units};
use crate::cli::render;
use crate::process::run::{self, Options};

#[derive(clap::Args)]
#[command(mut_arg("capture", |flag| flag.hide(true)), after_help = "\
Examples:
  memfit run --start 64 -- python train.py --batch {batch}
  memfit run --start 256 --limit 32GiB -- ./train.sh {batch}

{batch} is replaced in any argument, and is also in $MEMFIT_BATCH. Each retry starts over with the same input. Files that a failed \
try wrote are not removed. memfit reads the job's output as it passes, to recognize an OOM. A job that hangs after one of its processes ran out of memory is ended.

Exit status: that of the last try, but never 0 if that ran out of memory or passed --limit; 127 or 126 if it cannot be started; 2 if memfit's own flags are wrong.")]
pub(crate) struct Args {
    /// The command to run, after --
    #[arg(last = true, required = true)]
    command: Vec<OsString>,

    /// The batch to begin with [default: the remembered batch, or 32]
    #[arg(long, value_name = "N", value_parser = units::positive_count, allow_negative_numbers = true)]
    start: Option<u64>,

    /// The smallest batch to try
    #[arg(long, value_name = "N", default_value = "1", value_parser = units::positive_count)]
    min: u64,

    /// Retry only if the job runs out of memory within this time of its start
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = units::time)]
    retry_window: Duration,

    /// Do not read or update the cache of remembered batches
    #[arg(long)]
    no_cache: bool,

    /// Print no summary at the end
    #[arg(long, short)]
    quiet: bool,

    #[command(flatten)]
    patterns: PatternFlags,

    #[command(flatten)]
    watch: WatchFlags,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let options = Options {
        command: &args.command,
        start: args.start,
        min: args.min,
        retry_window: args.retry_window,
        uses_cache: !args.no_cache,
        diagnoser: args.patterns.diagnoser()?,
        watch: args.watch.watch(),
    };
    let last = match run::run(&options, &render::warnings(), render::retries) {
        Ok(last) => last,
        Err(error) => return exit::not_started(error),
    };
    if !args.quiet {
        render::progress(&format!("\n{}", render::run_with(&last.results, last.failure.clone())));
    }
    Ok(Answer::silent(match exit::as_the_job(&last.results) {
        Some(0) if last.failure.is_some() || last.has_lost_output => 1,
        status => status.unwrap_or(ERROR),
    }))
}
