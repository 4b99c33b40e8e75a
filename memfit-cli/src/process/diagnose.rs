//! Tells from a job's logs whether a lack of memory killed it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use memfit_search::{Cause, Diagnoser, Diagnosis, Exit, Scan};
use memfit_track::{Ending, LogReader, Results};
use serde::Serialize;

use super::cause;
use super::secrets::Secrets;
use super::warnings::Warnings;
use crate::slurm::{self, EndedJob};

/// How gzip, zstd and xz files start.
const COMPRESSED: [&[u8]; 3] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"];

/// This is also the JSON of `memfit diagnose`.
#[derive(Serialize)]
pub(crate) struct Diagnosed {
    schema: u32,
    #[serde(flatten)]
    pub(crate) diagnosis: Diagnosis,
    /// The file that has the deciding line.
    pub(crate) file: Option<String>,
    /// The stage in which a tracked run failed.
    pub(crate) stage: Option<String>,
    /// Only for a job that was given by its id.
    pub(crate) slurm: Option<EndedJob>,
}

enum Log {
    Output { scan: Box<Scan>, is_empty: bool },
    Tracked(Box<Results>),
}

/// `given` are the logs of one job, where `-` is standard input, and perhaps its id in Slurm.
/// Without an `exit`, the job is taken to have failed.
pub(crate) fn diagnose(
    given: &[PathBuf],
    exit: Option<Exit>,
    diagnoser: &Diagnoser,
    warnings: &Warnings,
) -> Result<Diagnosed> {
    let is_id = |path: &PathBuf| !path.exists() && path.to_str().is_some_and(slurm::is_job_id);
    let (ids, mut logs): (Vec<PathBuf>, Vec<PathBuf>) = given.iter().cloned().partition(is_id);
    ensure!(ids.len() < 2, "several job ids are given; diagnose one job at a time");
    let job = match ids.first().map(|id| EndedJob::ask(&id.to_string_lossy())).transpose() {
        Err(error) if !logs.is_empty() => {
            warnings.warn(format!(
                "Slurm has told nothing of the job ({}), so only its output is read",
                error.root_cause()
            ));
            None
        }
        job => job?,
    };
    logs.extend(job.iter().flat_map(|job| job.files.clone()));
    let exit = exit.or(job.as_ref().map(|job| job.exit));

    let mut outputs = Vec::new();
    if let Some(job) = &job {
        let mut scan = diagnoser.scan();
        scan.feed(job.record.as_bytes());
        outputs.push((None, scan));
    }
    let mut tracked = Vec::new();
    let mut are_all_empty = true;
    for path in &logs {
        let log = read(path, diagnoser);
        match log.with_context(|| format!("cannot read {} as a job's output", path.display()))? {
            Log::Output { scan, is_empty } => {
                are_all_empty &= is_empty;
                outputs.push((Some(path), *scan));
            }
            Log::Tracked(results) => {
                are_all_empty = false;
                tracked.push((path, results));
            }
        }
    }
    if are_all_empty && exit.is_none() {
        warnings.warn("the log is empty; give --exit-code or --signal, which may still show the cause");
    }

    // A tracked run has its own ending, so it is judged by itself.
    let mut candidates: Vec<(Diagnosis, Option<&PathBuf>)> = Vec::new();
    for (path, results) in &tracked {
        candidates.push((of_run(results, diagnoser, exit, warnings), Some(path)));
    }
    if !outputs.is_empty() {
        let (paths, scans): (Vec<Option<&PathBuf>>, Vec<Scan>) = outputs.into_iter().unzip();
        let tracked_failure = tracked.iter().find_map(|(_, results)| failure_of(results));
        let exit = exit.filter(|&exit| exit != Exit::default()).or(tracked_failure).or(exit);
        let found = Scan::finish_all(scans, exit.unwrap_or(Exit::new(Some(1), None)));
        let file = found.log.and_then(|log| paths[log]);
        candidates.push((found, file));
    }
    let (mut diagnosis, file) =
        candidates.into_iter().max_by_key(|(found, _)| weight(found)).context("no log was given")?;

    let commands: Vec<&String> = tracked.iter().flat_map(|(_, results)| &results.run().command).collect();
    diagnosis.line = diagnosis.line.map(|line| Secrets::of(&commands).text(&line));
    let file = diagnosis.line.as_ref().and(file).map(|path| path.display().to_string());
    if let Some(job) = job.as_ref().filter(|_| file.is_none()) {
        reword_for_slurm(&mut diagnosis, job, are_all_empty);
    }
    let failed = tracked.iter().filter(|(_, results)| results.ending().is_none_or(Ending::is_failure));
    let stage = failed.filter_map(|(_, results)| results.last_stage()).next().map(str::to_owned);
    Ok(Diagnosed { schema: 1, diagnosis, file, stage, slurm: job })
}

/// For a cause that no line of the job's own output shows. The record is shown apart, so it is not quoted.
fn reword_for_slurm(diagnosis: &mut Diagnosis, job: &EndedJob, has_no_output: bool) {
    let has_stated_reason = diagnosis.line.take().is_some();
    diagnosis.reason = match diagnosis.cause {
        Cause::HostOom => "The job passed the RAM that Slurm had given it.",
        Cause::NotOom if has_stated_reason => "Slurm gives a reason other than memory.",
        Cause::NotOom if has_no_output && job.state != "COMPLETED" => {
            "It cannot be told. Slurm saw no lack of RAM, but only the job's output shows a GPU's OOM, and that is missing or \
             empty. Give the file that has it after the id."
        }
        _ => diagnosis.reason,
    };
}

fn read(path: &Path, diagnoser: &Diagnoser) -> Result<Log> {
    let source: Box<dyn Read> =
        if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut source = BufReader::with_capacity(64 << 10, source);
    let start = source.fill_buf()?;
    ensure!(
        !COMPRESSED.iter().any(|magic| start.starts_with(magic)),
        "it is compressed; unpack it into a pipe"
    );
    if start.starts_with(br#"{"memfit_log""#) {
        return Ok(Log::Tracked(Box::new(LogReader::new(source)?.results()?)));
    }
    let mut scan = Box::new(diagnoser.scan());
    let length = io::copy(&mut source, &mut scan)?;
    Ok(Log::Output { scan, is_empty: length == 0 })
}

fn of_run(results: &Results, diagnoser: &Diagnoser, given: Option<Exit>, warnings: &Warnings) -> Diagnosis {
    if results.ending().is_none() {
        warnings.warn(
"the log has no end; if the job is gone, memfit was killed with it, as happens when a whole container is killed",
        );
    }
    let exit = results.ending().map(|ending| Exit::new(ending.exit_code, ending.signal)).or(given);
    cause::of(results, diagnoser)
        .unwrap_or_else(|| cause::from_output(results, diagnoser, exit.unwrap_or_default()))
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
