//! How each engine lays out its cache and reads a prompt: transformers 5.27 (`cache_utils.py`), vLLM 0.35
//! (`v1/kv_cache_interface.py`) and llama.cpp b9222 (`src/llama-kv-cache.cpp`).

use crate::arithmetic::{product, sum};
use crate::choice::{CacheDtype, Engine};
use crate::nn::{CacheLayer, Footprint, Span};
use crate::plan::{Plan, Server};

const VLLM_BLOCK_SIZE: u64 = 64;
/// The tokens in one of vLLM's passes. Two passes are in flight.
pub(super) const VLLM_BATCHED_TOKENS: u64 = 2048;
pub(super) const LLAMA_CPP_PADDING: u64 = 256;
/// The tokens in one of llama.cpp's passes.
const LLAMA_CPP_UBATCH: u64 = 512;
pub(crate) const LLAMA_CPP_SEQUENCES: u64 = 256;

/// A served job on one of its cards.
pub(super) struct Layout<'a> {
    pub(super) server: &'a Server,
    pub(super) plan: &'a Plan,
    pub(super) footprint: &'a Footprint,
}

impl Layout<'_> {
    /// What one layer keeps for one sequence of the whole context.
    pub(super) fn layer_bytes(&self, layer: CacheLayer) -> u64 {
        match (layer, self.server.engine) {
            (CacheLayer::KeyValue { .. } | CacheLayer::Latent { .. }, _) => {
                self.tokens_bytes(layer, self.slots(layer.span()))
            }
            // With prefix caching, a request holds two pages, each as large as one of attention's.
            (CacheLayer::State { .. }, Engine::Vllm) => {
                product(&[2, self.state_bytes(layer).max(self.vllm_page_bytes(self.vllm_block_size()))])
            }
            (CacheLayer::State { .. }, Engine::Transformers | Engine::LlamaCpp) => self.state_bytes(layer),
        }
    }

    /// The tokens that there is room for in each sequence.
    fn slots(&self, span: Span) -> u64 {
        let context = self.plan.seq;
        let in_flight = 2 * VLLM_BATCHED_TOKENS;
        match (self.server.engine, span) {
            (Engine::Transformers, _) => span.kept_of(context),
            (Engine::Vllm, Span::Full) => self.vllm_slots(context, 0),
            (Engine::Vllm, Span::Sliding(size)) => self.vllm_slots(context.min(size - 1 + in_flight), 1),
            (Engine::Vllm, Span::Chunked(size)) => self.vllm_slots(context.min(size + in_flight), 0),
            (Engine::LlamaCpp, _) => {
                // It keeps a window only beside full layers: Mistral's is ignored.
                let is_full =
                    |layer: &CacheLayer| matches!(layer, CacheLayer::KeyValue { span: Span::Full, .. });
                let tokens = match span.window() {
                    Some(size) if self.footprint.layers.iter().any(is_full) => {
                        context.min(size + LLAMA_CPP_UBATCH)
                    }
                    Some(_) | None => context,
                };
                tokens.next_multiple_of(LLAMA_CPP_PADDING)
            }
        }
    }

    /// Cards share the heads out, and hold copies if there are too few. Each has all of a latent.
    fn tokens_bytes(&self, layer: CacheLayer, tokens: u64) -> u64 {
        let values_per_token = match layer {
            CacheLayer::KeyValue { heads, key_value_dim, .. } => {
                product(&[heads.div_ceil(self.plan.gpus), key_value_dim])
            }
            CacheLayer::Latent { dim } => dim,
            CacheLayer::State { .. } => 0,
        };
        let bytes_per_32_values = match self.server.cache_dtype {
            None => 32 * self.float_bytes(),
            Some(CacheDtype::Half) => 64,
            Some(CacheDtype::Fp8) => 32,
            Some(CacheDtype::Q8_0) => 34,
            Some(CacheDtype::Q4_0) => 18,
        };
        product(&[values_per_token, tokens, bytes_per_32_values]) / 32
    }

    fn state_bytes(&self, layer: CacheLayer) -> u64 {
        let CacheLayer::State { conv_channels, conv_kernel, state_size, asks_for_fp32 } = layer else {
            return 0;
        };
        let float = self.float_bytes();
        let (conv_inputs, conv_bytes, state_bytes) = match self.server.engine {
            Engine::Transformers => (conv_kernel, float, 4),
            Engine::Vllm => (conv_kernel - 1, float, if asks_for_fp32 { 4 } else { float }),
            Engine::LlamaCpp => (conv_kernel - 1, 4, 4),
        };
        let conv_state = product(&[conv_channels, conv_inputs, conv_bytes]);
        let recurrent_state = product(&[state_size, state_bytes]);
        sum([conv_state, recurrent_state]).div_ceil(self.plan.gpus)
    }

    fn float_bytes(&self) -> u64 {
        match self.server.engine {
            Engine::Transformers | Engine::Vllm => self.plan.precision.weight_bytes(),
            Engine::LlamaCpp => 2,
        }
    }

    fn vllm_page_bytes(&self, block_size: u64) -> u64 {
        self.footprint.layers.iter().map(|&layer| self.tokens_bytes(layer, block_size)).max().unwrap_or(0)
    }

    /// Beside states, a block grows until a page of keys and values is as large as one of them.
    fn vllm_block_size(&self) -> u64 {
        let state = self.footprint.layers.iter().map(|&layer| self.state_bytes(layer)).max().unwrap_or(0);
        let page = self.vllm_page_bytes(VLLM_BLOCK_SIZE);
        product(&[VLLM_BLOCK_SIZE, if page == 0 { 1 } else { state.div_ceil(page).max(1) }])
    }

    fn vllm_slots(&self, tokens: u64, spare_blocks: u64) -> u64 {
        let block_size = self.vllm_block_size();
        product(&[tokens.div_ceil(block_size) + spare_blocks, block_size])
    }

    /// What a pass needs beside the cache. transformers' pass is simulated, and this is what that leaves out.
    pub(super) fn working_bytes(&self) -> u64 {
        let Footprint { vocab_size, hidden_size, intermediate_size, .. } = *self.footprint;
        let Plan { batch, seq, gpus, .. } = *self.plan;
        let mlp_values = (3 * intermediate_size).div_ceil(gpus) + 4 * hidden_size;
        match self.server.engine {
            Engine::Transformers => {
                // Until the first new token, a window is a view that keeps the whole prompt alive.
                let beyond_window = |&layer: &CacheLayer| {
                    self.tokens_bytes(layer, seq).saturating_sub(self.layer_bytes(layer))
                };
                product(&[sum(self.footprint.layers.iter().map(beyond_window)), batch])
            }
            Engine::Vllm => {
                let activations = product(&[VLLM_BATCHED_TOKENS, mlp_values, self.float_bytes()]);
                // Each sequence's 16-bit logits, their fp32 copy, and its softmax.
                let sampling = product(&[batch, vocab_size, 2 + 4 + 4]);
                sum([activations, sampling])
            }
            Engine::LlamaCpp => {
                // Its graph is in fp32, and has room for every token's logits.
                let graph = 4 * mlp_values.max(vocab_size + hidden_size);
                let mask = 2 * self.slots(Span::Full);
                product(&[LLAMA_CPP_UBATCH, graph + mask])
            }
        }
    }
}
