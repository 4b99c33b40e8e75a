//! Tells a job that hangs after one of its processes ran out of memory, as ranks do that wait for a dead one.

use std::time::Duration;

use memfit_track::supervise::Activity;
use memfit_track::{ProcessTree, Results};

use super::plan::{Plan, Role};
use crate::process::cause;

/// How long a job may be silent after one of its processes has died of an OOM, while a launcher waits for others.
/// It needs a moment to end them by itself.
const WHEN_SURE: Duration = Duration::from_secs(5);
/// The same if only the output shows the death, or only a parent is left, which may not be waiting at all.
const WHEN_LIKELY: Duration = Duration::from_secs(20);
/// The same if something was printed after the death: another rank's last step, or a job that goes on.
const WHEN_IN_DOUBT: Duration = Duration::from_secs(60);
/// Output that comes later than this after a death shows that the job goes on without that process.
const AFTERMATH: Duration = Duration::from_secs(3);

/// Only a job that could be started again is looked at. `age` is the time since it began.
pub(super) fn has_stalled(
    plan: &Plan,
    job: &ProcessTree,
    streams: &[Activity],
    results: &Results,
    age: Duration,
) -> bool {
    if !matches!(plan.role, Role::Retryable { window, .. } if age <= window) {
        return false;
    }
    let silence = streams.iter().map(|stream| stream.silence).min().unwrap_or_default();
    let since_message = streams.iter().filter(|it| it.ends_with_fatal_error).map(|it| it.silence).min();
    let has_several_processes = || job.pids().len() > 1;
    let (since, patience) = match (cause::uncaught_oom(results, plan.diagnoser), since_message) {
        (Some((at, _)), _) => {
            let since = age.saturating_sub(at);
            let is_last_word = silence >= since;
            let patience = match is_last_word {
                true if has_several_processes() => WHEN_SURE,
                true => WHEN_LIKELY,
                false => WHEN_IN_DOUBT,
            };
            (since, patience)
        }
        // A lone process that is still there has not died.
        (None, Some(since)) if has_several_processes() => (since, WHEN_LIKELY),
        (None, _) => return false,
    };
    silence.min(since) > patience && since < silence + AFTERMATH
}
