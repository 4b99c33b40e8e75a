//! The GGUF that turns images or sound into tokens for another (`tools/mtmd/clip.cpp`).

use crate::arithmetic::LARGEST_SIZE;
use crate::weights::Weights;

/// A tower that takes images of any size makes up to 4,096 tokens of one, each of four patches.
const MOST_PATCHES: u64 = 4 * 4096;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Projector {
    pub(crate) bytes: u64,
    /// Of its largest image. This and the widths are 0 if it takes only sound.
    pub(crate) patches: u64,
    pub(crate) hidden_size: u64,
    pub(crate) intermediate_size: u64,
    pub(crate) heads: u64,
}

impl Projector {
    pub(in crate::model) fn read(weights: &Weights) -> Self {
        let size = |key: &str| {
            let numbers = weights.gguf_header().and_then(|it| it.numbers.get(&format!("clip.vision.{key}")));
            numbers.and_then(|numbers| numbers.first()).map_or(0, |&size| size.min(LARGEST_SIZE))
        };
        let of_stated_image = size("image_size").checked_div(size("patch_size")).unwrap_or(0).pow(2);
        let takes_any_size = size("spatial_merge_size") > 0 || size("n_wa_pattern") > 0;
        Self {
            bytes: weights.bytes(),
            patches: if takes_any_size { MOST_PATCHES } else { of_stated_image },
            hidden_size: size("embedding_length"),
            intermediate_size: size("feed_forward_length"),
            heads: size("attention.head_count"),
        }
    }
}
