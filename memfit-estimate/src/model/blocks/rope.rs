//! Rotary position embeddings: each model's `…RotaryEmbedding` and `apply_rotary_pos_emb`.

use crate::nn::Scope;
use crate::tensor::{DType, Scalar, Tensor};

/// How the rotation is written out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RopeKind {
    /// The whole head, in the model's type.
    Whole,
    /// The whole head in fp32, cast back afterwards.
    WholeInFp32,
    /// The whole head, by Liger-Kernel.
    Fused,
    /// The first part of the head, joined to the rest at once.
    Partial,
    /// The first part of the head, joined to the rest only after both query and key are rotated.
    PartialJoinedLast,
}

/// The settings of RoPE that matter to memory. However the frequencies are scaled, they cost the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rope {
    pub(crate) kind: RopeKind,
    pub(crate) head_dim: u64,
    pub(crate) partial_rotary_factor: f64,
    /// Layers with the same name share their tables. Some models have a `rope_theta` for each type of layer.
    pub(crate) name: &'static str,
}

impl Rope {
    pub(crate) fn new(kind: RopeKind, head_dim: u64) -> Self {
        Self { kind, head_dim, partial_rotary_factor: 1.0, name: "default" }
    }

    pub(crate) fn load(self, scope: &Scope) -> RotaryEmbedding {
        let rotary_dim = (self.head_dim as f64 * self.partial_rotary_factor) as u64;
        let inv_freq = scope.buffer(&[rotary_dim.div_ceil(2).min(self.head_dim / 2)], DType::F32);
        let is_whole = self.partial_rotary_factor == 1.0;
        let kind = if scope.has_liger() && is_whole { RopeKind::Fused } else { self.kind };
        RotaryEmbedding { kind, _original_inv_freq: inv_freq.empty_like(), inv_freq }
    }
}

pub(crate) struct RotaryEmbedding {
    kind: RopeKind,
    inv_freq: Tensor,
    /// What dynamic scaling goes back to.
    _original_inv_freq: Tensor,
}

impl RotaryEmbedding {
    /// The tables for `[rows, tokens]` positions and hidden states of `dtype`.
    pub(crate) fn forward(&self, position_ids: &Tensor, dtype: DType) -> RopeTables {
        let [rows, tokens] = position_ids.dims();
        let freqs = position_ids.reshape(&[rows, 1, tokens, 1]).to(DType::F32) * &self.inv_freq;
        let angles = Tensor::cat(&[&freqs, &freqs], 3);
        let cos = angles.empty_like() * Scalar;
        let sin = angles.empty_like() * Scalar;
        let dtype = if self.kind == RopeKind::WholeInFp32 { DType::F32 } else { dtype };
        RopeTables { cos: cos.to(dtype), sin: sin.to(dtype), kind: self.kind }
    }
}

/// transformers' `position_embeddings`, which layers share.
#[derive(Clone)]
pub(crate) struct RopeTables {
    cos: Tensor,
    sin: Tensor,
    kind: RopeKind,
}

impl RopeTables {
    /// Rotates a query and a key of `[batch, heads, tokens, head_dim]`.
    pub(super) fn apply(&self, query: &Tensor, key: &Tensor) -> [Tensor; 2] {
        match self.kind {
            RopeKind::Whole => [self.rotate(query), self.rotate(key)],
            RopeKind::Fused => [query.fused_rope(), key.fused_rope()],
            RopeKind::WholeInFp32 => {
                let rotated_query = self.rotate(query);
                let rotated_key = self.rotate(key);
                [rotated_query.to(query.dtype()), rotated_key.to(key.dtype())]
            }
            RopeKind::Partial => {
                let parts = [self.split(query), self.split(key)];
                parts.map(|[rotary, rest]| Tensor::cat(&[&self.rotate(&rotary), &rest], 3))
            }
            RopeKind::PartialJoinedLast => {
                let parts = [self.split(query), self.split(key)];
                let parts = parts.map(|[rotary, rest]| [self.rotate(&rotary), rest]);
                parts.map(|[rotated, rest]| Tensor::cat(&[&rotated, &rest], 3))
            }
        }
    }

    /// The part of each head that is rotated, and the rest.
    fn split(&self, x: &Tensor) -> [Tensor; 2] {
        let rotary_dim = self.cos.columns();
        [x.slice(3, rotary_dim), x.slice(3, x.columns() - rotary_dim)]
    }

    fn rotate(&self, x: &Tensor) -> Tensor {
        x * &self.cos + rotate_half(x) * &self.sin
    }
}

fn rotate_half(x: &Tensor) -> Tensor {
    let half = x.columns() / 2;
    let first = x.slice(3, half);
    let second = x.slice(3, x.columns() - half);
    Tensor::cat(&[&second.neg(), &first], 3)
}
