//! What could overturn a rehearsal's verdict.

use serde::Serialize;

use super::measured::{EndedBy, Measured, Sample};
use crate::process::extent::FIRST_STEPS;

/// The longest of a few thousand samples says little about the longest of millions.
const LEAST_MARGIN: f64 = 2.0;
/// Few runs have more steps than this.
const LONGEST_RUN: u64 = 1_000_000;

#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Doubt {
    /// The script made an optimizer, and ended before its first step.
    NoStep,
    /// One of its optimizers never stepped.
    IdleOptimizer,
    /// It broke off later in its run.
    Failed { error: Option<String> },
    /// Time ran out before its steps repeated.
    TimedOut,
    /// It does not fit if these selections keep everything, and may if they keep little.
    Selection { places: Vec<String>, least_required_bytes: Option<u64> },
    /// A computed value became a size.
    Size { places: Vec<String> },
    /// An input that was not looked at could well be too long.
    ThinMargin(Sample),
    /// A loop with no known end keeps more in each round.
    EndlessGrowth { line: String, round_bytes: u64, rounds_until_full: u64 },
}

impl Doubt {
    /// Why a job that seems to fit may not.
    pub(super) fn of_a_fit(measured: &Measured) -> Option<Self> {
        let clues = &measured.clues;
        let is_thin = |it: &&Sample| it.margin.is_some_and(|margin| margin < LEAST_MARGIN);
        let endless = measured.growth.iter().filter(|it| it.skipped_rounds.is_none()).find_map(|growth| {
            let rounds_until_full = growth.rounds_until_full.filter(|&rounds| rounds < LONGEST_RUN)?;
            let line = growth.origin.own_line().to_owned();
            Some(Self::EndlessGrowth { line, round_bytes: growth.round_bytes, rounds_until_full })
        });
        let is_early = measured.ended_by == EndedBy::Timeout && measured.steps < FIRST_STEPS;
        let doubts = [
            is_early.then_some(Self::TimedOut),
            (!clues.sizes.is_empty()).then(|| Self::Size { places: clues.sizes.clone() }),
            clues.has_idle_optimizer.then_some(Self::IdleOptimizer),
            endless,
            measured.samples.iter().find(is_thin).cloned().map(Self::ThinMargin),
        ];
        doubts.into_iter().flatten().next()
    }
}
