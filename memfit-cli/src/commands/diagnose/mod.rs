//! `memfit diagnose`.

mod ending;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ending::EndingFlags;
use memfit_search::{Cause, Diagnoser, Diagnosis, Exit, Scan};
use memfit_track::{LogReader, Results};
use serde::Serialize;

use super::Answer;
use crate::flags::PatternFlags;
use crate::secrets::Secrets;
use crate::{cause, render};

/// How gzip, zstd and xz files start.
const PACKED: [&[u8]; 3] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memfit diagnose slurm-4242.out
  memfit diagnose train.out train.err --exit-code 0:125
  sacct -j 4242 | memfit diagnose - slurm-4242.out
  kubectl logs trainer | memfit diagnose - --exit-code 137

With neither --exit-code nor --signal, the job is taken to have failed.
Exit status: 0 whatever the cause, 2 on an error.")]
pub(crate) struct Args {
    /// One job's output, its scheduler's account of it, logs of "memfit track", or - for standard input
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,

    #[command(flatten)]
    ending: EndingFlags,

    #[command(flatten)]
    patterns: PatternFlags,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Json {
    schema: u32,
    #[serde(flatten)]
    found: Diagnosis,
    /// The file that has the deciding line.
    file: Option<String>,
}

enum Log {
    Output { scan: Box<Scan>, is_empty: bool },
    Tracked(Box<Results>),
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let (diagnoser, exit) = (args.patterns.diagnoser()?, args.ending.exit());
    let (mut outputs, mut scans, mut tracked) = (Vec::new(), Vec::new(), Vec::new());
    let mut are_all_empty = true;
    for path in &args.logs {
        let log = read(path, &diagnoser);
        match log.with_context(|| format!("cannot read {} as a job's output", path.display()))? {
            Log::Output { scan, is_empty } => {
                are_all_empty &= is_empty;
                outputs.push(path);
                scans.push(*scan);
            }
            Log::Tracked(results) => {
                are_all_empty = false;
                tracked.push((path, results));
            }
        }
    }
    if are_all_empty && exit.is_none() {
        render::progress("memfit: the log is empty; --exit-code or --signal may still tell");
    }

    // A tracked run has its own ending, so it is judged by itself.
    let mut candidates: Vec<(Diagnosis, Option<&PathBuf>)> = Vec::new();
    candidates.extend(tracked.iter().map(|(path, results)| (of_run(results, &diagnoser, exit), Some(*path))));
    if !scans.is_empty() {
        let tracked_failure = tracked.iter().find_map(|(_, results)| failure_of(results));
        let exit = exit.filter(|&exit| exit != Exit::default()).or(tracked_failure).or(exit);
        let found = Scan::finish_all(scans, exit.unwrap_or(Exit::new(Some(1), None)));
        let file = found.log.map(|log| outputs[log]);
        candidates.push((found, file));
    }
    let (mut found, file) =
        candidates.into_iter().max_by_key(|(found, _)| weight(found)).context("no log was given")?;

    let commands: Vec<&String> = tracked.iter().flat_map(|(_, results)| &results.run().command).collect();
    found.line = found.line.map(|line| Secrets::of(&commands).text(&line));
    let file = file.filter(|_| found.line.is_some()).map(|path| path.display().to_string());
    let text = if args.json {
        serde_json::to_string_pretty(&Json { schema: 1, found, file })?
    } else {
        render::diagnosis(&found, file.as_deref().filter(|_| args.logs.len() > 1))
    };
    Ok(Answer { text, status: 0 })
}

fn read(path: &Path, diagnoser: &Diagnoser) -> Result<Log> {
    let source: Box<dyn Read> =
        if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut source = BufReader::with_capacity(64 << 10, source);
    let start = source.fill_buf()?;
    ensure!(!PACKED.iter().any(|magic| start.starts_with(magic)), "it is compressed; unpack it into a pipe");
    if start.starts_with(br#"{"memfit_log""#) {
        return Ok(Log::Tracked(Box::new(LogReader::new(source)?.results()?)));
    }
    let mut scan = Box::new(diagnoser.scan());
    let length = io::copy(&mut source, &mut scan)?;
    Ok(Log::Output { scan, is_empty: length == 0 })
}

fn of_run(results: &Results, diagnoser: &Diagnoser, given: Option<Exit>) -> Diagnosis {
    if results.ending().is_none() {
        render::progress(
            "memfit: the log has no end; if the job is gone, memfit was killed too, as a whole container can be",
        );
    }
    let exit = results.ending().map(|ending| Exit::new(ending.exit_code, ending.signal)).or(given);
    cause::of(results, diagnoser)
        .unwrap_or_else(|| cause::from_words(results, diagnoser, exit.unwrap_or_default()))
}

fn failure_of(results: &Results) -> Option<Exit> {
    // memfit's own kill at --limit explains itself.
    let ending =
        results.ending().filter(|ending| ending.is_failure() && ending.passed_limit_bytes.is_none())?;
    Some(Exit::new(ending.exit_code, ending.signal).oom_kills(ending.oom_kills))
}

/// The order in which one log's lines outrank each other, for diagnoses that were made apart.
fn weight(found: &Diagnosis) -> (u8, bool) {
    let rank = match found.cause {
        Cause::NotOom if found.line.is_none() => 0,
        // An unexplained kill gives way to any stated reason.
        Cause::MaybeOom if !found.is_worth_retrying => 1,
        Cause::NotOom => 2,
        Cause::MaybeOom => 3,
        _ => 4,
    };
    (rank, found.line.is_some())
}
