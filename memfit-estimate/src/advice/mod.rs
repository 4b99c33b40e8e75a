//! The smallest changes that make a job fit. Each piece of advice has been simulated.

mod change;

pub use change::Change;
use change::accumulates;

use crate::estimate::if_it_has_room;
use crate::job::ALL_LINEAR;
use crate::{
    Attention, Budget, CacheDtype, Engine, Error, Estimate, Gpu, Job, Mode, Model, Optimizer, Parallel,
    Precision, Verdict,
};

const LORA_RANK: u64 = 16;
const MOST_CARDS: u64 = 512;
const SHORTEST_SEQ: u64 = 128;
const SMALLEST_SIDE: u64 = 64;
/// For a job that fits already, a smaller saving than one part in this many is not worth a line.
const LEAST_SAVING: u64 = 100;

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
    /// How much lower that is than before.
    pub saving_bytes: u64,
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
    let has_room = match known.verdict {
        Verdict::Tight | Verdict::DoesNotFit => false,
        Verdict::Fits | Verdict::NoCard => true,
        Verdict::Unknown => if_it_has_room(model, &known.job, budget).is_some(),
    };
    let adviser = Adviser { model, known, budget, has_room };
    let job = &known.job.resolve(model)?;
    let helpers = adviser.helpers(job);
    let trains = job.mode == Mode::Train;
    let lora = Vec::from_iter((trains && job.lora_rank.is_none()).then_some(Change::Lora(LORA_RANK)));
    let packed = [lora.clone(), vec![Change::Quantize]].concat();
    let reshapings = [lora.clone(), packed].into_iter().filter(|changes| adviser.is_possible(changes));

    let mut all: Vec<Advice> =
        helpers.iter().filter_map(|change| adviser.attempt(vec![change.clone()])).collect();
    if has_room {
        let mut reshaped: Vec<Advice> = reshapings.filter_map(|changes| adviser.attempt(changes)).collect();
        // Some layers cannot be packed, and QLoRA then adds only a cost to LoRA.
        reshaped.dedup_by(|packed, lora| packed.saving_bytes <= lora.saving_bytes);
        all.extend(reshaped);
        all.retain(|advice| advice.saving_bytes >= known.peak_allocated_bytes / LEAST_SAVING);
        return Ok(all);
    }
    let is_easy = !all.is_empty();
    if !is_easy {
        all.extend(adviser.with_help(Vec::new(), &helpers));
    }
    let trains_all = !all.is_empty();
    // QLoRA is only worth its cost where LoRA is not enough.
    all.extend(
        reshapings
            .into_iter()
            .find_map(|changes| adviser.with_help(changes, if is_easy { &[] } else { &helpers })),
    );
    // Offloading is the last way to train every weight on these cards.
    if !trains_all && job.lora_rank.is_none() && adviser.is_possible(&[Change::Offload]) {
        all.extend(adviser.with_help(vec![Change::Offload], &helpers));
    }
    all.extend(adviser.smaller_input(job, if all.is_empty() { &helpers } else { &[] }));
    // If nothing fits on these cards, adapters may still need far fewer than training every weight does.
    let adapted =
        (all.is_empty() && !lora.is_empty()).then(|| adviser.more_cards(job, &lora, &helpers)).flatten();
    let whole = adviser.more_cards(job, &[], if is_easy { &[] } else { &helpers });
    all.extend(adapted.filter(|it| whole.as_ref().is_none_or(|whole| it.job.gpus < whole.job.gpus)));
    all.extend(whole);
    all.extend(adviser.larger_card());
    Ok(all.into_iter().map(|advice| adviser.with_largest_batch(advice, &largest_batch)).collect())
}

struct Adviser<'a> {
    model: &'a Model,
    known: &'a Estimate,
    budget: &'a Budget,
    /// Whether the simulated job fits as it is.
    has_room: bool,
}

impl Adviser<'_> {
    /// The changes that leave the job what it is, the cheapest first.
    fn helpers(&self, job: &Job) -> Vec<Change> {
        let has_bf16 = !self.budget.gpu.predates_ampere();
        let (mixed, half) = if has_bf16 {
            (Precision::AmpBf16, Precision::Bf16)
        } else {
            (Precision::AmpFp16, Precision::Fp16)
        };
        let trains = job.mode == Mode::Train;
        let is_adam = matches!(job.optimizer, Some(Optimizer::AdamW | Optimizer::AdamWFused));
        let smaller = if self.has_room { job.batch.div_ceil(2) } else { 1 };
        let candidates = [
            (Change::Optimizer(Optimizer::AdamWFused), job.optimizer == Some(Optimizer::AdamW)),
            (Change::Batch(smaller), true),
            (Change::Precision(mixed), trains && job.precision == Precision::Fp32),
            (Change::Cache(CacheDtype::Fp8), job.engine == Some(Engine::Vllm) && has_bf16),
            (
                Change::Cache(CacheDtype::Q8_0),
                job.engine == Some(Engine::LlamaCpp) && job.cache_dtype != Some(CacheDtype::Q4_0),
            ),
            (Change::Checkpointing, true),
            (Change::Sharding(Parallel::Fsdp), job.parallel == Some(Parallel::Ddp)),
            (
                Change::Sharding(Parallel::Zero3),
                matches!(job.parallel, Some(Parallel::Zero1 | Parallel::Zero2)),
            ),
            (
                Change::FewerAdapters,
                trains && self.model.description().has_experts && job.lora_targets == [ALL_LINEAR],
            ),
            (Change::ChunkedLoss, true),
            (Change::FlashAttention, job.padded || job.attention == Some(Attention::Eager)),
            (Change::Optimizer(Optimizer::AdamW8bit), is_adam),
            // Training all weights in fp16 does not converge.
            (
                Change::Precision(half),
                !matches!(job.precision, Precision::Bf16 | Precision::Fp16)
                    && (has_bf16 || !trains || job.lora_rank.is_some()),
            ),
        ];
        // Of all these, sleap-nn has a setting for the batch alone.
        let is_settable =
            |change: &Change| !job.head_or_default().is_sleap() || matches!(change, Change::Batch(_));
        let is_possible =
            |change: &Change| is_settable(change) && self.is_possible(std::slice::from_ref(change));
        candidates
            .into_iter()
            .filter_map(|(change, applies)| applies.then_some(change))
            .filter(is_possible)
            .collect()
    }

    fn applied(&self, changes: &[Change]) -> (Job, Budget) {
        let (mut job, mut budget) = (self.known.job.clone(), self.budget.clone());
        changes.iter().for_each(|change| change.apply(&mut job, &mut budget.gpu));
        (job, budget)
    }

    /// Whether these change anything, and go with the job, its model and its card.
    fn is_possible(&self, changes: &[Change]) -> bool {
        let (job, budget) = self.applied(changes);
        job != self.known.job && job.resolve(self.model).is_ok_and(|job| job.check_card(&budget.gpu).is_ok())
    }

    fn attempt(&self, changes: Vec<Change>) -> Option<Advice> {
        let (job, budget) = self.applied(&changes);
        let (job, peak, verdict) = if_it_has_room(self.model, &job, &budget)?;
        let saving_bytes = self.known.peak_allocated_bytes.saturating_sub(peak);
        Some(Advice { changes, job, gpu: budget.gpu, verdict, peak_allocated_bytes: peak, saving_bytes })
    }

    /// `base` with as few and as cheap `helpers` as make it fit.
    fn with_help(&self, base: Vec<Change>, helpers: &[Change]) -> Option<Advice> {
        if let Some(advice) = (!base.is_empty()).then(|| self.attempt(base.clone())).flatten() {
            return Some(advice);
        }
        let mut all = base.clone();
        for helper in helpers {
            all.push(helper.clone());
            if !self.is_possible(&all) {
                all.pop();
            }
        }
        let mut best = (all.len() > base.len()).then(|| self.attempt(all)).flatten()?;
        for place in (base.len()..best.changes.len()).rev() {
            let mut fewer = best.changes.clone();
            fewer.remove(place);
            best = if fewer.len() > base.len() { self.attempt(fewer).unwrap_or(best) } else { best };
        }
        Some(best)
    }

    /// A batch of 1 shows whether any would do. This finds the largest that does, or with accumulation the fewest
    /// passes that the job can be cut into.
    fn with_largest_batch(&self, advice: Advice, largest_batch: impl Fn(&Job) -> u64) -> Advice {
        let Some(place) = advice.changes.iter().position(|change| matches!(change, Change::Batch(_))) else {
            return advice;
        };
        let at = |batch| {
            let mut changes = advice.changes.clone();
            changes[place] = Change::Batch(batch);
            self.attempt(changes)
        };
        let whole = self.known.job.batch;
        if whole <= 2 {
            return advice;
        }
        let largest = largest_batch(&advice.job).clamp(1, whole - 1);
        if !accumulates(&advice.job) {
            return at(largest).unwrap_or(advice);
        }
        // A few more passes are worth it if they keep the step's batch exactly.
        let fewest = whole.div_ceil(largest);
        let even = (fewest..=whole.min(fewest * 3 / 2)).find(|&passes| whole.is_multiple_of(passes));
        let batches = even.into_iter().chain([fewest]).map(|passes| whole.div_ceil(passes));
        batches.chain([largest]).find_map(at).unwrap_or(advice)
    }

    /// Goes down by a quarter, a half, and so on, if the smallest would do at all.
    fn smaller_input(&self, job: &Job, helpers: &[Change]) -> Option<Advice> {
        let shrunk = |parts: u64| match (job.seq, job.image) {
            (Some(seq), _) => Some(seq * parts / 64).filter(|&seq| seq >= SHORTEST_SEQ).map(Change::Seq),
            (_, size) => Some(size?.map(|side| side * parts / 64 / 32 * 32))
                .filter(|size| size.iter().all(|&side| side >= SMALLEST_SIDE))
                .map(Change::Image),
        };
        let steps: Vec<Change> = [48, 32, 24, 16, 8, 4].into_iter().filter_map(shrunk).collect();
        let fits_at = |change: &Change| self.with_help(vec![change.clone()], helpers);
        let smallest = fits_at(steps.last()?)?;
        steps[..steps.len() - 1].iter().find_map(fits_at).or(Some(smallest))
    }

    /// With `adapters`, the weights are frozen.
    fn more_cards(&self, job: &Job, adapters: &[Change], helpers: &[Change]) -> Option<Advice> {
        // Sharding shrinks these alone, so their size says where to start.
        let parts = self.known.breakdown;
        let trained =
            if adapters.is_empty() { parts.gradients_bytes + parts.optimizer_state_bytes } else { 0 };
        let sharded = (parts.weights_bytes + trained + parts.kv_cache_bytes).saturating_mul(job.gpus);
        let fewest =
            (sharded / self.budget.usable_bytes()?.max(1)).max(job.gpus + 1).checked_next_power_of_two()?;
        let counts = [1, 2, 4]
            .map(|times| fewest.saturating_mul(times))
            .into_iter()
            .filter(|&count| count <= MOST_CARDS);
        let possible = counts
            .map(|count| [adapters, &[Change::Cards(count)]].concat())
            .filter(|changes| self.is_possible(changes));
        possible.into_iter().find_map(|changes| self.with_help(changes, helpers))
    }

    fn larger_card(&self) -> Option<Advice> {
        let is_candidate = |gpu: &Gpu| {
            gpu.capacity_bytes > self.budget.gpu.capacity_bytes.max(Some(self.known.peak_allocated_bytes))
                && gpu.compute_capability >= self.budget.gpu.compute_capability.min(Some((8, 0)))
        };
        Gpu::recommended()
            .into_iter()
            .filter(is_candidate)
            .find_map(|gpu| self.attempt(vec![Change::Card(gpu)]))
    }
}
