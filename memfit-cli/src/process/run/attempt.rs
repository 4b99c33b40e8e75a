//! One attempt of a real job, and what it says about its batch.

use std::time::Duration;

use memfit_search::{Cause, Diagnoser, Diagnosis};
use memfit_track::Results;
use memfit_track::supervise::Stop;

use crate::process::cause;
use crate::process::job::Tracked;

pub(crate) struct Attempt {
    pub(super) batch: u64,
    pub(crate) results: Results,
    /// Why it failed, if it did. Its status may still be 0.
    pub(crate) failure: Option<Diagnosis>,
    /// Whether it went on with less after an OOM, or crashed behind a pipe.
    is_doubtful: bool,
    pub(crate) has_lost_output: bool,
}

/// A batch that failed, where a smaller one may not.
#[derive(Clone, Copy)]
pub(crate) struct TooLarge {
    pub(crate) batch: u64,
    /// Otherwise it ran out of memory.
    pub(crate) is_kernel_limit: bool,
}

impl Attempt {
    pub(super) fn of(batch: u64, tracked: &Tracked, diagnoser: &Diagnoser) -> Self {
        let output = &tracked.output;
        let failure = failure(tracked, diagnoser);
        let has_hidden_crash = failure.is_none() && output.ends_with_error();
        Self {
            batch,
            results: tracked.results.clone(),
            failure,
            is_doubtful: output.signs.survived_lack.is_some() || has_hidden_crash,
            has_lost_output: output.write_error.is_some(),
        }
    }

    pub(super) fn too_large(&self) -> TooLarge {
        let is_kernel_limit = self.failure.as_ref().is_some_and(|failure| failure.cause == Cause::NotOom);
        TooLarge { batch: self.batch, is_kernel_limit }
    }

    /// A job that was stopped after hours has shown that its batch works. One that crashed within `window` has not.
    pub(super) fn shows_that_batch_works(&self, window: Duration, diagnoser: &Diagnoser) -> bool {
        let is_unrelated = |failure: &Diagnosis| {
            failure.cause == Cause::NotOom && !failure.is_worth_retrying && self.results.duration() > window
        };
        !self.is_doubtful
            && self.failure.as_ref().is_none_or(is_unrelated)
            && !cause::passed_limit(&self.results)
            && !cause::is_oom_hidden_by_success(&self.results, diagnoser)
    }
}

/// A pipeline or a wrapper can exit with 0 after its trainer has died. A job that only mentioned an OOM, and
/// then had more to say, has lived through it.
fn failure(tracked: &Tracked, diagnoser: &Diagnoser) -> Option<Diagnosis> {
    let Tracked { results, stop, output, .. } = tracked;
    // A job may say that it does without a worker that has died.
    let has_survived = stop.is_none() && output.signs.survived_lack.is_some() && !output.ends_with_error();
    let uncaught = if has_survived { None } else { cause::uncaught_oom(results, diagnoser) };
    let uncaught = uncaught.map(|(_, found)| found);
    let is_fatal = *stop == Some(Stop::OutOfMemory) || output.ends_with_error();
    let said = || if is_fatal { cause::said_oom(results, diagnoser).filter(cause::is_oom) } else { None };
    match cause::of(results, diagnoser) {
        Some(found) if found.cause != Cause::NotOom && stop.is_none() => Some(found),
        // What follows an OOM, such as another rank's broken connection, is its effect.
        Some(found) => uncaught.or_else(|| stop.and_then(|_| said())).or(Some(found)),
        None => uncaught.or_else(said),
    }
}
