//! Tells a job that hangs after one of its processes ran out of memory, as ranks do that wait for a dead one.

use std::time::Duration;

use memfit_track::Results;

use super::Plan;
use super::start::Started;
use crate::cause;

/// How long a job may be silent after a process of its own has died of an OOM. A launcher needs a moment to
/// end the others by itself.
const AFTER_A_DEATH: Duration = Duration::from_secs(5);
/// The same after a mere message, which a job may have lived through.
const AFTER_A_MESSAGE: Duration = Duration::from_secs(15);

/// Only a job that could be started again is looked at. `age` is the time since it began.
pub(super) fn has_stalled(plan: &Plan, job: &Started, results: &Results, age: Duration) -> bool {
    if plan.retry.is_none_or(|retry| age > retry.window) {
        return false;
    }
    let streams = job.streams();
    let silence = streams.iter().map(|stream| stream.silence()).min().unwrap_or_default();
    match cause::uncaught_oom(results, &plan.diagnoser) {
        Some((at, _)) => silence.min(age.saturating_sub(at)) > AFTER_A_DEATH,
        None => streams.iter().any(|stream| stream.tells_of_oom) && silence > AFTER_A_MESSAGE,
    }
}
