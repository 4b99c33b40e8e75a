//! llama.cpp's compute buffer on one card: the inputs of a full pass, and its widest moment (`llama-graph.cpp`).
//!
//! All of the graph is in fp32, and its allocator reuses a tensor's memory once nothing reads it.

use super::Context;
use crate::arithmetic::{product, sum};
use crate::model::Projector;
use crate::nn::{CacheLayer, Footprint, Span};
use crate::weights::GgmlType;

const FP32: u64 = 4;
/// The hidden states around a block: the residual stream, the block's input, and its output.
const HIDDEN_STATES: u64 = 3;
/// When whole layers are spread over several cards, each keeps the inputs of so many passes.
const PIPELINE_COPIES: u64 = 4;

/// What a card computes.
#[derive(Default)]
pub(super) struct Work {
    /// The layers that it runs, each with whether its cache is in the host's memory and must be copied over.
    pub(super) layers: Vec<(CacheLayer, bool)>,
    /// The largest weight that it copies from the host, to read a prompt faster than the CPU would.
    pub(super) copied_weight_bytes: u64,
    pub(super) makes_logits: bool,
    pub(super) is_pipelined: bool,
}

impl Context<'_> {
    pub(super) fn compute_bytes(&self, footprint: &Footprint, work: &Work) -> u64 {
        let attention = work.layers.iter().map(|&(layer, is_on_host)| {
            let copied = if is_on_host { self.cache_bytes(layer, self.cache_type()) } else { 0 };
            sum([copied, self.attention_bytes(footprint, layer)])
        });
        let feed_forward = self.feed_forward_bytes(footprint, work.copied_weight_bytes);
        let hidden_state = self.for_each_token(footprint.hidden_size);
        let masks = self.masks_bytes(work);
        let widest = attention.fold(feed_forward, u64::max);
        let in_layers = sum([masks, product(&[HIDDEN_STATES, hidden_state]), widest]);
        let in_head = if work.makes_logits { sum([hidden_state, self.logits_bytes(footprint)]) } else { 0 };
        let copies = if work.is_pipelined { PIPELINE_COPIES - 1 } else { 0 };
        sum([in_layers.max(in_head), product(&[copies, sum([masks, hidden_state])])])
    }

    fn for_each_token(&self, values: u64) -> u64 {
        product(&[self.tokens, values, FP32])
    }

    /// One mask for the full layers, and one for those with a window.
    fn masks_bytes(&self, work: &Work) -> u64 {
        let attending = work.layers.iter().filter(|(layer, _)| !matches!(layer, CacheLayer::State { .. }));
        let mut spans: Vec<Span> = attending.map(|(layer, _)| layer.span()).collect();
        spans.sort();
        spans.dedup();
        let value_bytes = if self.server.flash_attention { 2 } else { FP32 };
        product(&[sum(spans.into_iter().map(|span| self.cells(span))), self.tokens, value_bytes])
    }

    fn attention_bytes(&self, footprint: &Footprint, layer: CacheLayer) -> u64 {
        let heads = footprint.num_attention_heads.unwrap_or(1);
        let queries_and_output = match layer {
            CacheLayer::KeyValue { key_value_dim, .. } => product(&[heads, key_value_dim]),
            // The queries are as wide as a latent, and are joined from two parts.
            CacheLayer::Latent { dim } => product(&[3, heads, dim]),
            CacheLayer::State { conv_channels, .. } => {
                // The projection, its copy behind the state, and the convolution's output. Then the old and new states.
                let states = product(&[2, self.cache_bytes(layer, GgmlType::F32)]);
                return sum([self.for_each_token(product(&[3, conv_channels])), states]);
            }
        };
        let workspace = match (self.server.flash_attention, self.cache_type()) {
            (false, _) => self.for_each_token(product(&[heads, self.cells(layer.span())])),
            (true, GgmlType::F16) => 0,
            // CUDA's kernels read a quantized layer from a copy in 16 bits (`ggml-cuda/fattn.cu`).
            (true, _) => self.cache_bytes(layer, GgmlType::F16),
        };
        sum([workspace, self.for_each_token(queries_and_output)])
    }

    fn feed_forward_bytes(&self, footprint: &Footprint, copied_weight_bytes: u64) -> u64 {
        let Footprint { hidden_size, intermediate_size, experts, .. } = *footprint;
        // The gate, the up projection and their product. Or that product, and what each expert makes of it.
        let of_experts = experts.map_or(0, |it| product(&[it.top_k, it.intermediate_size + hidden_size]));
        let values = product(&[3, intermediate_size]).max(of_experts);
        sum([self.for_each_token(values), copied_weight_bytes])
    }

    /// The server wants logits for one token of each slot. Older builds make room for a whole pass of them.
    fn logits_bytes(&self, footprint: &Footprint) -> u64 {
        let rows = if self.is_recent { self.plan.batch.min(self.tokens) } else { self.tokens };
        product(&[rows, footprint.vocab_size, FP32])
    }

    /// A projector's own buffer, for its largest image.
    pub(super) fn projector_compute_bytes(&self, projector: Projector) -> u64 {
        let Projector { patches, hidden_size, intermediate_size, heads, .. } = projector;
        let scores = if self.server.flash_attention { 0 } else { product(&[heads, patches]) };
        product(&[patches, sum([scores.max(intermediate_size), HIDDEN_STATES * hidden_size]), FP32])
    }
}
