//! Serving: the weights, a full cache and one pass, as an engine holds them.

mod engine;
mod flags;
mod weights;

use serde::{Deserialize, Serialize};

pub(crate) use self::engine::LLAMA_CPP_SEQUENCES;
use self::engine::Layout;
use crate::arithmetic::{product, sum};
use crate::choice::Engine;
use crate::error::Error;
use crate::gpu::Gpu;
use crate::model::{Caching, Model};
use crate::nn::{CacheLayer, Span};
use crate::plan::Server;
use crate::recording::Recording;
use crate::script::{Kind, Phase};
use crate::step::{self, Role, Runner};
use crate::tensor::{DType, Tensor};

/// What an estimate adds in [serve mode](crate::Mode::Serve). Sizes are for one card, unless they say otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Serving {
    /// The weights.
    pub weights_bytes: u64,
    /// All tensors in the model's files. `None` if the weights were counted from a config.
    pub file_bytes: Option<u64>,
    /// The cache, by kind of layer. Empty if there is none, or the architecture is unknown.
    pub layers: Vec<CacheLayers>,
    /// What vLLM's pool can take: all that the rest and the headroom leave of the card.
    pub pool_bytes: Option<u64>,
    /// The longest context that the model is made for.
    pub context_limit: Option<u64>,
    /// The most sequences that the engine takes.
    pub batch_limit: Option<u64>,
    /// The engine's own settings for this job.
    pub engine_flags: Vec<String>,
}

/// The layers of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CacheLayers {
    /// `full`, `sliding`, `chunked`, `latent` or `state`.
    pub kind: String,
    /// The size of the window or chunk.
    pub window: Option<u64>,
    /// How many there are.
    pub count: u64,
    /// What they keep, for all sequences together.
    pub cache_bytes: u64,
}

impl Serving {
    pub(crate) fn cache_bytes(&self) -> u64 {
        sum(self.layers.iter().map(|layers| layers.cache_bytes))
    }
}

/// The serving loop: blocks that are held throughout, and in transformers one reading of the prompts.
pub(crate) fn serve<'a>(
    runner: &Runner<'a>,
    model: &'a Model,
    server: &Server,
    gpu: &Gpu,
) -> Result<(Recording, Serving), Error> {
    let plan = runner.plan;
    let weights = weights::size(model, plan, server.engine)?;
    let layout = model.footprint().map(|footprint| Layout { server, plan, footprint });
    let serving = Serving {
        weights_bytes: weights.on_each_card,
        file_bytes: weights.in_files,
        layers: layout.as_ref().map(cache_by_kind).unwrap_or_default(),
        pool_bytes: None,
        batch_limit: (server.engine == Engine::LlamaCpp).then_some(LLAMA_CPP_SEQUENCES),
        context_limit: model.context_limit(),
        engine_flags: flags::for_engine(server, plan, gpu),
    };

    let runs_model = server.engine == Engine::Transformers && model.has_config();
    // Where it is known, each weight is loaded by itself, because the allocator rounds each of them up.
    let loaded_bytes = if runs_model && plan.gpus == 1 { weights.in_known_tensors } else { None };
    let hold = |kind, bytes| Tensor::empty(&runner.device, &[bytes], DType::U8).labelled(kind);
    let _held = runner.each_step(Phase::Prefill, || {
        [
            hold(Kind::Weights, weights.on_each_card.saturating_sub(loaded_bytes.unwrap_or(0))),
            hold(Kind::KvCache, serving.cache_bytes()),
            hold(Kind::Activations, layout.as_ref().map_or(0, Layout::working_bytes)),
        ]
    });
    let loaded = match (runs_model, loaded_bytes) {
        (false, _) => None,
        (true, Some(_)) => Some(runner.load(model, Role::Frozen)?),
        (true, None) => Some(runner.device.without_memory(|| runner.load(model, Role::Frozen))?),
    };
    // The cache is among the held blocks, so the pass makes none.
    match &loaded {
        Some(loaded) if plan.head.generates() => step::generate(runner, loaded, Caching::Off),
        Some(loaded) => step::infer(runner, loaded, Caching::Off),
        None => {}
    }
    let recording =
        Recording { params: weights.params, host_bytes: weights.on_host, ..runner.finish(1, None)? };
    Ok((recording, serving))
}

fn cache_by_kind(layout: &Layout) -> Vec<CacheLayers> {
    // Sizing a layer looks at all the others, so each distinct one is sized once.
    let mut distinct: Vec<(CacheLayer, u64)> = Vec::new();
    for &layer in &layout.footprint.layers {
        match distinct.iter_mut().find(|(seen, _)| *seen == layer) {
            Some((_, count)) => *count += 1,
            None => distinct.push((layer, 1)),
        }
    }
    let mut kinds: Vec<CacheLayers> = Vec::new();
    for (layer, count) in distinct {
        let kind = match layer {
            CacheLayer::KeyValue { span: Span::Full, .. } => "full",
            CacheLayer::KeyValue { span: Span::Sliding(_), .. } => "sliding",
            CacheLayer::KeyValue { span: Span::Chunked(_), .. } => "chunked",
            CacheLayer::Latent { .. } => "latent",
            CacheLayer::State { .. } => "state",
        };
        let cache_bytes = product(&[layout.layer_bytes(layer), count, layout.plan.batch]);
        match kinds.iter_mut().find(|seen| seen.kind == kind) {
            Some(seen) => {
                seen.count += count;
                seen.cache_bytes = seen.cache_bytes.saturating_add(cache_bytes);
            }
            None => kinds.push(CacheLayers {
                kind: kind.to_owned(),
                window: layer.span().window(),
                count,
                cache_bytes,
            }),
        }
    }
    kinds
}
