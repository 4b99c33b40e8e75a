//! How a quantized matrix is laid out, by the libraries that write such checkpoints.

use std::collections::BTreeMap;

use crate::arithmetic::{product, sum};
use crate::tensor::Bnb4Bit;

/// A side of a block that is as long as the matrix.
pub(crate) const WHOLE: u64 = u64::MAX;

/// The scheme of each quantized matrix, by its path.
pub(crate) type Schemes = BTreeMap<String, Scheme>;

/// A weight that a checkpoint may hold quantized.
#[derive(Clone, Debug)]
pub(crate) struct Matrix {
    /// That of its linear layer, or of the parameter for all experts.
    pub(crate) path: String,
    pub(crate) kind: MatrixKind,
    pub(crate) in_features: u64,
    pub(crate) out_features: u64,
    /// One for each expert.
    pub(crate) copies: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MatrixKind {
    Linear,
    /// A linear layer in an encoder for images or sound.
    Tower,
    Experts,
    /// A head that is not tied to the embeddings.
    LmHead,
}

impl Matrix {
    /// Whether it is an `nn.Linear` other than the head, which is what bitsandbytes replaces.
    pub(crate) fn is_plain_linear(&self) -> bool {
        matches!(self.kind, MatrixKind::Linear | MatrixKind::Tower)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scheme {
    /// Numbers with a scale for each group of inputs, or for all of them. GPTQ also keeps each input's group.
    Grouped {
        bits: u64,
        group_size: Option<u64>,
        scale_bits: u64,
        has_zeros: bool,
        has_g_idx: bool,
    },
    /// A byte each, with an fp32 scale for each `block` of outputs by inputs.
    EightBit {
        block: [u64; 2],
    },
    /// 4 bits, with a byte for each 32.
    Mxfp4,
    Bnb4Bit(Bnb4Bit),
}

impl Scheme {
    /// The matrix's size with its scales.
    pub(crate) fn bytes(self, matrix: &Matrix) -> u64 {
        let Matrix { in_features, out_features, copies, .. } = *matrix;
        let values = product(&[in_features, out_features]);
        let bytes = match self {
            Self::Grouped { bits, group_size, scale_bits, has_zeros, has_g_idx } => {
                let groups = in_features.div_ceil(group_size.unwrap_or(in_features).max(1));
                let zero_bits = if has_zeros { bits } else { 0 };
                let qweight = product(&[values, bits]) / 8;
                let scales_and_zeros = product(&[groups, out_features, scale_bits + zero_bits]) / 8;
                let g_idx = if has_g_idx { product(&[in_features, 4]) } else { 0 };
                sum([qweight, scales_and_zeros, g_idx])
            }
            Self::EightBit { block: [rows, columns] } => {
                let scales = product(&[out_features.div_ceil(rows), in_features.div_ceil(columns), 4]);
                sum([values, scales])
            }
            Self::Mxfp4 => values / 2 + values / 32,
            Self::Bnb4Bit(settings) => settings.bytes(values),
        };
        product(&[bytes, copies])
    }
}
