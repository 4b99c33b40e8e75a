//! vLLM's sum at its start (`v1/worker/gpu_worker.py`). Its pool is what its share of the card has left after the
//! weights, a profiled pass and what lives outside PyTorch. It starts if one sequence fits in that pool.

mod outside;
mod pages;
mod profile;
mod release;
mod settings;
mod weights;

use self::pages::Pages;
use self::profile::{Pass, Profile};
pub(crate) use self::release::Release;
use self::release::Sizing;
pub(crate) use self::settings::{fewest_tokens_per_pass, has_fp8_cache, precision, reads_fp8_cache};
use self::weights::Loaded;
use super::{CacheLayers, Serving, Tally, Vllm};
use crate::arithmetic::{product, sum};
use crate::budget::Budget;
use crate::error::Error;
use crate::gap::Gap;
use crate::model::Model;
use crate::nn::Footprint;
use crate::note::Note;
use crate::plan::{Plan, Server};
use crate::script::Breakdown;

const GIB: u64 = 1 << 30;
const FLASHINFER_WORKSPACE: u64 = 394 << 20;
/// A server that runs fewer sequences than this is of little use.
const FEWEST_SEQUENCES: u64 = 8;

pub(crate) fn tally(model: &Model, plan: &Plan, server: &Server, budget: &Budget) -> Result<Tally, Error> {
    let loaded = weights::load(model, plan, server.text_only)?;
    let start_with = |sequences| Start::new(model, plan, server, budget, &loaded, sequences);
    let [_, usual] = settings::limits_for(&budget.gpu);
    let usual = usual.max(plan.batch).min(server.tokens_per_pass.unwrap_or(u64::MAX));
    let mut start = start_with(server.max_num_seqs.unwrap_or(usual));
    // A recurrent model's pool often has fewer blocks than vLLM's default has sequences.
    while server.max_num_seqs.is_none() && start.lacks_blocks() && start.sequences > FEWEST_SEQUENCES {
        start = start_with((start.sequences / 2).max(FEWEST_SEQUENCES));
    }
    Ok(start.tally())
}

/// One start of the server.
struct Start<'a> {
    model: &'a Model,
    plan: &'a Plan,
    server: &'a Server,
    budget: &'a Budget,
    loaded: &'a Loaded,
    release: Release,
    sequences: u64,
    tokens: u64,
    has_fp8_cache: bool,
    profile: Profile,
    /// `None` if the architecture is unknown.
    pages: Option<Pages>,
}

impl<'a> Start<'a> {
    fn new(
        model: &'a Model,
        plan: &'a Plan,
        server: &'a Server,
        budget: &'a Budget,
        loaded: &'a Loaded,
        sequences: u64,
    ) -> Self {
        let gpu = &budget.gpu;
        let release = Release::of(server.version);
        let tokens = settings::tokens_per_pass(model, plan, server, gpu, sequences);
        let has_fp8_cache = has_fp8_cache(server.cache_dtype, model);
        let value_bytes = if has_fp8_cache { 1 } else { plan.precision.weight_bytes() };
        let has_tower = loaded.has_tower;
        let footprint = model.footprint();
        let pass = footprint.map(|footprint| Pass {
            model,
            footprint,
            plan,
            gpu,
            release,
            tokens,
            sequences,
            has_tower,
        });
        let profile = pass.map(|pass| pass.profile()).unwrap_or_default();
        let pages = footprint.map(|footprint| Pages::new(footprint, plan, release, value_bytes, tokens));
        Self {
            model,
            plan,
            server,
            budget,
            loaded,
            release,
            sequences,
            tokens,
            has_fp8_cache,
            profile,
            pages,
        }
    }

    fn profiled_bytes(&self) -> u64 {
        sum([self.profile.kept_bytes, self.profile.transient_bytes])
    }

    fn non_torch_bytes(&self) -> u64 {
        outside::non_torch_bytes(&self.budget.gpu, self.plan.gpus)
    }

    /// With the workspace of attention, which the profiled pass skips.
    fn graphs_bytes(&self) -> u64 {
        let has_experts = self.model.has_experts();
        let graphs =
            outside::graphs_bytes(self.model.depth() as u64, has_experts, self.sequences, self.tokens);
        // FlashAttention reads an fp8 cache only on Hopper, and is not the first choice on the B200.
        let uses_flashinfer = match self.budget.gpu.compute_capability {
            Some((9, _)) | None => false,
            Some((major, _)) => major == 10 || self.has_fp8_cache,
        };
        sum([graphs, if uses_flashinfer { FLASHINFER_WORKSPACE } else { 0 }])
    }

    /// The graphs that count against its share of the card, and those that must fit beside it.
    fn graphs_inside_and_beside(&self) -> [u64; 2] {
        let graphs = self.graphs_bytes();
        if self.release.sizing() == Sizing::GraphsOnTop { [0, graphs] } else { [graphs, 0] }
    }

    /// What it takes off its share before the pool gets the rest.
    fn bytes_before_pool(&self) -> u64 {
        let [graphs, _] = self.graphs_inside_and_beside();
        sum([self.loaded.on_each_card, self.profiled_bytes(), self.non_torch_bytes(), graphs])
    }

    /// What must be free beside its share.
    fn bytes_beside_share(&self) -> u64 {
        let [_, graphs] = self.graphs_inside_and_beside();
        sum([self.budget.overhead(), graphs, self.margin_bytes()])
    }

    /// What an extensible cache keeps free. ROCm has twice the floor.
    fn margin_bytes(&self) -> u64 {
        let floor = if self.budget.gpu.compute_capability.is_some() { GIB } else { 2 * GIB };
        let is_extensible = self.release.sizing() == Sizing::Extensible;
        if is_extensible { floor.max(self.profile.transient_bytes / 4 * 3) } else { 0 }
    }

    /// How much more than that may be needed there.
    fn doubt_beside_share(&self) -> u64 {
        match (self.release.sizing(), self.model.quantization_method()) {
            (Sizing::Extensible, _) => 0,
            (_, Some("mxfp4")) => outside::DOUBT + outside::GAPS_AFTER_MXFP4,
            _ => outside::DOUBT,
        }
    }

    /// The whole card, with what other processes hold of it.
    fn total_bytes(&self) -> Option<u64> {
        let gpu = &self.budget.gpu;
        Some(sum([gpu.capacity_bytes?, gpu.taken_bytes]))
    }

    fn highest_utilization(&self) -> Option<f64> {
        let capacity = self.budget.gpu.capacity_bytes?;
        if self.release.sizing() == Sizing::Extensible {
            return Some(1.0);
        }
        let share = capacity.saturating_sub(sum([self.bytes_beside_share(), self.doubt_beside_share()]));
        let percent = product(&[share, 100]) / self.total_bytes()?.max(1);
        Some(percent.max(1) as f64 / 100.0)
    }

    fn utilization(&self) -> f64 {
        let usual = self.release.utilization();
        self.server.gpu_memory_utilization.unwrap_or(usual.min(self.highest_utilization().unwrap_or(usual)))
    }

    /// What it takes of the card for the weights, its passes and the pool.
    fn share_bytes(&self) -> Option<u64> {
        let requested = (self.total_bytes()? as f64 * self.utilization()) as u64;
        let free = self.budget.gpu.capacity_bytes?.saturating_sub(self.bytes_beside_share());
        Some(if self.release.sizing() == Sizing::Extensible { requested.min(free) } else { requested })
    }

    fn pool_bytes(&self) -> Option<u64> {
        Some(self.share_bytes()?.saturating_sub(self.bytes_before_pool()))
    }

    fn sequence_bytes(&self) -> u64 {
        self.pages.as_ref().map_or(0, Pages::bytes)
    }

    /// The pool that a recurrent model must have, to run so many sequences at all.
    fn blocks_bytes(&self, sequences: u64) -> u64 {
        let has_states = self.model.footprint().is_some_and(Footprint::has_states);
        let pages =
            self.pages.as_ref().filter(|_| has_states && self.release.wants_block_for_each_sequence());
        pages.map_or(0, |pages| product(&[pages.block_bytes, sequences]))
    }

    /// The smallest pool that it starts with, if the sequences may be lowered where they were not given.
    fn least_pool_bytes(&self) -> u64 {
        let sequences = self.server.max_num_seqs.unwrap_or(self.sequences.min(FEWEST_SEQUENCES));
        self.sequence_bytes().max(self.blocks_bytes(sequences))
    }

    fn lacks_blocks(&self) -> bool {
        let wanted = self.blocks_bytes(self.sequences);
        wanted > 0 && self.pool_bytes().is_some_and(|pool| pool < sum([wanted, outside::DOUBT]))
    }

    /// What it neither uses nor leaves to the pool. If its share leaves too little beside it, this is all that the
    /// pool would have had to spare, so that the need is above the card by what is missing.
    fn withheld_bytes(&self) -> u64 {
        let needed_share = sum([self.bytes_before_pool(), self.least_pool_bytes()]);
        let beside = self.bytes_beside_share();
        let unused = match (self.budget.gpu.capacity_bytes, self.share_bytes()) {
            (Some(capacity), Some(share)) => match capacity.checked_sub(sum([share, beside])) {
                Some(unused) => unused,
                None => share.saturating_sub(needed_share),
            },
            // The smallest card whose share is enough.
            _ => ((needed_share as f64 / self.utilization()) as u64)
                .saturating_sub(sum([needed_share, beside])),
        };
        sum([unused, self.margin_bytes()])
    }

    /// A start that succeeds only just rests on the figures that are assumed.
    fn close_call(&self) -> Option<Gap> {
        let spare = self.pool_bytes()?.checked_sub(self.least_pool_bytes())?;
        let taken = sum([self.share_bytes()?, self.bytes_beside_share()]);
        let spare_beside = self.budget.gpu.capacity_bytes?.checked_sub(taken)?;
        (spare < outside::DOUBT || spare_beside < self.doubt_beside_share()).then(|| {
            Gap::more("the exact size of what vLLM keeps outside PyTorch, which may take the little that is to spare")
        })
    }

    fn tally(&self) -> Tally {
        let Self { model, plan, server, budget, loaded, .. } = *self;
        let pool_bytes = self.pool_bytes().filter(|_| self.pages.is_some());
        let sized = Vllm {
            gpu_memory_utilization: self.utilization(),
            highest_utilization: self.highest_utilization(),
            max_num_seqs: self.sequences,
            max_num_batched_tokens: self.tokens,
            has_fp8_cache: self.has_fp8_cache,
            profiled_bytes: self.profiled_bytes(),
            non_torch_bytes: self.non_torch_bytes(),
            graphs_bytes: self.graphs_bytes(),
            sequences: pool_bytes.and_then(|pool| pool.checked_div(self.sequence_bytes())),
        };
        let too_high = sized.highest_utilization.filter(|&highest| sized.gpu_memory_utilization > highest);
        let layers = self.pages.iter().flat_map(|pages| &pages.layers);
        Tally {
            params: loaded.params,
            breakdown: Breakdown {
                weights_bytes: loaded.on_each_card,
                kv_cache_bytes: self.least_pool_bytes(),
                activations_bytes: sized.profiled_bytes,
                ..Breakdown::default()
            },
            overhead_bytes: sum([budget.overhead(), sized.non_torch_bytes, sized.graphs_bytes]),
            withheld_bytes: self.withheld_bytes(),
            gaps: Vec::from_iter(self.close_call()),
            notes: Vec::from_iter(too_high.map(Note::UtilizationTooHigh)),
            serving: Serving {
                weights_bytes: loaded.on_each_card,
                file_bytes: loaded.in_files,
                layers: CacheLayers::by_kind(
                    layers.map(|&(layer, bytes)| (layer, product(&[bytes, plan.batch]))),
                ),
                pool_bytes,
                context_limit: model.context_limit(),
                batch_limit: Some(self.sequences),
                engine_flags: settings::flags(&sized, model, plan, server, &budget.gpu),
                vllm: Some(sized),
                llama_cpp: None,
            },
        }
    }
}
