//! The verdict, and the grounds that each one needs.
//!
//! A simulation speaks only for what was simulated. So it gives an [`Outcome`], which is no verdict, and only
//! [`Bounds`] can make one of it: a yes needs a ceiling on the real job, and a no needs a floor.

use serde::{Deserialize, Serialize};

use crate::{Breakdown, Effect, Gap, Part};

/// Whether a job fits its [`Budget`](crate::Budget).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It runs, and leaves the headroom free.
    Fits,
    /// It runs, but can fail if some of the headroom is taken.
    Tight,
    /// The allocator runs out of memory.
    DoesNotFit,
    /// Something that is [not modelled](crate::Estimate::not_modelled) could overturn the answer.
    Unknown,
    /// There is no card of known size to judge by. It is serialized as `null`.
    #[serde(untagged)]
    NoCard,
}

impl Verdict {
    /// Whether the job is known to run, with the headroom or without.
    pub fn runs(self) -> bool {
        matches!(self, Self::Fits | Self::Tight)
    }
}

/// How the simulated job fared on a card.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Ran { left_headroom: bool },
    RanOut { limit: u64 },
}

/// How the real job can differ from the simulated one.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    ceiling: Ceiling,
    floor: Floor,
}

#[derive(Clone, Copy)]
enum Ceiling {
    /// It needs no more than was simulated.
    Simulated,
    Open,
}

#[derive(Clone, Copy)]
enum Floor {
    /// It needs no less than was simulated.
    Simulated,
    /// Its tensors take at least so many bytes.
    Bytes(u64),
}

impl Bounds {
    /// For a job with this `peak`. `one_bit_weights` is what this card's weights would take at one bit each.
    pub(crate) fn new(gaps: &[Gap], peak: &Breakdown, one_bit_weights: u64) -> Self {
        let may_need_more = gaps.iter().any(|gap| gap.effect != Effect::Less && !gap.has_room);
        let ceiling = if may_need_more { Ceiling::Open } else { Ceiling::Simulated };
        if gaps.iter().all(|gap| gap.overcounted.is_none()) {
            return Self { ceiling, floor: Floor::Simulated };
        }
        let is_sure = |part| gaps.iter().all(|gap| gap.overcounted != Some(part));
        let sure = |part, bytes: u64| if is_sure(part) { bytes } else { 0 };
        let pass = peak.activations_bytes + peak.logits_bytes + peak.temporaries_bytes + peak.inputs_bytes;
        let least = sure(Part::Weights, peak.weights_bytes).max(one_bit_weights.min(peak.weights_bytes))
            + sure(Part::TrainingState, peak.gradients_bytes + peak.optimizer_state_bytes)
            + sure(Part::Cache, peak.kv_cache_bytes)
            + sure(Part::Activations, pass);
        Self { ceiling, floor: Floor::Bytes(sure(Part::Everything, least)) }
    }

    /// What the tensors take at the least, if that is below the simulated figure.
    pub(crate) fn lower_floor(self) -> Option<u64> {
        match self.floor {
            Floor::Simulated => None,
            Floor::Bytes(bytes) => Some(bytes),
        }
    }

    /// The only place where a verdict is made.
    pub(crate) fn judge(self, outcome: Option<Outcome>) -> Verdict {
        match (outcome, self.ceiling, self.floor) {
            (None, _, _) => Verdict::NoCard,
            (Some(Outcome::Ran { left_headroom: true }), Ceiling::Simulated, _) => Verdict::Fits,
            (Some(Outcome::Ran { left_headroom: false }), Ceiling::Simulated, _) => Verdict::Tight,
            (Some(Outcome::RanOut { .. }), _, Floor::Simulated) => Verdict::DoesNotFit,
            (Some(Outcome::RanOut { limit }), _, Floor::Bytes(least)) if least > limit => Verdict::DoesNotFit,
            (Some(_), _, _) => Verdict::Unknown,
        }
    }
}
