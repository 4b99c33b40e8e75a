//! The middle of an attention block: from projected queries, keys and values to the block's output.
//!
//! After `integrations/sdpa_attention.py`, and the `eager_attention_forward` of each model.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::rope::RopeTables;
use crate::choice::Attention;
use crate::nn::{Cache, CacheSlot, Linear, Pass, Span};
use crate::tensor::{DType, Scalar, Tensor, flash_attention_2, scaled_dot_product_attention};

/// The keys and values that early layers leave for later ones of the same span.
pub(crate) type SharedKeysAndValues = Rc<RefCell<BTreeMap<Span, [Tensor; 2]>>>;

/// What a layer gets beside its input. A checkpointed layer keeps it until its backward pass.
#[derive(Clone)]
pub(crate) struct Context {
    attention: Attention,
    is_causal: bool,
    pub(crate) is_padded: bool,
    mask: Option<Tensor>,
    /// Added to the scores.
    position_bias: Option<Tensor>,
    /// One more score for each head, which eager attention's softmax takes in.
    sinks: Option<Tensor>,
    pub(crate) rope: Option<RopeTables>,
    pub(crate) cache: Option<Cache>,
    pub(crate) shared: SharedKeysAndValues,
    /// This layer's own embedding of each token.
    pub(crate) per_layer_input: Option<Tensor>,
}

impl Context {
    pub(crate) fn causal(pass: &Pass, mask: Option<&Tensor>) -> Self {
        Self {
            attention: pass.attention,
            is_causal: true,
            is_padded: pass.attention_mask.is_some(),
            mask: mask.cloned(),
            position_bias: None,
            sinks: None,
            rope: None,
            cache: pass.cache.clone(),
            shared: Rc::default(),
            per_layer_input: None,
        }
    }

    pub(crate) fn bidirectional(pass: &Pass, mask: Option<&Tensor>) -> Self {
        Self { is_causal: false, ..Self::causal(pass, mask) }
    }

    /// For a tower's layer, whose patches have nothing to do with the text's padding and cache.
    pub(crate) fn of_tower(pass: &Pass, mask: Option<&Tensor>) -> Self {
        Self { is_padded: false, cache: None, ..Self::bidirectional(pass, mask) }
    }

    pub(crate) fn with_sinks(&self, sinks: &Tensor) -> Self {
        Self { sinks: Some(sinks.clone()), ..self.clone() }
    }

    /// RoPE on one tensor of `[batch, heads, tokens, head_dim]`.
    pub(crate) fn rotate(&self, x: Tensor) -> Tensor {
        self.rope.iter().fold(x, |x, tables| tables.rotate(&x))
    }

    pub(crate) fn is_flash(&self) -> bool {
        self.attention == Attention::Flash
    }

    pub(crate) fn with_rope(self, rope: Option<&RopeTables>) -> Self {
        Self { rope: rope.cloned(), ..self }
    }

    pub(crate) fn with_position_bias(&self, bias: &Tensor) -> Self {
        Self { position_bias: Some(bias.clone()), ..self.clone() }
    }
}

/// How eager attention turns scores into weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scores {
    /// A softmax in fp32, cast back to the queries' type.
    Fp32Softmax,
    /// The same after soft-capping with a tanh, which keeps one more tensor of scores.
    SoftCapped,
    /// A plain softmax, whose result is left as autocast has it.
    Softmax,
    /// A plain softmax, cast to the values' type.
    SoftmaxThenCast,
    /// The same, with the product of queries and keys in fp32.
    Fp32Product,
}

/// RoPE, the cache, attention and the output projection.
pub(crate) struct Attend {
    pub(crate) scores: Scores,
    pub(crate) dropout: f64,
    /// `None` for a layer that caches nothing, or does so itself.
    pub(crate) cache: Option<CacheSlot>,
    pub(crate) o_proj: Linear,
}

impl Attend {
    /// Takes `[batch, heads, tokens, head_dim]` three times, and returns `[batch, tokens, hidden]`.
    /// Eager attention also returns its weights, which the layer holds to its end.
    pub(crate) fn forward(&self, qkv: [Tensor; 3], context: &Context) -> (Tensor, Option<Tensor>) {
        let qkv = self.rotate_and_cache(qkv, context);
        let (output, weights) = self.attend(&qkv, context);
        (self.project(&output), weights)
    }

    pub(crate) fn project(&self, attended: &Tensor) -> Tensor {
        let [projected] =
            Linear::fused([&self.o_proj], attended).unwrap_or_else(|| [self.o_proj.forward(attended)]);
        projected
    }

    /// The same without the output projection, for a model that has let go of the three by then.
    pub(crate) fn forward_unprojected(
        &self,
        qkv: [Tensor; 3],
        context: &Context,
    ) -> (Tensor, Option<Tensor>) {
        self.attend(&self.rotate_and_cache(qkv, context), context)
    }

    pub(crate) fn rotate_and_cache(&self, qkv: [Tensor; 3], context: &Context) -> [Tensor; 3] {
        let [mut query, mut key, mut value] = qkv;
        if let Some(rope) = &context.rope {
            [query, key] = rope.apply(&query, &key);
        }
        if let (Some(cache), Some(slot)) = (&context.cache, self.cache) {
            [key, value] = cache.update(slot, [&key, &value]);
        }
        [query, key, value]
    }

    /// Attention alone, with no RoPE, cache or projection.
    pub(crate) fn attend(
        &self,
        [query, key, value]: &[Tensor; 3],
        context: &Context,
    ) -> (Tensor, Option<Tensor>) {
        let (output, weights) = match context.attention {
            Attention::Sdpa => (self.sdpa(query, key, value, context), None),
            Attention::Eager => self.eager(query, key, value, context),
            Attention::Flash => {
                let output = flash_attention_2([query, key, value], context.is_padded, self.dropout);
                (output.transpose(1, 2).contiguous(), None)
            }
        };
        let [batch, tokens, heads, head_dim] = output.dims();
        (output.reshape(&[batch, tokens, heads * head_dim]), weights)
    }

    fn sdpa(&self, query: &Tensor, key: &Tensor, value: &Tensor, context: &Context) -> Tensor {
        let masked_bias = context.position_bias.as_ref().map(|bias| masked_bias(bias, context));
        let mask = masked_bias.as_ref().or(context.mask.as_ref());
        let [batch, heads, queries, head_dim] = query.dims();
        let kv_heads = key.shape()[1];
        let group = heads / kv_heads;

        // Without a mask the kernel takes grouped heads as they are. With one, the keys and values are
        // copied for each query head, unless a lone token lets the group stand in for the tokens.
        let value_dim = value.columns();
        let enable_gqa = mask.is_none() && head_dim <= 256 && value_dim == head_dim;
        let [query, key, value] = if enable_gqa {
            [query.clone(), key.clone(), value.clone()]
        } else if queries == 1 {
            [query.reshape(&[batch, kv_heads, group, head_dim]), key.clone(), value.clone()]
        } else {
            [query.clone(), key.repeat_kv(group), value.repeat_kv(group)]
        };
        let output =
            scaled_dot_product_attention(&query, &key, &value, mask, context.is_causal, self.dropout);
        output.then(|output| output.reshape(&[batch, heads, queries, value_dim])).transpose(1, 2).contiguous()
    }

    fn eager(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        context: &Context,
    ) -> (Tensor, Option<Tensor>) {
        let group = query.shape()[1] / key.shape()[1];
        let key = key.repeat_kv(group);
        let value = value.repeat_kv(group);
        let mut weights = match self.scores {
            Scores::Fp32Product => fp32_product(query, &key),
            Scores::Fp32Softmax | Scores::SoftCapped | Scores::Softmax | Scores::SoftmaxThenCast => {
                query.matmul(&key.t()) * Scalar
            }
        };
        if self.scores == Scores::SoftCapped {
            weights = (weights * Scalar).then(Tensor::tanh) * Scalar;
        }
        for added in context.position_bias.iter().chain(&context.mask) {
            weights = weights + added;
        }
        if let Some(sinks) = &context.sinks {
            return self.eager_with_sinks(weights, sinks, &value);
        }
        weights = match self.scores {
            Scores::Fp32Softmax | Scores::SoftCapped => weights.softmax_as(DType::F32).to(query.dtype()),
            Scores::Softmax => weights.then(Tensor::softmax),
            Scores::SoftmaxThenCast | Scores::Fp32Product => weights.then(Tensor::softmax).to(value.dtype()),
        };
        weights = weights.dropout(self.dropout);
        (weights.matmul(&value).transpose(1, 2).contiguous(), Some(weights))
    }

    /// The rest of eager attention in `modeling_gpt_oss.py`.
    fn eager_with_sinks(
        &self,
        mut weights: Tensor,
        sinks: &Tensor,
        value: &Tensor,
    ) -> (Tensor, Option<Tensor>) {
        let [batch, heads, queries, keys] = weights.dims();
        let sinks = sinks.reshape(&[1, heads, 1, 1]).expand(&[batch, heads, queries, 1]);
        let mut combined_logits = Tensor::cat(&[&weights, &sinks], 3);
        combined_logits = combined_logits.minus(&combined_logits.max_last_dim());
        let probs = combined_logits.softmax_as(combined_logits.dtype());
        weights = probs.slice(3, keys).dropout(self.dropout).to(value.dtype());
        (weights.matmul(value).transpose(1, 2).contiguous(), Some(weights))
    }
}

/// sdpa takes one tensor for both, so the mask is written into a copy of the bias.
fn masked_bias(bias: &Tensor, context: &Context) -> Tensor {
    let [_, _, queries, keys] = bias.dims();
    match &context.mask {
        Some(mask) => bias.masked_fill(mask).contiguous(),
        None if context.is_causal && queries > 1 => {
            let causal = Tensor::empty(bias.device(), &[1, 1, queries, keys], DType::Bool);
            bias.masked_fill(&causal).contiguous()
        }
        None => bias.contiguous(),
    }
}

/// `_upcast_and_reordered_attn`, whose `baddbmm` is handed an empty tensor of the result's size.
fn fp32_product(query: &Tensor, key: &Tensor) -> Tensor {
    let [batch, heads, queries, head_dim] = query.dims();
    let keys = key.shape()[2];
    let _preallocated = Tensor::empty(query.device(), &[batch, heads, queries, keys], DType::F32);
    let flat_query = query.reshape(&[1, batch * heads, queries, head_dim]);
    let flat_key = key.t().reshape(&[1, batch * heads, head_dim, keys]);
    let query = flat_query.to(DType::F32);
    let key = flat_key.to(DType::F32);
    query.device().without_autocast(|| query.matmul(&key)).reshape(&[batch, heads, queries, keys])
}
