//! The sizes in a DeepSpeed config that decide how much it holds at once.

use serde::{Deserialize, Serialize};

/// What DeepSpeed's `zero_optimization` sets beside the stage. Sizes count values, not bytes. `None` is `"auto"`,
/// which transformers works out from the model's hidden size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ZeroSizes {
    /// Gradients are reduced so many at a time.
    pub reduce_bucket_size: Option<u64>,
    /// Whether stages 1 and 2 fill a second bucket meanwhile.
    pub overlap_comm: bool,
    /// Stage 3 updates so many weights at a time.
    pub sub_group_size: u64,
    /// Stage 3 gathers so many weights ahead.
    pub prefetch_bucket_size: Option<u64>,
    /// It gathers none ahead while it holds so many.
    pub max_live_parameters: u64,
    /// It keeps a weight that is needed again within so many others.
    pub max_reuse_distance: u64,
}

/// DeepSpeed's own, from `runtime/zero/config.py`.
impl Default for ZeroSizes {
    fn default() -> Self {
        Self {
            reduce_bucket_size: Some(500_000_000),
            overlap_comm: false,
            sub_group_size: 1_000_000_000,
            prefetch_bucket_size: Some(50_000_000),
            max_live_parameters: 1_000_000_000,
            max_reuse_distance: 1_000_000_000,
        }
    }
}
