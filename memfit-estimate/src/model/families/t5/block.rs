//! `T5Block`: self-attention, attention to the encoder's output in a decoder, and a feed-forward layer.

use std::cell::OnceCell;
use std::rc::Rc;

use super::config::T5Config;
use crate::model::blocks::{Attend, Context, RmsNorm, RmsNormKind, Scores};
use crate::nn::{CacheSlot, Linear, Scope, Span};
use crate::tensor::{DType, Tensor};

/// What each block of a stack gets beside its hidden states.
#[derive(Clone)]
pub(super) struct BlockInputs {
    pub(super) context: Context,
    pub(super) key_length: u64,
    /// In a decoder, the encoder's output and the context for attending to it.
    pub(super) encoder: Option<(Tensor, Context)>,
    pub(super) position_biases: Rc<PositionBiases>,
    pub(super) checkpointing: bool,
}

/// The first block makes these, and the others use them too.
#[derive(Default)]
pub(super) struct PositionBiases {
    self_attention: OnceCell<Tensor>,
    cross_attention: OnceCell<Tensor>,
}

pub(super) struct Block {
    config: T5Config,
    self_attention: T5Attention,
    cross_attention: Option<T5Attention>,
    feed_forward: FeedForward,
}

impl Block {
    pub(super) fn load(scope: &Scope, config: T5Config, is_decoder: bool, index: usize) -> Self {
        let attention = |place: usize, name, has_relative_bias| {
            T5Attention::load(&scope.at("layer").at(place), name, &config, is_decoder, has_relative_bias)
        };
        Self {
            config,
            self_attention: attention(0, "SelfAttention", index == 0),
            cross_attention: is_decoder.then(|| attention(1, "EncDecAttention", false)),
            feed_forward: FeedForward::load(&scope.at("layer").at(1 + usize::from(is_decoder)), &config),
        }
    }

    pub(super) fn forward(&self, x: &Tensor, inputs: &BlockInputs) -> Tensor {
        let biases = &inputs.position_biases;
        let self_bias = |query: &Tensor| {
            self.shared_bias(&biases.self_attention, || {
                self.self_attention.compute_bias(query, inputs.key_length)
            })
        };
        let (mut h, _attention_weights) =
            self.attention(&self.self_attention, x, None, &inputs.context, self_bias);
        h = h.then(clamp_fp16);

        if let (Some(cross_attention), Some((encoded, context))) = (&self.cross_attention, &inputs.encoder) {
            let zeros = |query: &Tensor| {
                let [_, heads, queries, _] = query.dims();
                let zeros = query.new_empty(&[1, heads, queries, encoded.shape()[1]]);
                if inputs.checkpointing { zeros.requiring_grad() } else { zeros }
            };
            let cross_bias = |query: &Tensor| self.shared_bias(&biases.cross_attention, || zeros(query));
            let (attended, _cross_attention_weights) =
                self.attention(cross_attention, &h, Some(encoded), context, cross_bias);
            h = attended.then(clamp_fp16);
        }
        h = self.feed_forward.forward(&h, &self.config);
        h.then(clamp_fp16)
    }

    /// The first block makes a bias anew when checkpointing runs it again.
    fn shared_bias(&self, shared: &OnceCell<Tensor>, make: impl Fn() -> Tensor) -> Tensor {
        let is_first_block = self.self_attention.relative_attention_bias.is_some();
        if is_first_block && shared.get().is_some() { make() } else { shared.get_or_init(make).clone() }
    }

    /// `T5LayerSelfAttention`, or with the `encoded` source `T5LayerCrossAttention`.
    fn attention(
        &self,
        layer: &T5Attention,
        x: &Tensor,
        encoded: Option<&Tensor>,
        context: &Context,
        position_bias: impl FnOnce(&Tensor) -> Tensor,
    ) -> (Tensor, Option<Tensor>) {
        let heads = self.config.heads;
        let normed = layer.layer_norm.forward(x);
        let query = heads.split(&layer.q.forward(&normed));
        let project =
            || [&layer.k, &layer.v].map(|linear| heads.split(&linear.forward(encoded.unwrap_or(&normed))));
        let [key, value] = match (context.cache.as_ref().zip(layer.cache), encoded) {
            (None, _) => project(),
            (Some((cache, slot)), None) => cache.update(slot, project().each_ref()),
            (Some((cache, slot)), Some(_)) => cache.get_or_insert(slot, project),
        };
        let bias = position_bias(&query);
        let (output, weights) = layer.attend.forward([query, key, value], &context.with_position_bias(&bias));
        (x + output.dropout(self.config.dropout_rate), weights)
    }
}

struct T5Attention {
    q: Linear,
    k: Linear,
    v: Linear,
    attend: Attend,
    /// Only in the self-attention of a stack's first block.
    relative_attention_bias: Option<Tensor>,
    layer_norm: RmsNorm,
    /// A decoder caches its own keys, and those of a source that serving takes to be as long.
    cache: Option<CacheSlot>,
}

impl T5Attention {
    fn load(layer: &Scope, name: &str, config: &T5Config, is_decoder: bool, has_relative_bias: bool) -> Self {
        let T5Config { d_model, heads, num_buckets, .. } = *config;
        let scope = layer.at(name);
        Self {
            q: scope.linear("q", d_model, heads.query_size(), false),
            k: scope.linear("k", d_model, heads.kv_size(), false),
            v: scope.linear("v", d_model, heads.kv_size(), false),
            attend: Attend {
                scores: Scores::Softmax,
                dropout: config.dropout_rate,
                cache: None,
                o_proj: scope.linear("o", heads.query_size(), d_model, false),
            },
            relative_attention_bias: has_relative_bias
                .then(|| scope.embedding("relative_attention_bias", num_buckets, heads.num_heads)),
            layer_norm: RmsNorm::load(&layer.at("layer_norm"), d_model, RmsNormKind::Fp32Variance),
            cache: is_decoder.then(|| heads.cache(&scope, Span::Full)),
        }
    }

    /// `[1, heads, queries, keys]`, by the bucket of each pair's distance.
    fn compute_bias(&self, query: &Tensor, keys: u64) -> Tensor {
        let [_, heads, queries, _] = query.dims();
        let relative_position = Tensor::empty(query.device(), &[queries, keys], DType::I64);
        let buckets = relative_position_bucket(&relative_position);
        let values = match &self.relative_attention_bias {
            Some(table) => table.embedding(&buckets),
            None => query.new_empty(&[queries, keys, heads]),
        };
        values.permute(&[2, 0, 1]).reshape(&[1, heads, queries, keys])
    }
}

/// `_relative_position_bucket`, with the tensors that are alive when it holds the most.
fn relative_position_bucket(relative_position: &Tensor) -> Tensor {
    let relative_buckets = relative_position.empty_like();
    // relative_position = torch.abs(relative_position)
    let _distance = relative_position.empty_like();
    // relative_position_if_large = torch.min(relative_position_if_large, torch.full_like(...))
    let _position_if_large = relative_position.empty_like();
    let _last_bucket = relative_position.empty_like();
    let _clamped_position = relative_position.empty_like();
    relative_buckets
}

/// `T5LayerFF`.
struct FeedForward {
    /// `wi`, or `wi_0` if there is a gate.
    wi: Linear,
    wi_1: Option<Linear>,
    wo: Linear,
    /// It would overflow in fp16, so `from_pretrained` keeps it in fp32. The residual is in fp32 from there on.
    is_wo_fp32: bool,
    layer_norm: RmsNorm,
}

impl FeedForward {
    fn load(layer: &Scope, config: &T5Config) -> Self {
        let T5Config { d_model, d_ff, is_gated_act, .. } = *config;
        let scope = layer.at("DenseReluDense");
        scope.declare_intermediate_size(d_ff);
        let wo = |scope: &Scope| scope.linear("wo", d_ff, d_model, false);
        let is_wo_fp32 = scope.is_plain_fp16();
        Self {
            wi: scope.linear(if is_gated_act { "wi_0" } else { "wi" }, d_model, d_ff, false),
            wi_1: is_gated_act.then(|| scope.linear("wi_1", d_model, d_ff, false)),
            wo: if is_wo_fp32 { scope.in_fp32(wo) } else { wo(&scope) },
            is_wo_fp32,
            layer_norm: RmsNorm::load(&layer.at("layer_norm"), d_model, RmsNormKind::Fp32Variance),
        }
    }

    fn forward(&self, x: &Tensor, config: &T5Config) -> Tensor {
        let mut forwarded = self.layer_norm.forward(x);
        forwarded = self.dense_act_dense(&forwarded, config);
        x + forwarded.dropout(config.dropout_rate)
    }

    fn dense_act_dense(&self, x: &Tensor, config: &T5Config) -> Tensor {
        let mut h = self.wi.forward(x).then(|h| config.activation.apply(h));
        // With a gate, both factors live until this returns.
        let factors = self.wi_1.as_ref().map(|wi_1| [h.clone(), wi_1.forward(x)]);
        if let Some([hidden_gelu, hidden_linear]) = &factors {
            h = hidden_gelu * hidden_linear;
        }
        h = h.dropout(config.dropout_rate);
        // Under autocast this widens what the product is about to narrow again.
        h = h.to(if self.is_wo_fp32 { DType::F32 } else { self.layer_norm.dtype() });
        self.wo.forward(&h)
    }
}

fn clamp_fp16(x: &Tensor) -> Tensor {
    if x.dtype() == DType::F16 { x.activation_saving_input() } else { x.clone() }
}
