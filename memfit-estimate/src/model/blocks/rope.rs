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
    /// The whole head, from two fp32 copies of it.
    OfFp32Copies,
    /// Each half of the head by itself, with tables of half its size.
    Halves,
    /// The same for its even and its odd numbers.
    Interleaved,
    /// As complex numbers in fp32.
    Complex,
}

/// The settings of RoPE that matter to memory. However the frequencies are scaled, they cost the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rope {
    pub(crate) kind: RopeKind,
    pub(crate) head_dim: u64,
    pub(crate) partial_rotary_factor: f64,
    /// Layers with the same name share their tables. Some models have a `rope_theta` for each type of layer.
    pub(crate) name: &'static str,
    /// Whether each token has a time, a height and a width (M-RoPE). Each sequence then has tables of its own.
    pub(crate) is_multimodal: bool,
}

impl Rope {
    pub(crate) fn new(kind: RopeKind, head_dim: u64) -> Self {
        Self { kind, head_dim, partial_rotary_factor: 1.0, name: "default", is_multimodal: false }
    }

    pub(crate) fn load(self, scope: &Scope) -> RotaryEmbedding {
        let rotary_dim = (self.head_dim as f64 * self.partial_rotary_factor) as u64;
        let inv_freq = scope.buffer(&[rotary_dim.div_ceil(2).min(self.head_dim / 2)], DType::F32);
        let is_whole = self.partial_rotary_factor == 1.0;
        let kind = if scope.has_liger() && is_whole { RopeKind::Fused } else { self.kind };
        RotaryEmbedding {
            kind,
            is_multimodal: self.is_multimodal,
            _original_inv_freq: inv_freq.empty_like(),
            inv_freq,
        }
    }
}

pub(crate) struct RotaryEmbedding {
    kind: RopeKind,
    is_multimodal: bool,
    inv_freq: Tensor,
    /// What dynamic scaling goes back to.
    _original_inv_freq: Tensor,
}

impl RotaryEmbedding {
    /// The tables for `[rows, tokens]` positions in a `batch`, and hidden states of `dtype`.
    pub(crate) fn forward(&self, position_ids: &Tensor, batch: u64, dtype: DType) -> RopeTables {
        let [rows, tokens] = position_ids.dims();
        let scaled = |angles: &Tensor| angles.empty_like() * Scalar;
        let kind = self.kind;
        if self.is_multimodal {
            let freqs = self.inv_freq.new_empty(&[3, batch, tokens, self.inv_freq.numel()]);
            let by_axis = [scaled(&freqs), scaled(&freqs)];
            let [cos, sin] = by_axis.map(|table| table.new_empty(&[batch, 1, tokens, 2 * table.columns()]));
            return RopeTables { cos: cos.to(dtype), sin: sin.to(dtype), kind };
        }
        let freqs = position_ids.reshape(&[rows, 1, tokens, 1]).to(DType::F32) * &self.inv_freq;
        let angles = if kind == RopeKind::Halves { freqs.clone() } else { Tensor::cat(&[&freqs, &freqs], 3) };
        let cos = scaled(&angles);
        if kind == RopeKind::Complex {
            return RopeTables { sin: cos.clone(), cos, kind };
        }
        let sin = scaled(&angles);
        let dtype = if kind == RopeKind::WholeInFp32 { DType::F32 } else { dtype };
        RopeTables { cos: cos.to(dtype), sin: sin.to(dtype), kind }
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
    pub(crate) fn of_last_token(&self) -> Self {
        let last = |table: &Tensor| table.slice(table.shape().len() - 2, 1);
        Self { cos: last(&self.cos), sin: last(&self.sin), kind: self.kind }
    }

    /// A tower's tables, for `[rows, tokens]` patches that each have a height and a width.
    pub(crate) fn axial(like: &Tensor, [rows, tokens]: [u64; 2], head_dim: u64, dtype: DType) -> Self {
        let freqs = Tensor::empty(like.device(), &[rows, tokens, head_dim / 2], DType::F32);
        let by_axis = [freqs.empty_like() * Scalar, freqs.empty_like() * Scalar];
        let [cos, sin] = by_axis.map(|table| table.new_empty(&[rows, 1, tokens, head_dim]));
        Self { cos: cos.to(dtype), sin: sin.to(dtype), kind: RopeKind::Whole }
    }

    /// Rotates each half of a head by itself, as for a patch's height and width.
    pub(crate) fn rotate_each_half(&self, x: &Tensor) -> Tensor {
        let half = x.columns() / 2;
        let tables = Self { cos: self.cos.slice(3, half), sin: self.sin.slice(3, half), kind: self.kind };
        let [first, second] = x.chunk().map(|part| tables.rotate(&part).transpose(1, 2));
        Tensor::cat(&[&first, &second], 3).transpose(1, 2)
    }

    /// Rotates a query and a key of `[batch, heads, tokens, head_dim]`.
    pub(crate) fn apply(&self, query: &Tensor, key: &Tensor) -> [Tensor; 2] {
        match self.kind {
            RopeKind::Whole => [self.rotate(query), self.rotate(key)],
            RopeKind::Fused => [query.fused_rope(), key.fused_rope()],
            RopeKind::WholeInFp32 => {
                let rotated_query = self.rotate(query);
                let rotated_key = self.rotate(key);
                [rotated_query.to(query.dtype()), rotated_key.to(key.dtype())]
            }
            RopeKind::OfFp32Copies => {
                let rotate = |x: &Tensor| {
                    let first = x.to(DType::F32).then(|x| x * &self.cos);
                    first + x.to(DType::F32).then(rotate_half) * &self.sin
                };
                let rotated = [rotate(query), rotate(key)];
                rotated.each_ref().map(|x| x.to(query.dtype()))
            }
            RopeKind::Halves => [query, key].map(|x| self.rotate_pairs(x.chunk())),
            RopeKind::Interleaved => {
                [query, key].map(|x| self.rotate_pairs([x.every_other(3), x.every_other(3)]))
            }
            RopeKind::Complex => {
                let widened = [query, key].map(|x| x.to(DType::F32));
                widened.each_ref().map(|x| (x * &self.cos).then(|rotated| rotated.to(query.dtype())))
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

    fn rotate_pairs(&self, [first, second]: [Tensor; 2]) -> Tensor {
        let [cos, sin] = [&self.cos, &self.sin].map(|table| table.slice(3, first.columns()));
        let new_first = (&first * &cos).minus(&(&second * &sin));
        let new_second = &second * &cos + &first * &sin;
        Tensor::cat(&[&new_first, &new_second], 3)
    }

    pub(crate) fn rotate(&self, x: &Tensor) -> Tensor {
        x * &self.cos + rotate_half(x) * &self.sin
    }
}

fn rotate_half(x: &Tensor) -> Tensor {
    let half = x.columns() / 2;
    let first = x.slice(3, half);
    let second = x.slice(3, x.columns() - half);
    Tensor::cat(&[&second.neg(), &first], 3)
}
