//! Whether what one run of a script has shown is grounds for a verdict.

use memfit_estimate::Verdict;
use memfit_track::printable;
use memfit_track::supervise::Stop;

use super::doubt::{Doubt, Sample};
use super::measured::{EndedBy, Measured};
use crate::process::extent::FIRST_STEPS;
use crate::process::job::Tracked;

/// The longest of a few thousand samples says little about the longest of millions.
const LEAST_MARGIN: f64 = 2.0;
/// Few runs have more steps than this.
const LONGEST_RUN: u64 = 1_000_000;

/// A shell script's status is only that of its last line, so an error that nothing has outlived counts too.
pub(super) fn has_ended_well(tracked: &Tracked) -> bool {
    let has_status_0 = tracked.results.ending().is_some_and(|ending| ending.exit_code == Some(0));
    match tracked.stop {
        None => has_status_0 && tracked.work.last_exception.is_none(),
        stop => stop == Some(Stop::Done),
    }
}

/// What stands of the findings of a script that may have failed. `None` if they settle nothing.
pub(super) fn with_its_ending(
    mut measured: Measured,
    tracked: &Tracked,
    is_whole_run: bool,
) -> Option<Measured> {
    // A process that memfit ends may fail for that very reason.
    let has_hidden_failure = measured.clues.has_failed && tracked.stop.is_none();
    if has_ended_well(tracked) && !has_hidden_failure {
        return Some(measured);
    }
    let error = tracked.results.exception().map(|text| printable(text, 200));
    let why = error.as_ref().map(|text| format!(" ({text})")).unwrap_or_default();
    if measured.verdict == Verdict::DoesNotFit {
        // On the card it would not have come as far as its failure.
        measured.notes.insert(0, format!("The script failed later{why}, so it may need still more."));
    } else if !is_whole_run || measured.steps < FIRST_STEPS {
        return None;
    } else {
        measured.doubt = Some(Doubt::Failed { error });
    }
    Some(measured)
}

/// Why a job that seems to fit may not.
pub(super) fn doubt_of_a_fit(measured: &Measured) -> Option<Doubt> {
    let clues = &measured.clues;
    let is_thin = |it: &&Sample| it.margin.is_some_and(|margin| margin < LEAST_MARGIN);
    let endless = measured.growth.iter().filter(|it| it.skipped_rounds.is_none()).find_map(|growth| {
        let rounds_until_full = growth.rounds_until_full.filter(|&rounds| rounds < LONGEST_RUN)?;
        let line = growth.origin.own_line().to_owned();
        Some(Doubt::EndlessGrowth { line, round_bytes: growth.round_bytes, rounds_until_full })
    });
    let is_early = measured.ended_by == EndedBy::Timeout && measured.steps < FIRST_STEPS;
    let is_too_long = measured.ended_by == EndedBy::Length && measured.steps < FIRST_STEPS;
    let doubts = [
        is_early.then_some(Doubt::TimedOut),
        (is_too_long || clues.is_stopped_midway || clues.has_used_a_cut_pass).then_some(Doubt::Stopped),
        (!clues.sizes.is_empty()).then(|| Doubt::Size { places: clues.sizes.clone() }),
        clues.has_idle_optimizer.then_some(Doubt::IdleOptimizer),
        endless,
        measured.samples.iter().find(is_thin).cloned().map(Doubt::ThinMargin),
    ];
    doubts.into_iter().flatten().next()
}
