//! What Slurm knows of a job that has ended: its state, its RAM, and where its output is.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use memfit_search::Exit;
use serde::Serialize;

use super::{output, tool};

const SIGKILL: i32 = 9;
/// What Slurm reports in a signal's place for a job that ran out of memory. Older versions give the second.
const OOM_SIGNALS: [i32; 2] = [125, 253];
/// The folder is last, since it may have the separator in it.
const FORMAT: &str = "--format=JobID,JobIDRaw,State,ExitCode,MaxRSS,ReqMem,Start,End,WorkDir";
const NOT_ENDED: [&str; 5] = ["PENDING", "RUNNING", "SUSPENDED", "REQUEUED", "RESIZING"];

/// This is also `slurm` in the JSON of `memfit diagnose`.
#[derive(Serialize)]
pub(crate) struct EndedJob {
    /// Of an array, it is the first task that failed.
    pub(crate) id: String,
    pub(crate) state: String,
    /// As `STATUS:SIGNAL`.
    pub(crate) exit_code: String,
    /// The most that one task was seen to hold. Slurm looks only every so often.
    pub(crate) host_peak_bytes: Option<u64>,
    /// `--mem`.
    pub(crate) host_limit_bytes: Option<u64>,
    /// Those of its output files that were found.
    pub(crate) files: Vec<PathBuf>,
    /// Its state and its steps', as a log.
    #[serde(skip)]
    pub(crate) record: String,
    #[serde(skip)]
    pub(crate) exit: Exit,
}

/// A row of sacct's table: a job, or one of its steps.
struct Row<'a> {
    id: &'a str,
    raw_id: &'a str,
    state: &'a str,
    exit_code: &'a str,
    peak_bytes: Option<u64>,
    limit_bytes: Option<u64>,
    /// When it began and ended, since 1970.
    seconds: Option<(u64, u64)>,
    folder: &'a str,
}

/// `4242`, or an array's task such as `4242_7`.
pub(crate) fn is_job_id(word: &str) -> bool {
    word.splitn(2, '_').all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()))
}

/// From sacct's `STATUS:SIGNAL`, or a status alone.
pub(crate) fn exit_of(text: &str) -> Option<Exit> {
    let (code, signal) = text.split_once(':').unwrap_or((text, "0"));
    match (code.trim().parse().ok()?, signal.trim().parse().ok()?) {
        // sacct shows this for a job that timed out or was cancelled, and for a script whose last command went well.
        (0, 0) if text.contains(':') => Some(Exit::default()),
        (code, 0) => Some(Exit::new(Some(code), None)),
        (_, signal @ 1..=64) => Some(Exit::new(None, Some(signal))),
        (_, signal) if OOM_SIGNALS.contains(&signal) => Some(killed_for_memory()),
        _ => None,
    }
}

fn killed_for_memory() -> Exit {
    Exit::new(None, Some(SIGKILL)).oom_kills(Some(1))
}

impl EndedJob {
    pub(crate) fn ask(id: &str) -> Result<Self> {
        let table = tool::ask("sacct", &["--jobs", id, "--parsable2", "--noheader", "--noconvert", FORMAT]);
        let table = table.with_context(|| {
            format!("{id} is no file, and Slurm cannot be asked about it; give the job's output, such as slurm-{id}.out")
        })?;
        let rows: Vec<Row> = table.lines().filter_map(Row::parse).collect();
        let steps_of = |job: &Row| -> Vec<&Row> {
            rows.iter().filter(|row| row.id.split('.').next() == Some(job.id)).collect()
        };
        let jobs = rows.iter().filter(|row| !row.id.contains('.'));
        let worst = jobs.min_by_key(|job| {
            let has_failed = steps_of(job).iter().any(|step| step.has_failed());
            // An array's other tasks are often cancelled because of the one that failed.
            (!job.has_ended(), !has_failed, job.state.starts_with("CANCELLED"))
        });
        let Some(job) = worst else {
            bail!(
                "{id} is no file, and sacct knows no such job; check the id, or give the job's output file"
            );
        };
        if !job.has_ended() {
            bail!(
                "job {} has not ended: it is {}. Ask again later, or give its output file",
                job.id,
                job.state
            );
        }
        let steps = steps_of(job);
        let passed_limit = |step: &&Row| {
            step.has_failed() && step.peak_bytes.zip(job.limit_bytes).is_some_and(|(peak, most)| peak > most)
        };
        // Without cgroups, Slurm kills such a step itself, and calls it only cancelled.
        let exit = if steps.iter().any(passed_limit) {
            killed_for_memory()
        } else {
            let mut exits = steps.iter().filter_map(|step| exit_of(step.exit_code));
            exits.find(|&exit| exit != Exit::default()).unwrap_or_default()
        };
        Ok(Self {
            id: job.id.to_owned(),
            state: job.state.to_owned(),
            exit_code: job.exit_code.to_owned(),
            host_peak_bytes: steps.iter().filter_map(|step| step.peak_bytes).max(),
            host_limit_bytes: job.limit_bytes,
            files: output::files([job.id, job.raw_id], Path::new(job.folder), job.seconds),
            record: steps
                .iter()
                .map(|step| format!("{}|{}|{}\n", step.id, step.state, step.exit_code))
                .collect(),
            exit,
        })
    }
}

impl<'a> Row<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let fields: Vec<&str> = line.splitn(9, '|').collect();
        let [id, raw_id, state, exit_code, peak, limit, start, end, folder] = fields[..] else { return None };
        Some(Self {
            id,
            raw_id,
            state,
            exit_code,
            peak_bytes: bytes(peak),
            limit_bytes: bytes(limit),
            seconds: start.parse().ok().zip(end.parse().ok()),
            folder,
        })
    }

    fn has_ended(&self) -> bool {
        !NOT_ENDED.contains(&self.state)
    }

    fn has_failed(&self) -> bool {
        self.has_ended() && self.state != "COMPLETED"
    }
}

/// From `292608K` or `4G`. Before Slurm 21.08, a limit ends in `n` for each node, or in `c` for each CPU, which is no total.
fn bytes(text: &str) -> Option<u64> {
    let text = text.strip_suffix('n').unwrap_or(text);
    let power = "KMGT".find(text.chars().last()?).map_or(0, |place| place as i32 + 1);
    let number: f64 = text[..text.len() - usize::from(power > 0)].parse().ok()?;
    Some((number * 1024f64.powi(power)) as u64).filter(|&bytes| bytes > 0)
}
