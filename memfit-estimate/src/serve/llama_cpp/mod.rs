//! llama.cpp's server: a buffer of weights, one of cache and one to compute in, on each card and on the host.

mod cache;
mod compute;
mod placement;

use self::placement::{Placement, most};
use super::{Buffers, CacheLayers, LlamaCpp, Serving, Split, Tally, words};
use crate::arithmetic::{product, sum};
use crate::budget::Budget;
use crate::choice::CacheDtype;
use crate::job::{EngineVersion, GpuLayers};
use crate::model::{Gguf, Model, Projector};
use crate::nn::Span;
use crate::plan::{Plan, Server};
use crate::script::Breakdown;
use crate::weights::Place;

pub(crate) const MOST_SLOTS: u64 = 256;
pub(crate) const MOST_CARDS: u64 = 16;
pub(crate) const TOKENS_PER_PASS: u64 = 512;
/// Its `--batch-size`, which a pass cannot exceed.
const TOKENS_PER_BATCH: u64 = 2048;
/// The earliest build of which a log shows the leaner graph. b9222 lacks it, and those between are sized as b9222.
const FIRST_RECENT_BUILD: u64 = 11_603;

/// A model with the settings that it is served with.
struct Context<'a> {
    gguf: &'a Gguf,
    projector: Option<Projector>,
    plan: &'a Plan,
    server: &'a Server,
    budget: &'a Budget,
    /// In one pass.
    tokens: u64,
    is_recent: bool,
    widest_keys_and_values: u64,
}

pub(crate) fn tally(model: &Model, plan: &Plan, server: &Server, budget: &Budget) -> Tally {
    let gguf = &model.gguf(plan);
    let context = Context {
        gguf,
        projector: model.projector().filter(|_| !server.text_only),
        plan,
        server,
        budget,
        tokens: server.tokens_per_pass.unwrap_or(TOKENS_PER_PASS),
        is_recent: !matches!(server.version, Some(EngineVersion::LlamaCpp(..FIRST_RECENT_BUILD))),
        widest_keys_and_values: gguf.footprint.as_ref().map_or(0, cache::widest_keys_and_values),
    };
    let n_gpu_layers = match server.n_gpu_layers {
        GpuLayers::All => context.layers(),
        GpuLayers::Last(count) => count.min(context.layers()),
    };
    let placement = context.place(n_gpu_layers, server.n_cpu_moe.min(context.layers_up_to_last_experts()));
    let cards = context.on_cards(&placement);
    let host = context.on_host(&placement);
    let with_layers = cards.iter().copied().zip(context.ranges(&placement));
    let (busiest, its_layers) = with_layers.rev().max_by_key(|(card, _)| card.bytes()).unwrap_or_default();

    let split = |best: Placement| Split {
        n_gpu_layers: best.n_gpu_layers(),
        n_cpu_moe: best.n_cpu_moe,
        host_bytes: context.on_host(&best).bytes(),
        engine_flags: context.flags(&best),
    };
    let is_own = |best: &Split| (best.n_gpu_layers, best.n_cpu_moe) == (n_gpu_layers, placement.n_cpu_moe);
    let projector_bytes = context.projector.map(|it| sum([it.bytes, context.projector_compute_bytes(it)]));
    Tally {
        params: gguf.params,
        breakdown: Breakdown {
            weights_bytes: busiest.weights_bytes,
            kv_cache_bytes: busiest.cache_bytes,
            activations_bytes: busiest.compute_bytes,
            ..Breakdown::default()
        },
        overhead_bytes: budget.overhead(),
        withheld_bytes: context.shared_with_host(&placement),
        gaps: Vec::new(),
        notes: Vec::new(),
        serving: Serving {
            weights_bytes: busiest.weights_bytes,
            file_bytes: model.weights().filter(|_| model.is_gguf()).map(|files| files.bytes()),
            layers: CacheLayers::by_kind(context.caches(its_layers)),
            context_limit: model.context_limit(),
            batch_limit: Some(MOST_SLOTS),
            engine_flags: context.flags(&placement),
            llama_cpp: Some(LlamaCpp {
                layers: context.layers(),
                n_gpu_layers,
                cards,
                host,
                projector_bytes,
                best_split: context.best_placement().map(split).filter(|best| !is_own(best)),
            }),
            ..Serving::default()
        },
    }
}

impl Context<'_> {
    fn layers_up_to_last_experts(&self) -> u64 {
        let has_experts = |&layer: &u64| self.gguf.places.bytes(Place::Experts(layer)) > 0;
        (0..self.gguf.depth.layers).rfind(has_experts).map_or(0, |last| last + 1)
    }

    fn shared_with_host(&self, placement: &Placement) -> u64 {
        if self.budget.gpu.unified_memory { self.on_host(placement).bytes() } else { 0 }
    }

    fn busiest_bytes(&self, placement: &Placement) -> u64 {
        self.on_cards(placement).iter().map(Buffers::bytes).max().unwrap_or(0)
    }

    fn has_room(&self, placement: &Placement) -> bool {
        let needed = sum([self.busiest_bytes(placement), self.shared_with_host(placement)]);
        self.budget.usable_bytes().is_none_or(|usable| needed <= usable)
    }

    /// llama.cpp gives each card the same number of layers, however large they are. If that leaves one card short,
    /// this looks for the counts with which the busiest card holds the least.
    fn place(&self, n_gpu_layers: u64, n_cpu_moe: u64) -> Placement {
        let even = Placement::even(n_gpu_layers, n_cpu_moe, self.plan.gpus);
        if self.plan.gpus == 1 || self.has_room(&even) {
            return even;
        }
        const STEP: u64 = 1 << 20;
        let busiest = self.busiest_bytes(&even);
        let packed = |steps_saved: u64| self.packed(&even, busiest - steps_saved * STEP);
        let steps_saved = most(busiest / STEP, |steps| packed(steps).is_some());
        steps_saved.filter(|&steps| steps > 0).and_then(packed).unwrap_or(even)
    }

    /// Experts go to the host first, since each token reads only a few of them. Whole layers follow.
    fn best_placement(&self) -> Option<Placement> {
        self.gguf.footprint.as_ref()?;
        self.budget.usable_bytes()?;
        let with_experts = self.layers_up_to_last_experts();
        let keeping_experts = |count: u64| self.place(self.layers(), with_experts - count);
        if let Some(count) = most(with_experts, |count| self.has_room(&keeping_experts(count))) {
            return Some(keeping_experts(count));
        }
        let keeping_layers = |count: u64| self.place(count, with_experts);
        most(self.layers(), |count| self.has_room(&keeping_layers(count))).map(keeping_layers)
    }

    /// With the context and the layers both given, llama.cpp's `--fit` changes nothing. Without a split, a few
    /// bytes of free memory could move a layer to another card.
    fn flags(&self, placement: &Placement) -> Vec<String> {
        let Plan { batch, .. } = *self.plan;
        let layers = match placement.n_gpu_layers() {
            count if count == self.layers() => "all".to_owned(),
            count => count.to_string(),
        };
        let counts: Vec<String> = placement.counts.iter().map(u64::to_string).collect();
        let quantized_cache = self.server.cache_dtype.filter(|&dtype| dtype != CacheDtype::Half);
        words([
            Some(format!("--ctx-size {} --parallel {batch}", product(&[self.cells(Span::Full), batch]))),
            Some(format!("--n-gpu-layers {layers}")),
            (placement.n_cpu_moe > 0).then(|| format!("--n-cpu-moe {}", placement.n_cpu_moe)),
            (counts.len() > 1).then(|| format!("--tensor-split {}", counts.join(","))),
            Some(format!("--flash-attn {}", if self.server.flash_attention { "on" } else { "off" })),
            quantized_cache.map(|dtype| format!("--cache-type-k {dtype} --cache-type-v {dtype}")),
            (self.tokens > TOKENS_PER_BATCH).then(|| format!("--batch-size {}", self.tokens)),
            (self.tokens != TOKENS_PER_PASS).then(|| format!("--ubatch-size {}", self.tokens)),
            self.server.text_only.then(|| "--no-mmproj".to_owned()),
        ])
    }
}
