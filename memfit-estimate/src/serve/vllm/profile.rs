//! The pass by which vLLM measures itself: any encoder at its budget, the model on a full batch of tokens, and the
//! sampler for every sequence (`profile_run` in its model runners).

use super::release::{Release, Sizing};
use crate::arithmetic::{product, sum};
use crate::gpu::Gpu;
use crate::model::Model;
use crate::nn::{CacheLayer, Footprint};
use crate::plan::Plan;

const FP32: u64 = 4;
/// The hidden states around a layer's MLP: the embeddings, the residual stream before and after, the MLP's input
/// and output, and attention's output.
const STATES_IN_A_LAYER: u64 = 6;
/// The rows of logits that are made at once for a prompt's log probabilities.
const PROMPT_ROWS: u64 = 1024;
/// Latent attention expands up to so many cached tokens at once, to a key and a value of 128 for each head.
const LATENT_TOKENS: u64 = 64 * 1024;
const LATENT_HEAD_VALUES: u64 = 256;

/// What the pass takes beside the weights.
#[derive(Clone, Copy, Default)]
pub(super) struct Profile {
    /// Workspaces that stay.
    pub(super) kept_bytes: u64,
    /// The most that it takes for a moment.
    pub(super) transient_bytes: u64,
}

pub(super) struct Pass<'a> {
    pub(super) model: &'a Model,
    pub(super) footprint: &'a Footprint,
    pub(super) plan: &'a Plan,
    pub(super) gpu: &'a Gpu,
    pub(super) release: Release,
    pub(super) tokens: u64,
    pub(super) sequences: u64,
    pub(super) has_tower: bool,
}

impl Pass<'_> {
    pub(super) fn profile(&self) -> Profile {
        let [images, encoder] = self.encoder();
        let hidden_states =
            self.floats(&[sum([self.tokens, 2 * self.sequences]), self.footprint.hidden_size]);
        let after_layers = sum([hidden_states, self.sampler().max(self.prompt_logits())]);
        Profile {
            kept_bytes: sum([self.gpu.chip().cublas_workspace(), self.experts(), self.sampler_state()]),
            transient_bytes: sum([images, encoder.max(self.layer()).max(after_layers)]),
        }
    }

    fn floats(&self, shape: &[u64]) -> u64 {
        product(&[product(shape), self.plan.precision.weight_bytes()])
    }

    /// The widest moment in a layer.
    fn layer(&self) -> u64 {
        let Footprint { hidden_size, intermediate_size, num_attention_heads, ref layers, .. } =
            *self.footprint;
        let gpus = self.plan.gpus;
        // The gate's and the up projection's outputs, and their product.
        let mlp = self.floats(&[self.tokens, 3, intermediate_size.div_ceil(gpus)]);
        let has_latents = layers.iter().any(|layer| matches!(layer, CacheLayer::Latent { .. }));
        let heads = num_attention_heads.filter(|_| has_latents).unwrap_or(0).div_ceil(gpus);
        let expanded = self.floats(&[LATENT_TOKENS, heads, LATENT_HEAD_VALUES]);
        sum([mlp.max(expanded), self.floats(&[self.tokens, STATES_IN_A_LAYER, hidden_size])])
    }

    fn sampler(&self) -> u64 {
        let float = self.plan.precision.weight_bytes();
        let as_fp32 = if float == FP32 { FP32 } else { float + FP32 };
        let per_logit = if self.release.sorts_logits() {
            // The sorted values, their 64-bit places, and the sort's own copies of the values and two of the places.
            as_fp32 + 2 * FP32 + 3 * 8
        } else if self.release.counts_tokens() {
            // The probabilities.
            as_fp32 + FP32
        } else {
            // The probabilities, and noise to divide them by.
            as_fp32 + 2 * FP32
        };
        product(&[self.sequences, self.footprint.vocab_size, per_logit])
    }

    /// The second model runner keeps counts for its penalties. The first has a row for each of top-p's programs.
    fn sampler_state(&self) -> u64 {
        let rows = match self.release {
            release if release.counts_tokens() => self.sequences,
            release if release.sorts_logits() => 0,
            _ => self.sequences.min(self.gpu.chip().multiprocessors),
        };
        product(&[rows, self.footprint.vocab_size, FP32])
    }

    /// An extensible cache is sized after a prompt with log probabilities too. Several cards gather their shares.
    fn prompt_logits(&self) -> u64 {
        if self.release.sizing() != Sizing::Extensible {
            return 0;
        }
        let copies = if self.plan.gpus > 1 { 2 } else { 1 };
        self.floats(&[self.tokens.min(PROMPT_ROWS), self.footprint.vocab_size, copies])
    }

    /// The two workspaces of the fused experts, with a row for each token in each of its experts.
    fn experts(&self) -> u64 {
        let Some(experts) = self.footprint.experts else { return 0 };
        // From Hopper on, MXFP4 has kernels that need none.
        if self.model.quantization_method() == Some("mxfp4") && self.gpu.compute_capability >= Some((9, 0)) {
            return 0;
        }
        let width = experts.intermediate_size.div_ceil(self.plan.gpus);
        let hidden_size = self.footprint.hidden_size;
        self.floats(&[self.tokens, experts.top_k, width.max(hidden_size) + (2 * width).max(hidden_size)])
    }

    /// The largest images, as many as one pass has tokens for: what stays of them, and the encoder's own peak.
    fn encoder(&self) -> [u64; 2] {
        let (Some(processor), Some(encoder), true) =
            (self.model.processor(), self.model.description().encoder, self.has_tower)
        else {
            return [0; 2];
        };
        let picture = processor.largest();
        let images = (self.tokens / picture.tokens.max(1)).max(1);
        let [channels, height, width] = picture.pixels;
        let pixels = self.floats(&[images, channels, height, width]);
        let embeddings = self.floats(&[images, picture.tokens, self.footprint.hidden_size]);

        let patches = product(&[images, height / encoder.patch_size, width / encoder.patch_size]);
        let mlp = if encoder.is_gated { 3 } else { 2 } * encoder.intermediate_size.div_ceil(self.plan.gpus);
        // An encoder keeps neither its embeddings nor attention's output.
        let states = (STATES_IN_A_LAYER - 2) * encoder.hidden_size;
        [sum([pixels, embeddings]), self.floats(&[patches, mlp + states])]
    }
}
