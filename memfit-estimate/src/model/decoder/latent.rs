//! Multi-head latent attention, after `DeepseekV3Attention`. The cache holds one short vector for each token, and
//! every pass expands all of it into keys and values again.

use super::layer::{LoadedMixer, Mixer};
use crate::model::blocks::{Attend, Context, RmsNorm, RmsNormKind, Rope, RopeKind, Scores};
use crate::nn::{CacheLayer, CacheSlot, Linear, Module, Scope, Span};
use crate::tensor::Tensor;

const NORM: RmsNormKind = RmsNormKind::CastThenScale;

#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct LatentAttention {
    pub(in crate::model) hidden_size: u64,
    pub(in crate::model) num_heads: u64,
    /// `None` if one layer makes the queries.
    pub(in crate::model) q_lora_rank: Option<u64>,
    pub(in crate::model) kv_lora_rank: u64,
    pub(in crate::model) qk_nope_head_dim: u64,
    pub(in crate::model) qk_rope_head_dim: u64,
    pub(in crate::model) v_head_dim: u64,
    pub(in crate::model) bias: bool,
    pub(in crate::model) rope: RopeKind,
    pub(in crate::model) dropout: f64,
}

impl LatentAttention {
    fn load_queries(&self, scope: &Scope) -> Module {
        let query_size = self.num_heads * (self.qk_nope_head_dim + self.qk_rope_head_dim);
        let Some(rank) = self.q_lora_rank else {
            let q_proj = scope.linear("q_proj", self.hidden_size, query_size, false);
            return Box::new(move |x| q_proj.forward(x));
        };
        let q_a_proj = scope.linear("q_a_proj", self.hidden_size, rank, self.bias);
        let norm = RmsNorm::load(&scope.at("q_a_layernorm"), rank, NORM);
        let q_b_proj = scope.linear("q_b_proj", rank, query_size, false);
        Box::new(move |x| q_a_proj.forward(x).then(|h| norm.forward(h)).then(|h| q_b_proj.forward(h)))
    }
}

impl Mixer for LatentAttention {
    fn load(&self, layer: &Scope) -> LoadedMixer {
        let Self { hidden_size, num_heads, kv_lora_rank, v_head_dim, bias, .. } = *self;
        let scope = layer.at("self_attn");
        let latent_size = kv_lora_rank + self.qk_rope_head_dim;
        scope.declare_attention_heads(num_heads);
        let loaded = Loaded {
            spec: *self,
            queries: self.load_queries(&scope),
            kv_a_proj: scope.linear("kv_a_proj_with_mqa", hidden_size, latent_size, bias),
            kv_a_layernorm: RmsNorm::load(&scope.at("kv_a_layernorm"), kv_lora_rank, NORM),
            kv_b_proj: scope.linear(
                "kv_b_proj",
                kv_lora_rank,
                num_heads * (self.qk_nope_head_dim + v_head_dim),
                false,
            ),
            attend: Attend {
                scores: Scores::Fp32Softmax,
                dropout: self.dropout,
                cache: None,
                o_proj: scope.linear("o_proj", num_heads * v_head_dim, hidden_size, bias),
            },
            cache: scope.cache(CacheLayer::Latent { dim: latent_size }),
        };
        Box::new(move |x, context| loaded.forward(x, context))
    }

    fn mask(&self) -> Option<Span> {
        Some(Span::Full)
    }

    fn rope(&self) -> Option<Rope> {
        Some(Rope::new(self.rope, self.qk_rope_head_dim))
    }
}

struct Loaded {
    spec: LatentAttention,
    queries: Module,
    kv_a_proj: Linear,
    kv_a_layernorm: RmsNorm,
    kv_b_proj: Linear,
    attend: Attend,
    cache: CacheSlot,
}

impl Loaded {
    fn forward(&self, x: &Tensor, context: &Context) -> (Tensor, Option<Tensor>) {
        let LatentAttention {
            num_heads, kv_lora_rank, qk_nope_head_dim: nope, qk_rope_head_dim: rope, ..
        } = self.spec;
        let [batch, tokens, _] = x.dims();
        let query = (self.queries)(x).reshape(&[batch, tokens, num_heads, nope + rope]).transpose(1, 2);
        let [q_pass, mut q_rot] = query.split_columns([nope, rope]);

        let compressed = self.kv_a_proj.forward(x);
        let [mut latent, mut k_rot] = compressed.split_columns([kv_lora_rank, rope]);
        latent = self.kv_a_layernorm.forward(&latent).reshape(&[batch, 1, tokens, kv_lora_rank]);
        k_rot = k_rot.reshape(&[batch, 1, tokens, rope]);
        if let Some(tables) = &context.rope {
            [q_rot, k_rot] = tables.apply(&q_rot, &k_rot);
        }
        if let Some(cache) = &context.cache {
            [latent, k_rot] = cache.update(self.cache, [&latent, &k_rot]);
        }

        let query = Tensor::cat(&[&q_pass, &q_rot], 3);
        let [key, value] = self.expand(&latent, &k_rot);
        let qkv = [query, key, value];
        let (output, weights) = self.attend.attend(&qkv, context);
        (self.attend.project(&output), weights)
    }

    /// `expand_kv`.
    fn expand(&self, latent: &Tensor, k_rot: &Tensor) -> [Tensor; 2] {
        let LatentAttention { num_heads, qk_nope_head_dim: nope, v_head_dim, .. } = self.spec;
        let [batch, _, keys, rope] = k_rot.dims();
        let expanded = self.kv_b_proj.forward(latent).reshape(&[batch, keys, num_heads, nope + v_head_dim]);
        let [k_nope, value] = expanded.transpose(1, 2).split_columns([nope, v_head_dim]);
        let k_rot = k_rot.expand(&[batch, num_heads, keys, rope]);
        let key = expanded.new_empty(&[batch, num_heads, keys, nope + rope]);
        [key.assign_part(&k_nope).assign_part(&k_rot), value]
    }
}
