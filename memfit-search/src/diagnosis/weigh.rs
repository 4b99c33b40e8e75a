//! Weighs a job's lines against each other, and against the way it ended.

use super::findings::{Finding, Findings};
use super::rules::Meaning;
use super::{Cause, Exit};

const SIGABRT: i32 = 6;
const SIGBUS: i32 = 7;
const SIGKILL: i32 = 9;
const SIGSEGV: i32 = 11;

/// How a job died.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Death {
    Succeeded,
    /// By a line that says so, or that may.
    Lack(Cause),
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

/// How the job died, and the line that shows it.
pub(super) fn weigh(found: &Findings, exit: Exit) -> (Death, Option<&Finding>) {
    let signal = signal_of(exit);
    let was_killed = signal == Some(SIGKILL) || found.killed.is_some();
    let failed_by_itself = signal.map_or(exit.code.is_some(), |signal| [SIGABRT, SIGSEGV].contains(&signal));
    let death_of = |finding: &Finding| match finding.meaning {
        Meaning::Lack(cause) => Death::Lack(cause),
        Meaning::TooSmall => Death::BatchTooSmall,
        _ => Death::BatchTooLarge,
    };

    if exit.code == Some(0) && exit.signal.is_none() {
        (Death::Succeeded, None)
    } else if let Some(lack) = &found.lack {
        (death_of(lack), Some(lack))
    } else if was_killed && exit.oom_kills.is_some_and(|count| count > 0) {
        (Death::KilledByKernel, found.killed.as_ref())
    } else if let Some(finding) = found.wrong_batch.as_ref().or(found.maybe.as_ref()) {
        (death_of(finding), Some(finding))
    } else if found.stopped.is_some() {
        (Death::Stopped, found.stopped.as_ref())
    } else if found.unrelated.is_some() && exit.signal != Some(SIGKILL) {
        (Death::Unrelated, found.unrelated.as_ref())
    } else if exit.signal == Some(SIGKILL) && exit.oom_kills == Some(0) {
        // The count covers only the job's own process for sure. Status 137 from `docker run` or `srun` tells
        // of a process in another cgroup.
        (Death::KilledByAnother, found.killed.as_ref())
    } else if signal == Some(SIGBUS) || found.bus_error.is_some() {
        // A launcher kills the other ranks after that.
        (Death::BusError, found.bus_error.as_ref())
    } else if was_killed {
        (Death::Killed, found.killed.as_ref())
    } else if let Some(caught) = found.caught.as_ref().filter(|_| failed_by_itself) {
        // It meant to go on, but these are its last words.
        (death_of(caught), Some(caught))
    } else {
        (Death::Unexplained, None)
    }
}
