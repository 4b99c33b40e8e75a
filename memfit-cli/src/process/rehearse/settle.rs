//! Rehearses a command as often as its verdict takes: again for other ranks, or for the other end of a guess.

use std::time::Duration;

use anyhow::{Result, bail};
use memfit_estimate::Verdict;
use memfit_track::Size;
use memfit_track::supervise::interruption;

use super::doubt::Doubt;
use super::grounds::{doubt_of_a_fit, has_ended_well, with_its_ending};
use super::measured::Measured;
use super::setup::{Rehearsal, Setup, Variant};
use crate::process::job::Tracked;

/// Each rank takes a rehearsal, so a large job gets so many, evenly spaced.
const MOST_RANKS: u16 = 8;

/// One run of the script.
pub(crate) struct Attempt {
    pub(crate) tracked: Tracked,
    /// `None` if it broke off before its need was settled.
    pub(crate) measured: Option<Measured>,
    /// What a script that then failed had to be told.
    pub(crate) notes: Vec<String>,
}

/// `run` runs the command once, as a trial with this time limit.
pub(crate) fn settle(
    setup: &Setup,
    run: impl FnMut(&Rehearsal, Duration) -> Result<Tracked>,
) -> Result<Attempt> {
    let mut settler = Settler { setup, run, variant: Variant::default() };
    let (tracked, seen) = settler.first_rank()?;
    let Some(seen) = seen else { return Ok(Attempt { tracked, measured: None, notes: Vec::new() }) };
    let notes = seen.notes.clone();
    let Some(first) = with_its_ending(seen, &tracked, setup.steps.is_none()) else {
        return Ok(Attempt { tracked, measured: None, notes });
    };
    let busiest = settler.busiest_rank(first, tracked.results.duration());
    let mut measured = settler.weigh_selections(busiest);
    if measured.verdict.runs() && setup.budget.limit_bytes().is_some() {
        let no_step = (tracked.work.steps() == Some(0)).then_some(Doubt::NoStep);
        measured.doubt = measured.doubt.take().or_else(|| doubt_of_a_fit(&measured)).or(no_step);
    } else if !matches!(measured.doubt, Some(Doubt::Selection { .. })) {
        measured.doubt = None;
    }
    if measured.doubt.is_some() {
        measured.verdict = Verdict::Unknown;
    }
    Ok(Attempt { tracked, measured: Some(measured), notes })
}

struct Settler<'a, Run> {
    setup: &'a Setup,
    run: Run,
    variant: Variant,
}

impl<Run: FnMut(&Rehearsal, Duration) -> Result<Tracked>> Settler<'_, Run> {
    fn once(&mut self, variant: Variant, time_limit: Duration) -> Result<(Tracked, Option<Measured>)> {
        let rehearsal = self.setup.prepare(variant, time_limit)?;
        let tracked = (self.run)(&rehearsal, time_limit)?;
        let measured = rehearsal.measured(&self.setup.budget)?;
        Ok((tracked, measured.map(|measured| Measured { rank: variant.rank, ..measured })))
    }

    /// A second opinion that fails or is refused takes nothing from the first.
    fn again(&mut self, variant: Variant, time_limit: Duration) -> Option<(Tracked, Measured)> {
        let (tracked, measured) = interruption().is_none().then(|| self.once(variant, time_limit))?.ok()?;
        Some((tracked, measured?))
    }

    /// Rank 0, with whatever it takes to get the script through its run.
    fn first_rank(&mut self) -> Result<(Tracked, Option<Measured>)> {
        let timeout = self.setup.timeout;
        let (mut tracked, measured) = self.once(self.variant, timeout)?;
        let Some(mut measured) = measured else {
            if has_ended_well(&tracked) && interruption().is_none() {
                bail!(
                    "the command put nothing on the GPU through PyTorch. Check that it moves its model to \"cuda\", \
                     and that it does not clear Python's environment"
                );
            }
            return Ok((tracked, None));
        };

        let offloaded = Size(Some(measured.offloaded_bytes));
        if measured.offloaded_bytes > 0 && measured.verdict.runs() && has_ended_well(&tracked) {
            measured.notes.push(format!(
                "The script's device map keeps {offloaded} of weights off this card. It runs, but far more slowly."
            ));
        } else if measured.offloaded_bytes > 0 {
            self.variant.offloads_nothing = true;
            if let Some(whole) = self.again(self.variant, timeout) {
                (tracked, measured) = whole;
                measured.notes.push(format!(
                    "On this card the script's device map keeps {offloaded} of weights on the host, and the job \
                     still fails. These are the figures with all weights on the card."
                ));
            }
        }

        // The script may have failed on what was skipped, or have worked on too few results.
        while (!has_ended_well(&tracked) && measured.verdict.runs()) || measured.clues.has_used_a_cut_pass {
            let caution = &mut self.variant.caution;
            if measured.clues.has_cut_a_pass && !caution.whole_passes {
                caution.whole_passes = true;
            } else if measured.skipped_ahead && !caution.whole_epochs && !has_ended_well(&tracked) {
                caution.whole_epochs = true;
            } else {
                break;
            }
            (tracked, measured) = self.again(self.variant, timeout).unwrap_or((tracked, measured));
        }
        Ok((tracked, Some(measured)))
    }

    /// The last rank and those that the script names are rehearsed too. If any holds other weights, all are.
    fn busiest_rank(&mut self, first: Measured, first_time: Duration) -> Measured {
        let gpus = self.setup.gpus;
        if gpus == 1 || !first.clues.has_process_group {
            return Measured { rehearsed_ranks: vec![0], ..first };
        }
        let mut waiting = [&first.clues.named_ranks[..], &[gpus - 1]].concat();
        // Another rank may wait for ever for something that only the first one makes.
        let time_limit = self.setup.timeout.min(3 * first_time + Duration::from_secs(60));
        let first_weights = weights(&first);
        let (mut tried, mut rehearsed, mut notes) = (vec![0], vec![0], Vec::new());
        let mut busiest = first;
        while let Some(rank) = waiting.pop() {
            if tried.contains(&rank) {
                continue;
            }
            tried.push(rank);
            let seen = self.again(Variant { rank, ..self.variant }, time_limit);
            let Some(other) =
                seen.and_then(|(tracked, seen)| with_its_ending(seen, &tracked, self.setup.steps.is_none()))
            else {
                notes.push(format!("rank {rank}, which cannot run without the others"));
                continue;
            };
            rehearsed.push(rank);
            if weights(&other).abs_diff(first_weights) > first_weights / 100 {
                waiting.extend((0..gpus).step_by(gpus.div_ceil(MOST_RANKS).into()));
            }
            let need = |measured: &Measured| (measured.verdict == Verdict::DoesNotFit, measured.card_bytes());
            if need(&other) > need(&busiest) {
                busiest = other;
            }
        }
        rehearsed.sort_unstable();
        busiest.not_reached.extend(notes);
        Measured { rehearsed_ranks: rehearsed, ..busiest }
    }

    /// A selection by computed values keeps everything. If the job then does not fit, the other end decides.
    fn weigh_selections(&mut self, mut most: Measured) -> Measured {
        // A search is after a batch that is safe at the high end.
        if most.verdict != Verdict::DoesNotFit || most.clues.selections.is_empty() || self.setup.wants_trace {
            return most;
        }
        let variant = Variant { rank: most.rank, selects_least: true, ..self.variant };
        let overhead = self.setup.budget.overhead();
        let places = most.clues.selections.clone();
        match self.again(variant, self.setup.timeout) {
            Some((_, least))
                if least.verdict == Verdict::DoesNotFit && least.card_bytes() >= most.card_bytes() => {}
            Some((_, mut least)) if least.verdict == Verdict::DoesNotFit => {
                least.notes = most.notes.iter().filter(|note| !note.contains(&places[0])).cloned().collect();
                least.notes.push(format!(
                    "These figures are for selections at {} that keep little. If they keep everything, it needs {}.",
                    places.join(", "),
                    Size(Some(most.card_bytes() + overhead))
                ));
                return Measured { rehearsed_ranks: most.rehearsed_ranks, ..least };
            }
            least => {
                let least = least.filter(|(tracked, _)| has_ended_well(tracked));
                let least_required_bytes = least.map(|(_, least)| least.card_bytes() + overhead);
                most.doubt = Some(Doubt::Selection { places, least_required_bytes });
            }
        }
        most
    }
}

fn weights(measured: &Measured) -> u64 {
    measured.live.iter().filter(|live| live.kind == "weights").map(|live| live.size_bytes).sum()
}
