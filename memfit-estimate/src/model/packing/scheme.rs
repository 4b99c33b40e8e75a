//! How one matrix is laid out, by the libraries that write quantized checkpoints.

use crate::step::Matrix;
use crate::tensor::product;

/// A side of a block that is as long as the matrix.
pub(super) const WHOLE: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scheme {
    /// Numbers with a scale for each `group` of inputs, or for all of them. GPTQ also keeps each input's group.
    Grouped { bits: u64, group: Option<u64>, scale_bits: u64, has_zeros: bool, has_index: bool },
    /// A byte each, with an fp32 scale for each block of outputs by inputs.
    Bytes([u64; 2]),
    /// 4 bits, with a byte for each 32.
    Mxfp4,
    /// bitsandbytes' 4 bits, with a scale for each 64 that may itself be packed.
    FourBits { is_double: bool },
}

impl Scheme {
    /// The packed size with its scales.
    pub(super) fn bytes(self, matrix: &Matrix) -> u64 {
        let &Matrix { inputs, outputs, copies, .. } = matrix;
        let values = product(&[inputs, outputs]);
        let parts = match self {
            Self::Grouped { bits, group, scale_bits, has_zeros, has_index } => {
                let scales = product(&[inputs.div_ceil(group.unwrap_or(inputs).max(1)), outputs]);
                let zero_bits = if has_zeros { bits } else { 0 };
                let index = if has_index { product(&[inputs, 4]) } else { 0 };
                [product(&[values, bits]) / 8, product(&[scales, scale_bits + zero_bits]) / 8, index]
            }
            Self::Bytes([rows, columns]) => {
                [values, product(&[outputs.div_ceil(rows), inputs.div_ceil(columns), 4]), 0]
            }
            Self::Mxfp4 => [values / 2, values / 32, 0],
            Self::FourBits { is_double: true } => [values / 2, values / 64, values.div_ceil(64 * 256) * 4],
            Self::FourBits { is_double: false } => [values / 2, values / 64 * 4, 0],
        };
        product(&[parts.into_iter().fold(0, u64::saturating_add), copies])
    }
}
