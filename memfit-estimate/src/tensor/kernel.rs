//! The attention kernels that an estimate reports.

use serde::{Deserialize, Serialize};

/// A kernel behind PyTorch's `scaled_dot_product_attention`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum AttentionKernel {
    /// Linear in the sequence. Needs compute capability 8, 16-bit inputs and no mask.
    Flash,
    /// Linear in the sequence, but for the mask that each layer keeps.
    MemoryEfficient,
    /// Plain operators in fp32, which keep a score for each pair of tokens in each head.
    Quadratic,
}

impl std::fmt::Display for AttentionKernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
