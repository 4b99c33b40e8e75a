//! `memfit track`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use memfit_track::{Memory, Results, Run, Tracker};

use super::Answer;
use crate::files::{self, Output};
use crate::flags::WatchFlags;
use crate::job::{self, Interrupted, NewLog, NoRoom, NotStarted, Plan, Target};
use crate::{export, render};

/// Jobs grow as they warm up, so growth is not announced before this.
const WARM_UP: Duration = Duration::from_secs(300);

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

    /// Keep a file for node_exporter's textfile collector up to date
    #[arg(long, value_name = "FILE")]
    prometheus: Option<PathBuf>,

    /// Print no summary at the end
    #[arg(long, short)]
    quiet: bool,

    #[command(flatten)]
    watch: WatchFlags,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    args.watch.check()?;
    let target = args.pid.map_or(Target::Command(&args.command), Target::Process);
    let run = job::describe(&target);
    let [log, summary, prometheus] =
        [&args.log, &args.summary, &args.prometheus].map(|path| path.as_ref().map(|path| named(path, &run)));
    files::ensure_distinct([&log, &summary, &prometheus])?;
    let summary = summary.map(|path| Output::new("--summary", path)).transpose()?;
    let mut prometheus = prometheus.map(|path| Output::new("--prometheus", path)).transpose()?;
    let log = log.map(|path| NewLog::open(path, args.overwrite)).transpose()?;
    let mut last_lines = None;
    let begin = || {
        let builder = Tracker::builder().run(run.clone());
        match log.map(|log| log.begin(run)).transpose().inspect_err(render::error) {
            Ok(Some((writer, guard))) => {
                last_lines = Some(guard);
                builder.log(writer)
            }
            _ => builder,
        }
    };

    let mut has_warned = [false; 2];
    let mut publish = |results: &Results| {
        let failure =
            prometheus.as_ref().and_then(|file| file.write_text(&export::prometheus(results)).err());
        if let Some(error) = failure {
            render::error(&error);
            prometheus = None;
        }
    };
    let tracked = job::track(&Plan::new(target, &args.watch), begin, |results| {
        publish(results);
        warn_of_growth(results, &mut has_warned);
    });
    drop(last_lines);
    let results = match tracked {
        Ok(tracked) => tracked.results,
        Err(error) if args.pid.is_some() => return Err(error),
        Err(error) => return not_started(without_memfit(error, &args.command, &[])),
    };

    // The job has run, so nothing that fails from here on may change its status.
    publish(&results);
    if let Some(Err(error)) = summary.map(|file| file.write_text(&format!("{:#}", export::summary(&results))))
    {
        render::error(&error);
    }
    if !args.quiet {
        render::progress(&format!("\n{}", render::run(&results)));
    }
    // If somebody killed the keeper, the job's status is lost, and that must not pass for success.
    let unknown = if args.pid.is_some() { 0 } else { crate::ERROR };
    Ok(Answer::silent(results.ending().and_then(job::pass_on).unwrap_or(unknown)))
}

/// If memfit has no room to follow a real job, the job runs without it. Returns only any other error.
pub(super) fn without_memfit(
    error: anyhow::Error,
    words: &[OsString],
    variables: &[(&str, OsString)],
) -> anyhow::Error {
    if !error.is::<NoRoom>() {
        return error;
    }
    if let Some(signal) = job::interruption() {
        return Interrupted(signal).into();
    }
    render::progress(&format!("memfit: the job runs untracked, with no log, limit or retry: {error}"));
    job::become_job(words, variables).into()
}

/// A command that cannot start exits as in a shell. Any other error is memfit's own.
pub(super) fn not_started(error: anyhow::Error) -> Result<Answer> {
    if let Some(&Interrupted(signal)) = error.downcast_ref() {
        return Ok(Answer::silent(job::die_as(signal)));
    }
    let Some(status) = error.downcast_ref().map(NotStarted::status) else { return Err(error) };
    render::error(&error);
    Ok(Answer::silent(status))
}

/// Outside a launcher, a job is its own rank 0.
fn named(path: &Path, run: &Run) -> PathBuf {
    let (host, rank) = (run.hostname.as_deref().unwrap_or_default(), run.rank.unwrap_or(0).to_string());
    path.to_str()
        .map_or_else(|| path.to_owned(), |text| text.replace("{host}", host).replace("{rank}", &rank).into())
}

fn warn_of_growth(results: &Results, has_warned: &mut [bool; 2]) {
    for (memory, has_warned) in
        Memory::BOTH.into_iter().zip(has_warned).filter(|_| results.duration() >= WARM_UP)
    {
        if let Some(text) = render::words::growth(results, memory).filter(|_| !*has_warned) {
            *has_warned = true;
            render::progress(&format!("memfit: {text}"));
        }
    }
}
