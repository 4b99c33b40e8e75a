//! What an estimate adds in serving, as plain data.

use serde::{Deserialize, Serialize};

use crate::arithmetic::sum;
use crate::nn::{CacheLayer, Span};

/// What an estimate adds in [serve mode](crate::Mode::Serve). Sizes are for the busiest card, unless they say
/// otherwise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Serving {
    /// The weights.
    pub weights_bytes: u64,
    /// All tensors in the model's files. `None` if the weights were counted from a config.
    pub file_bytes: Option<u64>,
    /// The cache, by kind of layer. Empty if there is none, or the architecture is unknown.
    pub layers: Vec<CacheLayers>,
    /// vLLM's "Available KV cache memory". `None` on an unlimited card, or if the architecture is unknown.
    pub pool_bytes: Option<u64>,
    /// The longest context that the model is made for.
    pub context_limit: Option<u64>,
    /// The most sequences that the engine takes.
    pub batch_limit: Option<u64>,
    /// The engine's own settings for this job. Empty if the job does not fit.
    pub engine_flags: Vec<String>,
    /// The rest of vLLM's sum.
    pub vllm: Option<Vllm>,
    /// What llama.cpp puts where.
    pub llama_cpp: Option<LlamaCpp>,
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

/// vLLM's settings with their defaults filled in, and what it takes off its pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Vllm {
    /// The share of the card that it may take.
    pub gpu_memory_utilization: f64,
    /// The largest share that it would start with. `None` on an unlimited card.
    pub highest_utilization: Option<f64>,
    /// The most sequences that it runs at once.
    pub max_num_seqs: u64,
    /// The tokens in one pass.
    pub max_num_batched_tokens: u64,
    /// Whether the cache is in fp8, as the job or the checkpoint asks.
    pub has_fp8_cache: bool,
    /// The peak of its profiled pass, with the sampler and any encoder for images.
    pub profiled_bytes: u64,
    /// What it allocates outside PyTorch, beyond the CUDA context. This is assumed, not computed.
    pub non_torch_bytes: u64,
    /// Its CUDA graphs, which are assumed too, and the workspace of its attention.
    pub graphs_bytes: u64,
    /// How many sequences of the whole context the pool holds. It starts with one, and makes others wait.
    pub sequences: Option<u64>,
}

/// llama.cpp's buffers on each device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LlamaCpp {
    /// The model's layers as llama.cpp counts them, with the head as one more.
    pub layers: u64,
    /// Those that are on the cards.
    pub n_gpu_layers: u64,
    /// Each card's, in order.
    pub cards: Vec<Buffers>,
    /// Those in the host's memory. Its compute buffer is not counted.
    pub host: Buffers,
    /// The projector's weights and compute buffer, which are among the first card's.
    pub projector_bytes: Option<u64>,
    /// The most of the model that fits on the cards with the headroom. `None` if the job has that already, or if
    /// nothing fits.
    pub best_split: Option<Split>,
}

/// What llama.cpp holds on one device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Buffers {
    /// How many layers are there.
    pub layers: u64,
    /// Its "model buffer".
    pub weights_bytes: u64,
    /// Its "KV buffer" and "RS buffer".
    pub cache_bytes: u64,
    /// Its "compute buffer".
    pub compute_bytes: u64,
}

/// A way to share a model between llama.cpp's cards and the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Split {
    /// The layers on the cards.
    pub n_gpu_layers: u64,
    /// How many of the first layers have their experts in the host's memory.
    pub n_cpu_moe: u64,
    /// What stays in the host's memory.
    pub host_bytes: u64,
    /// The engine's settings for it.
    pub engine_flags: Vec<String>,
}

impl Serving {
    /// Whether so many sequences can be at the whole context at once. vLLM starts even if they cannot.
    pub fn holds(&self, batch: u64) -> bool {
        self.vllm.as_ref().is_none_or(|vllm| batch <= vllm.sequences.unwrap_or(batch).min(vllm.max_num_seqs))
    }

    pub(crate) fn cache_bytes(&self) -> u64 {
        sum(self.layers.iter().map(|layers| layers.cache_bytes))
    }
}

impl Buffers {
    /// All of them together.
    pub fn bytes(&self) -> u64 {
        sum([self.weights_bytes, self.cache_bytes, self.compute_bytes])
    }
}

impl CacheLayers {
    /// Sums these layers, each with its bytes, by their kind.
    pub(super) fn by_kind(layers: impl IntoIterator<Item = (CacheLayer, u64)>) -> Vec<Self> {
        let mut kinds: Vec<Self> = Vec::new();
        for (layer, cache_bytes) in layers {
            let kind = match layer {
                CacheLayer::KeyValue { span: Span::Full, .. } => "full",
                CacheLayer::KeyValue { span: Span::Sliding(_), .. } => "sliding",
                CacheLayer::KeyValue { span: Span::Chunked(_), .. } => "chunked",
                CacheLayer::Latent { .. } => "latent",
                CacheLayer::State { .. } => "state",
            };
            match kinds.iter_mut().find(|seen| seen.kind == kind) {
                Some(seen) => {
                    seen.count += 1;
                    seen.cache_bytes = seen.cache_bytes.saturating_add(cache_bytes);
                }
                None => {
                    kinds.push(Self {
                        kind: kind.to_owned(),
                        window: layer.span().window(),
                        count: 1,
                        cache_bytes,
                    });
                }
            }
        }
        kinds
    }
}
