//! Simulates sets of changes to one job, and finds the fewest that make it fit.

use super::Advice;
use super::change::{Change, Shrinks};
use crate::budget::Budget;
use crate::choice::{Engine, Optimizer, Parallel, Precision, Trainer};
use crate::estimator::Estimator;
use crate::job::{Job, Setting};
use crate::report::Estimate;
use crate::resolve::resolve;
use crate::script::Phase;

/// A job on its card, on which changes are tried.
pub(super) struct Trials<'a> {
    pub(super) estimator: &'a Estimator<'a>,
    pub(super) known: &'a Estimate,
    pub(super) budget: &'a Budget,
}

impl Trials<'_> {
    /// Whether these change anything, and go with the job, its model and its card.
    pub(super) fn is_possible(&self, changes: &[Change]) -> bool {
        let (job, budget) = self.applied(changes);
        // The number of cards and their kind are not in a config.
        let is_in_config = |setting: &Setting| !matches!(setting, Setting::Gpus(_) | Setting::Gpu(_));
        let can_be_said = |trainer: Trainer| {
            let settings = Change::settings_of_all(changes, &self.known.job);
            settings.iter().filter(|it| is_in_config(it)).all(|it| trainer.can_set(it))
        };
        let pages_shards = |job: &Job| {
            job.parallel == Some(Parallel::Fsdp) && job.optimizer.is_some_and(Optimizer::is_paged)
        };
        job != self.known.job
            && (!pages_shards(&job) || pages_shards(&self.known.job))
            && job.trainer.is_none_or(can_be_said)
            && resolve(&job, self.estimator.model(), &budget.gpu).is_ok()
    }

    /// `None` unless the job leaves the headroom free after these changes.
    pub(super) fn attempt(&self, changes: &[Change]) -> Option<Advice> {
        let (job, budget) = self.applied(changes);
        if budget.for_job(&job).usable_bytes().is_some_and(|usable| usable < self.untouched_bytes(changes)) {
            return None;
        }
        let room = self.estimator.room(&job, &budget)?;
        // vLLM's CUDA graphs are in the overhead, and shrink with its settings.
        let counted =
            |peak: u64, overhead: u64| if job.engine == Some(Engine::Vllm) { peak + overhead } else { peak };
        let before = counted(self.known.peak_allocated_bytes, self.known.overhead_bytes);
        Some(Advice {
            changes: changes.to_vec(),
            job: room.job,
            gpu: budget.gpu,
            verdict: room.verdict,
            peak_allocated_bytes: room.peak_allocated_bytes,
            saving_bytes: before.saturating_sub(counted(room.peak_allocated_bytes, room.overhead_bytes)),
        })
    }

    /// `base`, with as few and as cheap `tweaks` as make the job fit.
    pub(super) fn with_tweaks(&self, base: &[Change], tweaks: &[Change]) -> Option<Advice> {
        if !base.is_empty()
            && let Some(advice) = self.attempt(base)
        {
            return Some(advice);
        }
        let possible = self.possible_together(base, tweaks);
        let attempt =
            |cheapest: &[Change], needed: &[Change]| self.attempt(&[base, cheapest, needed].concat());

        // Each round finds the dearest tweak that cannot be left out, and goes on among the cheaper ones.
        let mut open = possible.as_slice();
        let mut needed = Vec::new();
        loop {
            let count = fewest(open.len(), |count| attempt(&open[..count], &needed).is_some())?;
            let (dearest, cheaper) = open[..count].split_last()?;
            needed.insert(0, dearest.clone());
            open = cheaper;
            if let Some(advice) = attempt(&[], &needed) {
                return Some(advice);
            }
        }
    }

    /// The tweaks that go with `base` and with the ones before them.
    fn possible_together(&self, base: &[Change], tweaks: &[Change]) -> Vec<Change> {
        let mut all = base.to_vec();
        for tweak in tweaks {
            all.push(tweak.clone());
            if !self.is_possible(&all) {
                all.pop();
            }
        }
        all.split_off(base.len())
    }

    fn applied(&self, changes: &[Change]) -> (Job, Budget) {
        let settings = Change::settings_of_all(changes, &self.known.job).into_iter().collect();
        let job = self.known.job.clone().with(&settings);
        let mut budget = self.budget.clone();
        for change in changes {
            if let Change::Card(gpu) = change {
                budget = budget.on(gpu.clone());
            }
        }
        (job, budget)
    }

    /// What the job is sure to hold at once even after these changes. If that is too much, nothing is simulated.
    ///
    /// The weights, the gradients and the optimizer's state are all live in the optimizer's step.
    fn untouched_bytes(&self, changes: &[Change]) -> u64 {
        let Estimate { job, breakdown, peak_phase, trainable_params, .. } = self.known;
        // Sharding gathers layers and loading converts them, and those copies are counted among these parts.
        if !matches!(job.parallel, None | Some(Parallel::Ddp)) || *peak_phase == Phase::Load {
            return 0;
        }
        // Autocast's copies of the weights are counted among them too, and checkpointing can drop those.
        let autocasts =
            matches!(job.precision, Precision::AmpBf16 | Precision::AmpFp16) || job.autocast.is_some();
        let weights = if autocasts { 0 } else { breakdown.weights_bytes };
        // A tied weight has several gradients until they are summed. Only one of them is sure to stay.
        let one_for_each_weight = trainable_params.saturating_mul(job.precision.weight_bytes());
        let gradients = breakdown.gradients_bytes.min(one_for_each_weight);
        let on_all_cards = match changes.iter().map(Change::shrinks).max().unwrap_or(Shrinks::Nothing) {
            Shrinks::Nothing => weights + gradients + breakdown.optimizer_state_bytes,
            Shrinks::OptimizerState => weights + gradients,
            Shrinks::Gradients => weights,
            Shrinks::Weights => 0,
        };
        let cards = changes
            .iter()
            .find_map(|change| if let Change::Cards(count) = change { Some(*count) } else { None });
        on_all_cards / cards.unwrap_or(1)
    }
}

/// The lowest count from 1 to `most` that `is_enough`, by bisection.
fn fewest(most: usize, is_enough: impl Fn(usize) -> bool) -> Option<usize> {
    let mut too_few = 0;
    let mut enough = most + 1;
    while enough > too_few + 1 {
        // The cheapest tweaks save the least, so this rounds up.
        let count = (too_few + enough).div_ceil(2);
        if is_enough(count) {
            enough = count;
        } else {
            too_few = count;
        }
    }
    (enough <= most).then_some(enough)
}
