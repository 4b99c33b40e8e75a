//! How memfit exits when it has run a job.

use anyhow::Result;
use memfit_track::Results;
use memfit_track::supervise::{die_as, interruption};

use super::Answer;
use crate::cli::render;
use crate::process::job::{CannotRun, CannotTrack, Interrupted};

/// The job's own status, which is never 0 if it passed `--limit`. If a signal ended it, this process dies of it too.
/// `None` if the status is unknown.
pub(super) fn as_the_job(results: &Results) -> Option<u8> {
    let ending = results.ending()?;
    ending.status().map(|code| code as u8).or_else(|| ending.signal.map(die_as))
}

/// For a real job that was not started. If memfit has no room to follow it, it runs without memfit. If it cannot
/// run at all, the status is a shell's.
pub(super) fn not_started(error: anyhow::Error) -> Result<Answer> {
    let cannot_run = match error.downcast::<CannotTrack>() {
        Ok(_) if let Some(signal) = interruption() => return Ok(Answer::silent(die_as(signal))),
        Ok(job) => {
            render::warn(&format!("the job runs untracked, with no log, limit or retry: {job}"));
            job.exec()
        }
        Err(error) => match error.downcast::<CannotRun>() {
            Ok(cannot_run) => cannot_run,
            Err(error) => return die_if_interrupted(error),
        },
    };
    let status = cannot_run.status();
    render::error(&cannot_run.into());
    Ok(Answer::silent(status))
}

/// Any other error is returned.
pub(super) fn die_if_interrupted(error: anyhow::Error) -> Result<Answer> {
    let Interrupted(signal) = error.downcast()?;
    Ok(Answer::silent(die_as(signal)))
}
