//! Joins the tracker to the diagnosis: why a run died.

use std::time::Duration;

use memfit_search::{Cause, Diagnoser, Diagnosis, Exit, Remedy};
use memfit_track::{Event, Memory, Results};

/// `None` for a run that has not failed. A log holds the evidence and not the verdict, so a later release
/// reads it by its own rules.
pub(crate) fn of(results: &Results, diagnoser: &Diagnoser) -> Option<Diagnosis> {
    let ending = results.ending().filter(|ending| ending.is_failure())?;
    if ending.passed_limit_bytes.is_some() {
        // memfit's own kill stands in for the kernel's.
        let kill = Exit::new(None, Some(9)).oom_kills(Some(1));
        // The job's words may show what it was doing, but they cannot overrule the kill.
        let mut found = Some(from_output(results, diagnoser, kill))
            .filter(|found| found.cause == Cause::HostOom && found.line.is_none())
            .unwrap_or_else(|| diagnoser.text("", kill));
        found.reason = "Host memory passed --limit, so memfit ended the job.";
        found.remedies.retain(|&remedy| remedy != Remedy::MoreHostMemory);
        return Some(found);
    }
    let exit = Exit::new(ending.exit_code, ending.signal).oom_kills(ending.oom_kills);
    Some(from_output(results, diagnoser, exit))
}

/// By what the run said, with an ending of the caller's.
pub(crate) fn from_output(results: &Results, diagnoser: &Diagnoser, exit: Exit) -> Diagnosis {
    let clue = results.ending().and_then(|ending| ending.stderr_clue.as_deref());
    let clue = clue.unwrap_or_default();
    let exception = results.exception().unwrap_or_default();
    // The clue comes last, because it was chosen in view of the whole output.
    let by_both = diagnoser.text(&format!("{exception}\n{clue}"), exit);
    // It also shows what the job was doing, which the exception's text does not.
    let by_clue = diagnoser.text(clue, exit);
    if by_clue.cause == by_both.cause && by_clue.line.is_some() { by_clue } else { by_both }
}

/// Whether the host's peak was above the limit, which a job can survive between two samples.
pub(crate) fn passed_limit(results: &Results) -> bool {
    results.limit(Memory::Host).is_some_and(|limit| results.peak(Memory::Host) > Some(limit))
}

/// Whether memory ran out or a batch was too large, whatever a smaller one would do. A bare kill is not known to be either.
pub(crate) fn is_oom(found: &Diagnosis) -> bool {
    found.is_worth_retrying || matches!(found.cause, Cause::GpuOom | Cause::HostOom | Cause::ShmExhausted)
}

/// The first uncaught exception that is an OOM, with its time.
pub(crate) fn uncaught_oom(results: &Results, diagnoser: &Diagnoser) -> Option<(Duration, Diagnosis)> {
    let (time, alone) = results.events().find_map(|(time, event)| {
        let Event::Exception(text) = event else { return None };
        Some((*time, diagnoser.text(text, Exit::default()))).filter(|(_, found)| is_oom(found))
    })?;
    // The output also shows what the job was doing, which decides the remedy.
    let in_output = from_output(results, diagnoser, Exit::default());
    Some((time, if in_output.cause == alone.cause && is_oom(&in_output) { in_output } else { alone }))
}

/// What a run says of a lack of memory, whatever its status.
pub(crate) fn said_oom(results: &Results, diagnoser: &Diagnoser) -> Option<Diagnosis> {
    let exit = Exit::default().oom_kills(results.ending()?.oom_kills.filter(|&count| count > 0));
    let in_output = || {
        Some(from_output(results, diagnoser, exit))
            .filter(|found| is_oom(found) || found.cause == Cause::MaybeOom)
    };
    uncaught_oom(results, diagnoser).map(|(_, found)| found).or_else(in_output)
}

/// Whether a run exited with 0 after it had said that memory ran out, as one in a pipeline does.
pub(crate) fn is_oom_hidden_by_success(results: &Results, diagnoser: &Diagnoser) -> bool {
    let succeeded = results.ending().is_some_and(|ending| ending.exit_code == Some(0));
    let is_sure = |found: Diagnosis| matches!(found.cause, Cause::GpuOom | Cause::HostOom);
    succeeded && said_oom(results, diagnoser).is_some_and(is_sure)
}
