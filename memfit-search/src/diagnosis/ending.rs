//! Decides how a job ended, from the lines that were found and its exit status.

use super::findings::{Finding, Findings};
use super::rules::Meaning;
use super::verdict::{Cause, Exit};

const SIGABRT: i32 = 6;
const SIGBUS: i32 = 7;
const SIGKILL: i32 = 9;
const SIGSEGV: i32 = 11;

/// How a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Succeeded,
    /// By a line that says so, or that may.
    Oom(Cause),
    KilledByKernel,
    KilledByAnother,
    Killed,
    BusError,
    BatchTooLarge,
    BatchTooSmall,
    Stopped,
    Unrelated,
    Unexplained,
}

/// The signal that ended the job, or a process whose status it passed on.
fn signal_of(exit: Exit) -> Option<i32> {
    // A shell reports a signal as 128 more. Python reports its negative, which a launcher may exit with.
    let passed_on = |code: i32| match code {
        -64..0 => Some(-code),
        129..192 => Some(code - 128),
        224..255 => Some(256 - code),
        _ => None,
    };
    exit.signal.or(exit.code.and_then(passed_on))
}

/// How the job ended, and the line that shows it.
pub(super) fn classify(found: &Findings, exit: Exit) -> (Ending, Option<&Finding>) {
    let signal = signal_of(exit);
    let was_killed = signal == Some(SIGKILL) || found.killed.is_some();
    let failed_by_itself = signal.map_or(exit.code.is_some(), |signal| [SIGABRT, SIGSEGV].contains(&signal));
    let ending_of = |finding: &Finding| match finding.meaning {
        Meaning::Oom(cause) => Ending::Oom(cause),
        Meaning::TooSmall => Ending::BatchTooSmall,
        _ => Ending::BatchTooLarge,
    };

    if exit.code == Some(0) && exit.signal.is_none() {
        (Ending::Succeeded, None)
    } else if let Some(oom) = &found.oom {
        (ending_of(oom), Some(oom))
    } else if was_killed && exit.oom_kills.is_some_and(|count| count > 0) {
        (Ending::KilledByKernel, found.killed.as_ref())
    } else if let Some(finding) = found.wrong_batch.as_ref().or(found.maybe_oom.as_ref()) {
        (ending_of(finding), Some(finding))
    } else if found.stopped.is_some() {
        (Ending::Stopped, found.stopped.as_ref())
    } else if found.unrelated.is_some() && exit.signal != Some(SIGKILL) {
        (Ending::Unrelated, found.unrelated.as_ref())
    } else if exit.signal == Some(SIGKILL) && exit.oom_kills == Some(0) {
        // The count covers only the job's own process for sure. Status 137 from `docker run` or `srun` tells
        // of a process in another cgroup.
        (Ending::KilledByAnother, found.killed.as_ref())
    } else if signal == Some(SIGBUS) || found.bus_error.is_some() {
        // A launcher kills the other ranks after that.
        (Ending::BusError, found.bus_error.as_ref())
    } else if was_killed {
        (Ending::Killed, found.killed.as_ref())
    } else if let Some(caught) = &found.caught
        && failed_by_itself
    {
        // It meant to go on, but these are its last words.
        (ending_of(caught), Some(caught))
    } else {
        (Ending::Unexplained, None)
    }
}
