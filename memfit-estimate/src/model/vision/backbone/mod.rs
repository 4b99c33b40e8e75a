//! transformers' image encoders as backbones: with no head, and with the features of each stage or layer in reach.

mod convnext;
mod swinv2;
mod vit;

pub(crate) use vit::Vit;

use super::layer::Layer;
use super::resnet;
use super::stage::Stage;
use crate::error::Error;
use crate::model::config::Config;
use crate::tensor::Scalar;

/// The `model_type`s that are described.
pub(crate) const FAMILIES: [&str; 7] =
    ["convnext", "convnextv2", "dinov2", "dinov2_with_registers", "resnet", "swinv2", "vit"];

#[derive(Clone, Debug)]
pub(crate) enum Encoder {
    /// The stem, and then stages of falling resolution.
    Stages(Vec<Stage>),
    /// Layers that all work on one grid of patches.
    Vit(Vit),
}

impl Encoder {
    /// `None` for a family that is not described. ResNet and ConvNeXt have no `checkpointing` in transformers.
    pub(crate) fn read(config: &Config, checkpointing: bool) -> Result<Option<Self>, Error> {
        Ok(Some(match config.text("model_type")?.unwrap_or_default() {
            "convnext" => Self::Stages(convnext::stages(config, convnext::Version::One)?),
            "convnextv2" => Self::Stages(convnext::stages(config, convnext::Version::Two)?),
            "resnet" => Self::Stages(resnet::stages(config)?),
            "swinv2" => Self::Stages(swinv2::stages(config, checkpointing)?),
            "dinov2" | "dinov2_with_registers" | "vit" => Self::Vit(Vit::read(config, checkpointing)?),
            _ => return Ok(None),
        }))
    }
}

/// Each stage's entry in the list `field`, with its number of blocks.
fn with_depths(config: &Config, field: &'static str) -> Result<Vec<(u64, u64)>, Error> {
    const MOST_STAGES: usize = 8;
    let (entries, depths) = (config.sizes(field)?, config.sizes("depths")?);
    if entries.len() != depths.len() || depths.len() > MOST_STAGES {
        let problem = format!("must have an entry for each of {field:?}, and at most {MOST_STAGES}");
        return Err(Error::Config { field: "depths", problem });
    }
    Config::check_depth("depths", depths.iter().sum::<u64>() as usize)?;
    Ok(entries.into_iter().zip(depths).collect())
}

/// `DropPath`, which scales a residual branch and then drops whole samples from it.
fn drop_path(is_on: bool) -> Layer {
    Layer::function(move |x| match is_on && x.device().is_training() {
        true => {
            let each_sample = [&x.shape()[..1], &vec![1; x.last_dim()]].concat();
            x * Scalar * x.new_empty(&each_sample)
        }
        false => x.clone(),
    })
}
