//! Causal self-attention with RoPE and grouped queries. After `LlamaAttention`.

use super::layer::{LoadedMixer, Mixer};
use super::sizes::Sizes;
use crate::error::Error;
use crate::model::blocks::{Attend, Heads, RmsNorm, RmsNormKind, Rope, RopeKind, Scores};
use crate::model::config::Config;
use crate::nn::{Linear, Scope, Span};
use crate::tensor::{Scalar, Tensor};

#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct SelfAttention {
    pub(in crate::model) hidden_size: u64,
    pub(in crate::model) heads: Heads,
    pub(in crate::model) span: Span,
    pub(in crate::model) rope: Rope,
    /// Whether one layer, `qkv_proj`, makes queries, keys and values. It comes after `o_proj`, and has no norms.
    pub(in crate::model) fused: bool,
    pub(in crate::model) qkv_bias: bool,
    pub(in crate::model) o_bias: bool,
    pub(in crate::model) qk_norm: Option<(QkNorm, RmsNormKind)>,
    /// Whether `q_proj` also makes a gate for attention's output.
    pub(in crate::model) output_gate: bool,
    /// Whether each head has a learned score beside those of the keys.
    pub(in crate::model) sinks: bool,
    /// Whether queries are multiplied by a number for each position.
    pub(in crate::model) scales_queries: bool,
    pub(in crate::model) scores: Scores,
    pub(in crate::model) dropout: f64,
}

/// Where `q_norm` and `k_norm` are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::model) enum QkNorm {
    /// To each head, as soon as its projection is made.
    PerHead,
    /// To each head, once all three projections are made.
    PerHeadLast,
    /// Across all heads.
    AcrossHeads,
}

impl SelfAttention {
    /// Full attention with no biases and no norms, and the config's `attention_dropout`.
    pub(in crate::model) fn read(config: &Config, sizes: Sizes) -> Result<Self, Error> {
        Ok(Self {
            hidden_size: sizes.hidden_size,
            heads: sizes.heads,
            span: Span::Full,
            rope: Rope::new(RopeKind::Whole, sizes.heads.head_dim),
            fused: false,
            qkv_bias: false,
            o_bias: false,
            qk_norm: None,
            output_gate: false,
            sinks: false,
            scales_queries: false,
            scores: Scores::Fp32Softmax,
            dropout: config.share("attention_dropout", 0.0)?,
        })
    }

    /// The same, with a bias in all four projections if the config's `attention_bias` says so.
    pub(in crate::model) fn read_with_bias(config: &Config, sizes: Sizes) -> Result<Self, Error> {
        let bias = config.flag("attention_bias", false)?;
        Ok(Self { qkv_bias: bias, o_bias: bias, ..Self::read(config, sizes)? })
    }

    fn load_attend(&self, scope: &Scope) -> Attend {
        Attend {
            scores: self.scores,
            dropout: self.dropout,
            cache: Some(self.heads.cache(scope, self.span)),
            o_proj: scope.linear("o_proj", self.heads.query_size(), self.hidden_size, self.o_bias),
        }
    }

    fn load_fused(&self, scope: &Scope) -> LoadedMixer {
        let heads = self.heads;
        let widths = [heads.query_size(), heads.kv_size(), heads.kv_size()];
        let attend = self.load_attend(scope);
        let qkv_proj = scope.linear("qkv_proj", self.hidden_size, widths.iter().sum(), self.qkv_bias);
        Box::new(move |x, context| {
            // This lives to the end, even once the cache has taken copies.
            let qkv = qkv_proj.forward(x);
            let parts = widths.map(|width| qkv.slice(2, width));
            attend.forward(parts.map(|part| heads.split(&part)), context)
        })
    }

    fn load_separate(&self, scope: &Scope) -> LoadedMixer {
        let Self { hidden_size, heads, qkv_bias, .. } = *self;
        let query_size = heads.query_size() * if self.output_gate { 2 } else { 1 };
        let q_proj = scope.linear("q_proj", hidden_size, query_size, qkv_bias);
        let k_proj = scope.linear("k_proj", hidden_size, heads.kv_size(), qkv_bias);
        let v_proj = scope.linear("v_proj", hidden_size, heads.kv_size(), qkv_bias);
        let attend = self.load_attend(scope);
        let norms = self.qk_norm.map(|(place, kind)| {
            let [query_size, key_size] = match place {
                QkNorm::PerHead | QkNorm::PerHeadLast => [heads.head_dim; 2],
                QkNorm::AcrossHeads => [heads.query_size(), heads.kv_size()],
            };
            let q_norm = RmsNorm::load(&scope.at("q_norm"), query_size, kind);
            let k_norm = RmsNorm::load(&scope.at("k_norm"), key_size, kind);
            QkNorms { place, q_norm, k_norm }
        });
        let projections = Projections { heads, q_proj, k_proj, v_proj, norms };
        if self.sinks {
            let sinks = scope.parameter("sinks", &[heads.num_heads]);
            return Box::new(move |x, context| {
                attend.forward(projections.forward(x), &context.with_sinks(&sinks))
            });
        }
        if self.output_gate {
            return Box::new(move |x, context| {
                let (qkv, gate) = projections.with_gate(x);
                let qkv = attend.rotate_and_cache(qkv, context);
                let (mut output, weights) = attend.attend(&qkv, context);
                output = &output * gate.sigmoid();
                (attend.project(&output), weights)
            });
        }
        if self.scales_queries {
            return Box::new(move |x, context| {
                let [mut query, key, value] = attend.rotate_and_cache(projections.forward(x), context);
                query = query * Scalar;
                let qkv = [query, key, value];
                let (output, weights) = attend.attend(&qkv, context);
                (attend.project(&output), weights)
            });
        }
        Box::new(move |x, context| attend.forward(projections.forward(x), context))
    }
}

impl Mixer for SelfAttention {
    fn load(&self, layer: &Scope) -> LoadedMixer {
        let scope = layer.at("self_attn");
        if self.fused { self.load_fused(&scope) } else { self.load_separate(&scope) }
    }

    fn mask(&self) -> Option<Span> {
        Some(self.span)
    }

    fn rope(&self) -> Option<Rope> {
        Some(self.rope)
    }
}

struct Projections {
    heads: Heads,
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    norms: Option<QkNorms>,
}

struct QkNorms {
    place: QkNorm,
    q_norm: RmsNorm,
    k_norm: RmsNorm,
}

impl Projections {
    /// As [`Self::forward`] for a `q_proj` of twice the width, whose other half is the gate.
    fn with_gate(&self, x: &Tensor) -> ([Tensor; 3], Tensor) {
        let Self { heads, q_proj, k_proj, v_proj, norms } = self;
        let [batch, tokens, _] = x.dims();
        let doubled = [batch, tokens, heads.num_heads, 2 * heads.head_dim];
        let [mut query, mut gate] = q_proj.forward(x).reshape(&doubled).chunk();
        gate = gate.reshape(&[batch, tokens, heads.query_size()]);
        if let Some(norms) = norms {
            query = norms.q_norm.forward(&query);
        }
        let mut key = heads.unflatten(&k_proj.forward(x));
        if let Some(norms) = norms {
            key = norms.k_norm.forward(&key);
        }
        ([query.transpose(1, 2), key.transpose(1, 2), heads.split(&v_proj.forward(x))], gate)
    }

    /// The query, key and value, each `[batch, heads, tokens, head_dim]`.
    fn forward(&self, x: &Tensor) -> [Tensor; 3] {
        let Self { heads, q_proj, k_proj, v_proj, .. } = self;
        // axolotl's kernel makes all three at once. Otherwise each is made as it is needed.
        let mut fused = Linear::fused([q_proj, k_proj, v_proj], x).into_iter().flatten();
        let mut project = |projection: &Linear| fused.next().unwrap_or_else(|| projection.forward(x));
        let Some(QkNorms { place, q_norm, k_norm }) = &self.norms else {
            return [q_proj, k_proj, v_proj].map(|projection| heads.split(&project(projection)));
        };
        match place {
            QkNorm::PerHead => {
                let query = q_norm.forward(&heads.unflatten(&project(q_proj))).transpose(1, 2);
                let key = k_norm.forward(&heads.unflatten(&project(k_proj))).transpose(1, 2);
                [query, key, heads.split(&project(v_proj))]
            }
            QkNorm::PerHeadLast => {
                let [mut query, mut key, value] =
                    [q_proj, k_proj, v_proj].map(|projection| heads.split(&project(projection)));
                query = q_norm.forward(&query);
                key = k_norm.forward(&key);
                [query, key, value]
            }
            QkNorm::AcrossHeads => {
                let query = q_norm.forward(&project(q_proj));
                let key = k_norm.forward(&project(k_proj));
                [query, key, project(v_proj)].map(|projected| heads.split(&projected))
            }
        }
    }
}
