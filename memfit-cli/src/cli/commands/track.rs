//! `memfit track`.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use memfit_track::Results;
use serde_json::{Map, json};

use super::{Answer, ERROR, Report, exit};
use crate::cli::files::{self, Output};
use crate::cli::flags::WatchFlags;
use crate::cli::render::GrowthWarnings;
use crate::cli::{caller, export, render};
use crate::process::comparison::Named;
use crate::process::job::{Target, Variables};
use crate::process::track::{Options, file_name, track};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memfit track -- python train.py
  memfit track --log run.jsonl --alert gpu=90% --limit 32GiB -- python train.py
  memfit track --pid 4242
  srun memfit track --log 'run-{host}-{rank}.jsonl' -- python train.py

In a file's name, {host} and {rank} stand for this machine and this process's rank.
Exit status: the command's, or 137 if that is 0 and it passed --limit; 127 or 126 if it cannot be started; 2 if memfit's own flags are wrong.")]
pub(crate) struct Args {
    /// The command to run, after --
    #[arg(last = true, required_unless_present = "pid")]
    command: Vec<OsString>,

    /// Watch a running process and its descendants instead, until they end or Ctrl-C
    #[arg(long, value_name = "N", conflicts_with_all = ["command", "capture", "cleanup_at", "no_hook"])]
    pid: Option<u32>,

    /// Write every sample and event to a new file, for "memfit report"
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,

    /// Replace the log if it exists
    #[arg(long, requires = "log")]
    overwrite: bool,

    /// Write the summary as JSON at the end
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,

    /// Write Prometheus metrics to this file while the job runs, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    prometheus: Option<PathBuf>,

    /// Print no summary at the end
    #[arg(long, short)]
    quiet: bool,

    #[command(flatten)]
    watch: WatchFlags,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let [log, summary, prometheus] =
        [&args.log, &args.summary, &args.prometheus].map(|path| path.as_deref().map(file_name));
    files::ensure_distinct([&log, &summary, &prometheus])?;
    let summary = summary.map(|path| Output::new("--summary", path)).transpose()?;
    let mut prometheus = prometheus.map(|path| Output::new("--prometheus", path)).transpose()?;
    let options = Options {
        target: match args.pid {
            Some(pid) if caller::is_python() => {
                Target::Block { pid, on_ready: &announce, wait: status_of_block }
            }
            Some(pid) => Target::Process(pid),
            None => Target::Command(&args.command),
        },
        watch: args.watch.watch(),
        log,
        overwrites_log: args.overwrite,
    };

    let mut growth = GrowthWarnings::default();
    let tracked = track(options, &render::warnings(), |results| {
        publish(&mut prometheus, results);
        growth.update(results);
    });
    let results = match tracked {
        Ok(results) => results,
        Err(error) => return exit::not_started(error),
    };

    // The job has run, so nothing that fails from here on may change its status.
    publish(&mut prometheus, &results);
    if let Some(file) = summary
        && let Err(error) = file.write_text(&format!("{:#}", export::summary(&results)))
    {
        render::error(&error);
    }
    if caller::is_python() {
        let report =
            Report { json: export::summary(&results).to_string(), text: render::run(&results), status: 0 };
        let run = Named { name: "this block".to_owned(), results };
        return report.illustrated(false, |_| export::notebook::run(&run));
    }
    if !args.quiet {
        render::progress(&format!("\n{}", render::run(&results)));
    }
    // If somebody killed the keeper, the job's status is lost, and that must not pass for success.
    let if_unknown = if args.pid.is_some() { 0 } else { ERROR };
    Ok(Answer::silent(exit::as_the_job(&results).unwrap_or(if_unknown)))
}

/// `memfit.track()` waits for this line before it lets its block begin.
fn announce(variables: &Variables) {
    let variables =
        variables.iter().map(|(name, value)| ((*name).to_owned(), value.to_string_lossy().into()));
    let _ = writeln!(std::io::stdout(), "{}", json!({"variables": Map::from_iter(variables)}));
}

/// It sends a line as the block ends. There is none if the process has died.
fn status_of_block() -> Option<i32> {
    std::io::stdin().lines().next()?.ok()?.parse().ok()
}

/// A file that cannot be written is reported once, and then left alone.
fn publish(prometheus: &mut Option<Output>, results: &Results) {
    if let Some(file) = prometheus
        && let Err(error) = file.write_text(&export::prometheus(results))
    {
        render::error(&error);
        *prometheus = None;
    }
}
