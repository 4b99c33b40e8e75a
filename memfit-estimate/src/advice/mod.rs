//! The smallest changes that make a job fit. Each piece of advice has been simulated.

mod candidates;
mod change;
mod trials;

use std::panic::resume_unwind;
use std::{slice, thread};

pub use self::change::Change;
use self::change::accumulates;
use self::trials::Trials;
use crate::budget::Budget;
use crate::choice::{Engine, Mode};
use crate::error::Error;
use crate::estimator::Estimator;
use crate::gpu::Gpu;
use crate::job::{Job, Setting};
use crate::model::Model;
use crate::report::Estimate;
use crate::resolve::resolve;
use crate::serve::llama_cpp;
use crate::verdict::Verdict;

const LORA_RANK: u64 = 16;
const MOST_CARDS: u64 = 512;
/// For a job that fits already, a smaller saving than this is not worth a line.
const LEAST_SAVING_PERCENT: u64 = 1;

/// Changes with which the simulated job fits, headroom included. None of them can be left out.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Advice {
    /// What to change.
    pub changes: Vec<Change>,
    /// The job after that.
    pub job: Job,
    /// Its card.
    pub gpu: Gpu,
    /// Its verdict, which is [`Verdict::Unknown`] if the figures are only a lower bound.
    pub verdict: Verdict,
    /// Its allocated peak.
    pub peak_allocated_bytes: u64,
    /// How much lower that is than before, with what vLLM saves outside PyTorch.
    pub saving_bytes: u64,
}

impl Advice {
    /// What a user sets to follow it, if their job is `before`.
    pub fn settings(&self, before: &Job) -> Vec<Setting> {
        Change::settings_of_all(&self.changes, before)
    }
}

/// Ways to make the job of `known` fit, the cheapest first. If it fits already, each single change that saves memory.
///
/// `largest_batch` gives the largest safe batch of a job on this budget, so that advice agrees with the caller's
/// own answer. Apart from that, this costs some twenty estimates.
///
/// # Errors
/// If `known` is not an estimate of this model.
pub fn advise(
    model: &Model,
    known: &Estimate,
    budget: &Budget,
    largest_batch: impl Fn(&Job) -> u64,
) -> Result<Vec<Advice>, Error> {
    resolve(&known.job, model, &budget.gpu)?;
    Ok(Estimator::new(model).advise(known, budget, largest_batch))
}

impl Estimator<'_> {
    /// As [`advise`], for one of this estimator's own estimates.
    pub fn advise(
        &self,
        known: &Estimate,
        budget: &Budget,
        largest_batch: impl Fn(&Job) -> u64,
    ) -> Vec<Advice> {
        let has_room = match known.verdict {
            Verdict::Fits | Verdict::NoCard => known.holds_batch(),
            Verdict::Tight | Verdict::DoesNotFit => false,
            Verdict::Unknown => self.room(&known.job, budget).is_some(),
        };
        let trials = Trials { estimator: self, known, budget };
        // A batch of 1 shows whether any smaller batch would do. The largest one is found afterwards.
        let smaller_batch = if has_room { known.job.batch.div_ceil(2) } else { 1 };
        let mut tweaks = candidates::tweaks(self.model(), known, smaller_batch);
        tweaks.retain(|tweak| trials.is_possible(slice::from_ref(tweak)));

        if has_room {
            return trials.savings(&tweaks);
        }
        let ways = trials.ways_to_fit(&tweaks);
        ways.into_iter().map(|advice| trials.with_largest_batch(advice, &largest_batch)).collect()
    }
}

impl Trials<'_> {
    /// For a job that fits: each single change that saves memory.
    fn savings(&self, tweaks: &[Change]) -> Vec<Advice> {
        let mut frozen: Vec<Advice> =
            self.ways_to_freeze().iter().filter_map(|changes| self.attempt(changes)).collect();
        // Some layers cannot be quantized, and QLoRA then only adds a cost to LoRA.
        frozen.dedup_by(|qlora, lora| qlora.saving_bytes <= lora.saving_bytes);

        let mut all = self.each_alone(tweaks);
        all.extend(frozen);
        all.retain(|advice| {
            advice.saving_bytes >= self.known.peak_allocated_bytes / 100 * LEAST_SAVING_PERCENT
        });
        all
    }

    /// For a job that does not fit: tweaks, then adapters, offloading, smaller inputs, more cards and a larger card.
    fn ways_to_fit(&self, tweaks: &[Change]) -> Vec<Advice> {
        let mut all = self.each_alone(tweaks);
        let one_tweak_is_enough = !all.is_empty();
        if !one_tweak_is_enough {
            all.extend(self.with_tweaks(&[], tweaks));
        }
        let tweaks_are_enough = !all.is_empty();
        // Where one tweak is enough, a larger change is offered only if it needs no tweak at all.
        let extras = if one_tweak_is_enough { &[] } else { tweaks };

        // QLoRA is only worth its cost where LoRA is not enough.
        all.extend(self.ways_to_freeze().iter().find_map(|changes| self.with_tweaks(changes, extras)));

        all.extend(candidates::split(self.known).and_then(|split| self.attempt(&[split])));

        // Offloading is the last way to train every weight on these cards.
        let can_offload = self.known.job.lora_rank.is_none() && !self.estimator.model().is_recorded();
        if !tweaks_are_enough && can_offload && self.is_possible(&[Change::Offload]) {
            all.extend(self.with_tweaks(&[Change::Offload], tweaks));
        }

        // Each try at a smaller input or at more cards is another recording, and these cost their user the most.
        if self.estimator.model().is_recorded() && !all.is_empty() {
            all.extend(self.larger_card());
            return all;
        }
        all.extend(self.smaller_input(if all.is_empty() { tweaks } else { &[] }));

        let sharded = self.more_cards(None, extras);
        // If nothing fits on these cards, adapters may still need far fewer than training every weight does.
        if all.is_empty()
            && let Some(lora) = self.lora()
            && let Some(adapted) = self.more_cards(Some(lora), tweaks)
            && sharded.as_ref().is_none_or(|sharded| adapted.job.gpus < sharded.job.gpus)
        {
            all.push(adapted);
        }
        all.extend(sharded);
        all.extend(self.larger_card());
        all
    }

    fn each_alone(&self, changes: &[Change]) -> Vec<Advice> {
        let attempt = |change| self.attempt(slice::from_ref(change));
        if !self.estimator.model().is_recorded() {
            return changes.iter().filter_map(attempt).collect();
        }
        // Each waits seconds for its recording.
        thread::scope(|scope| {
            let all: Vec<_> = changes.iter().map(|change| scope.spawn(move || attempt(change))).collect();
            all.into_iter()
                .filter_map(|one| one.join().unwrap_or_else(|panic| resume_unwind(panic)))
                .collect()
        })
    }

    /// Adapters, for a job that trains every weight.
    fn lora(&self) -> Option<Change> {
        let job = &self.known.job;
        (job.mode == Mode::Train && job.lora_rank.is_none()).then_some(Change::Lora(LORA_RANK))
    }

    /// LoRA and then QLoRA. For weights that are frozen already, only quantizing them is left.
    fn ways_to_freeze(&self) -> Vec<Vec<Change>> {
        let is_quantized = self.estimator.model().is_quantized();
        // A checkpoint is not quantized twice, but a GGUF can be made of it.
        let can_quantize = !is_quantized || self.known.job.engine == Some(Engine::LlamaCpp);
        let quantizations = candidates::quantizations(&self.known.job).into_iter().filter(|_| can_quantize);
        let quantized =
            quantizations.map(|it| self.lora().into_iter().chain([Change::Quantize(it)]).collect());
        let ways = self.lora().map(|lora| vec![lora]).into_iter().chain(quantized);
        ways.filter(|changes: &Vec<Change>| self.is_possible(changes)).collect()
    }

    /// The largest input that fits. The smallest is tried first, since it shows whether any does.
    fn smaller_input(&self, tweaks: &[Change]) -> Option<Advice> {
        let mut inputs = candidates::smaller_inputs(&self.known.job);
        inputs.retain(|input| self.is_possible(slice::from_ref(input)));
        let (smallest, larger) = inputs.split_last()?;
        let fit = |input: &Change| self.with_tweaks(slice::from_ref(input), tweaks);
        let fallback = fit(smallest)?;
        larger.iter().find_map(fit).or(Some(fallback))
    }

    /// The fewest cards, as a power of two, over which the sharded job fits.
    fn more_cards(&self, lora: Option<Change>, tweaks: &[Change]) -> Option<Advice> {
        let Estimate { job, breakdown, .. } = self.known;
        // A server's cards are in one machine, and such a machine has only one.
        if job.mode == Mode::Serve && self.budget.gpu.unified_memory {
            return None;
        }
        // Sharding shrinks these alone, so their size says where to start.
        let mut shard_bytes = breakdown.weights_bytes + breakdown.kv_cache_bytes;
        if lora.is_none() {
            shard_bytes += breakdown.gradients_bytes + breakdown.optimizer_state_bytes;
        }
        let cards_filled = shard_bytes.saturating_mul(job.gpus) / self.budget.usable_bytes()?.max(1);
        let fewest = cards_filled.max(job.gpus + 1).checked_next_power_of_two()?;

        let counts = match job.engine {
            // Layers can be dealt out to any number of cards.
            Some(Engine::LlamaCpp) => Vec::from_iter(job.gpus + 1..=llama_cpp::MOST_CARDS),
            _ => [1, 2, 4].map(|times| fewest.saturating_mul(times)).to_vec(),
        };
        counts.into_iter().filter(|&count| count <= MOST_CARDS).find_map(|count| {
            let changes: Vec<Change> = lora.iter().cloned().chain([Change::Cards(count)]).collect();
            if self.is_possible(&changes) { self.with_tweaks(&changes, tweaks) } else { None }
        })
    }

    fn larger_card(&self) -> Option<Advice> {
        let own = &self.budget.gpu;
        let too_small = own.capacity_bytes.max(Some(self.known.peak_allocated_bytes));
        let least_bytes = self.known.least_bytes_on_any_card();
        let others = self.budget.on_recommended_gpus();
        others
            .filter(|other| other.usable_bytes() >= Some(least_bytes))
            .map(|other| other.gpu)
            .filter(|gpu| gpu.capacity_bytes > too_small && gpu.can_replace(own))
            .find_map(|gpu| self.attempt(&[Change::Card(gpu)]))
    }

    /// Raises the advice's batch from 1 to the largest that fits, or with accumulation to the one that takes the
    /// fewest passes.
    fn with_largest_batch(&self, advice: Advice, largest_batch: impl Fn(&Job) -> u64) -> Advice {
        let Some(place) = advice.changes.iter().position(|change| matches!(change, Change::Batch(_))) else {
            return advice;
        };
        let whole = self.known.job.batch;
        if whole <= 2 {
            return advice;
        }
        let largest = largest_batch(&advice.job).clamp(1, whole - 1);

        let mut batches = Vec::new();
        if advice.job.trainer.is_some() {
            // A config's effective batch is kept exactly.
            let effective = advice.job.batch.saturating_mul(advice.job.accumulate);
            batches.extend((1..=largest).rev().filter(|&batch| effective.is_multiple_of(batch)).take(2));
        } else if accumulates(&advice.job) {
            let fewest_passes = whole.div_ceil(largest);
            // Up to half as many passes again are worth it, if they keep the step's batch exactly.
            let mut more_passes = fewest_passes..=whole.min(fewest_passes * 3 / 2);
            batches.extend(
                more_passes.find(|&passes| whole.is_multiple_of(passes)).map(|passes| whole / passes),
            );
            batches.extend([whole.div_ceil(fewest_passes), largest]);
        } else {
            batches.push(largest);
        }

        let attempt = |batch| {
            let mut changes = advice.changes.clone();
            changes[place] = Change::Batch(batch);
            self.attempt(&changes)
        };
        batches.into_iter().find_map(attempt).unwrap_or(advice)
    }
}
