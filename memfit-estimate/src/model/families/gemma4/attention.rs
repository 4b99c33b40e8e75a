//! `Gemma4TextAttention`.

use crate::model::blocks::{Attend, Context, Heads, RmsNorm, RmsNormKind, Rope, RopeKind, Scores};
use crate::model::decoder::{LoadedMixer, Mixer};
use crate::nn::{CacheSlot, Linear, Scope, Span};
use crate::tensor::Tensor;

/// Where a layer's keys and values come from: `kv_sharing_modes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeysAndValues {
    Own,
    /// They are its own, and later layers read them too.
    Stored,
    Reused,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Attention {
    pub(super) hidden_size: u64,
    pub(super) heads: Heads,
    pub(super) span: Span,
    /// Whether `k_proj` makes the values too.
    pub(super) keys_are_values: bool,
    pub(super) keys_and_values: KeysAndValues,
    pub(super) bias: bool,
    pub(super) dropout: f64,
}

impl Mixer for Attention {
    fn load(&self, layer: &Scope) -> LoadedMixer {
        let Self { hidden_size, heads, bias, .. } = *self;
        let scope = layer.at("self_attn");
        let norm = |name| RmsNorm::load(&scope.at(name), heads.head_dim, RmsNormKind::ScaleInFp32);
        let loaded = Loaded {
            spec: *self,
            q_proj: scope.linear("q_proj", hidden_size, heads.query_size(), bias),
            q_norm: norm("q_norm"),
            own: (self.keys_and_values != KeysAndValues::Reused).then(|| Own {
                k_norm: norm("k_norm"),
                k_proj: scope.linear("k_proj", hidden_size, heads.kv_size(), bias),
                v_proj: (!self.keys_are_values)
                    .then(|| scope.linear("v_proj", hidden_size, heads.kv_size(), bias)),
                cache: heads.cache(&scope, self.span),
            }),
            attend: Attend {
                scores: Scores::Fp32Softmax,
                dropout: self.dropout,
                cache: None,
                o_proj: scope.linear("o_proj", heads.query_size(), hidden_size, bias),
            },
        };
        Box::new(move |x, context| loaded.forward(x, context))
    }

    fn mask(&self) -> Option<Span> {
        Some(self.span)
    }

    fn rope(&self) -> Option<Rope> {
        let name = if self.span == Span::Full { "full_attention" } else { "sliding_attention" };
        Some(Rope { name, ..Rope::new(RopeKind::Whole, self.heads.head_dim) })
    }
}

struct Loaded {
    spec: Attention,
    q_proj: Linear,
    q_norm: RmsNorm,
    own: Option<Own>,
    attend: Attend,
}

struct Own {
    k_norm: RmsNorm,
    k_proj: Linear,
    v_proj: Option<Linear>,
    cache: CacheSlot,
}

impl Loaded {
    fn forward(&self, x: &Tensor, context: &Context) -> (Tensor, Option<Tensor>) {
        let mut query = self.spec.heads.unflatten(&self.q_proj.forward(x));
        query = self.q_norm.forward(&query);
        query = context.rotate(query.transpose(1, 2));
        let [key, value] = self.keys_and_values(x, context);
        let qkv = [query, key, value];
        let (output, weights) = self.attend.attend(&qkv, context);
        (self.attend.project(&output), weights)
    }

    fn keys_and_values(&self, x: &Tensor, context: &Context) -> [Tensor; 2] {
        let Attention { heads, span, keys_and_values, .. } = self.spec;
        let Some(own) = &self.own else { return context.shared.borrow()[&span].clone() };
        let mut key = heads.unflatten(&own.k_proj.forward(x));
        let mut value =
            own.v_proj.as_ref().map_or_else(|| key.clone(), |v_proj| heads.unflatten(&v_proj.forward(x)));
        key = own.k_norm.forward(&key);
        key = context.rotate(key.transpose(1, 2));
        value = RmsNorm::unscaled(&value).transpose(1, 2);
        if let Some(cache) = &context.cache {
            [key, value] = cache.update(own.cache, [&key, &value]);
        }
        // A checkpoint's second run leaves those of the first in place.
        if keys_and_values == KeysAndValues::Stored {
            context.shared.borrow_mut().entry(span).or_insert_with(|| [key.clone(), value.clone()]);
        }
        [key, value]
    }
}
