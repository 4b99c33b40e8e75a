//! Training on square tiles that are cut from each scaled frame. After `check_tiling` in sleap-nn's
//! `config/utils.py`, and `_setup_tiling_config` in its trainer.

use super::{Training, heads};
use crate::choice::Head;
use crate::error::Error;
use crate::gap::Gap;
use crate::model::{Caveat, When};

const TILED_HEADS: [Head; 3] = [Head::SingleInstance, Head::BottomUpSegmentation, Head::SemanticSegmentation];
/// The context that sleap-nn allows ConvNeXt and Swin on each side of an animal, in pixels.
const FIXED_MARGIN: u64 = 128;

impl Training {
    /// Where a config gives no size, a tile is twice the largest animal and a margin on each side. This is its
    /// side for an animal of no size.
    pub(super) fn least_tile(&self, max_stride: u64) -> u64 {
        // The stride is checked later, and must not overflow before then.
        let max_stride = max_stride.clamp(1, super::LARGEST_STRIDE);
        let margin = if self.is_unet() {
            // Each level's convolutions and its pooling widen the view by so many pixels of that level.
            let per_level = self.options.convs * (self.options.kernel - 1) + 1;
            let receptive_field = 1 + per_level * (max_stride - 1);
            receptive_field.div_ceil(2)
        } else {
            FIXED_MARGIN
        };
        (2 * margin).next_multiple_of(max_stride).max(2 * max_stride)
    }

    pub(super) fn tile_caveat(&self) -> Option<Caveat> {
        let what =
            "the tiles' size, which grows with the largest animal unless the config has a \"tile_size\"";
        (self.options.is_tiled && self.crop.is_none())
            .then(|| Caveat { gap: Gap::more(what), when: When::Always })
    }

    pub(super) fn check_tiling(&self) -> Result<(), Error> {
        let problem = match self.head {
            _ if !self.options.is_tiled => return Ok(()),
            _ if self.pretrained.is_some() => {
                "a pretrained backbone; turn it off, or use unet, convnext or swint".to_owned()
            }
            Some(head) if !TILED_HEADS.contains(&head) => format!(
                "the head {}; turn it off, or use one of {}",
                heads::config_name(head),
                TILED_HEADS.map(heads::config_name).join(", ")
            ),
            Some(_) | None => return Ok(()),
        };
        Err(Error::Config {
            field: "tiling",
            problem: format!("is enabled, which sleap-nn refuses with {problem}"),
        })
    }
}
