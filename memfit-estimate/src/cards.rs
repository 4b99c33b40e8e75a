//! The smallest cards that a job fits.

use crate::budget::Budget;
use crate::choice::Precision;
use crate::estimator::Estimator;
use crate::gpu::Gpu;
use crate::report::Estimate;
use crate::script::Phase;
use crate::verdict::Verdict;

const CARDS_TO_SUGGEST: usize = 3;

impl Budget {
    /// The three smallest [recommended](Gpu::recommended) cards that `fits` accepts. It is asked about this
    /// budget on one card after another.
    pub fn smallest_gpus(&self, fits: impl FnMut(&Self) -> bool) -> Vec<Gpu> {
        self.on_recommended_gpus().filter(fits).map(|budget| budget.gpu).take(CARDS_TO_SUGGEST).collect()
    }

    /// This overhead and headroom on each recommended card, the smallest first.
    pub(crate) fn on_recommended_gpus(&self) -> impl Iterator<Item = Self> {
        Gpu::recommended().into_iter().map(|gpu| self.on(gpu))
    }
}

impl Estimate {
    /// What the job allocates whichever kernels a card has. A card with less room need not be simulated.
    pub(crate) fn least_bytes_on_any_card(&self) -> u64 {
        // The optimizer's step is the same on every card.
        if self.peak_phase == Phase::Optimizer {
            return self.peak_allocated_bytes;
        }
        // Another card's kernels can shrink these two parts, as when attention is quadratic on this one.
        self.peak_allocated_bytes - self.breakdown.activations_bytes - self.breakdown.temporaries_bytes
    }
}

impl Estimator<'_> {
    /// The smallest cards that the job of `known` fits, or for a lower bound those that it may fit. Each is
    /// simulated, because its generation decides the kernels. `None` if the need is bounded on neither side.
    pub fn smallest_gpus(&self, known: &Estimate, budget: &Budget) -> Option<Vec<Gpu>> {
        if !known.not_modelled.is_empty() && !known.lower_bound && !known.upper_bound {
            return None;
        }
        let uses_bf16 = matches!(known.job.precision, Precision::Bf16 | Precision::AmpBf16);
        let least_bytes = known.least_bytes_on_any_card();

        Some(budget.smallest_gpus(|other| {
            // A lower bound rules a card out only if it does not even run there.
            let room_bytes = if known.lower_bound { other.limit_bytes() } else { other.usable_bytes() };
            // A card that has to emulate bf16 is no recommendation.
            if room_bytes < Some(least_bytes) || uses_bf16 && other.gpu.predates_ampere() {
                return false;
            }
            if !known.lower_bound {
                return self.room(&known.job, other).is_some_and(|room| room.verdict == Verdict::Fits);
            }
            self.estimate(&known.job, other).is_ok_and(|there| {
                there.verdict == Verdict::Fits || there.lower_bound && there.verdict == Verdict::Unknown
            })
        }))
    }
}
