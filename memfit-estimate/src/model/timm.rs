//! timm's configs, which name an architecture and give no sizes.

use super::config::Config;
use super::description::{Description, Images};
use super::vision;
use crate::error::Error;

/// Those that are torchvision's network under the same name, layer for layer. timm's ConvNeXt, Swin, VGG,
/// MobileNet and EfficientNet share their names with torchvision's, but differ in what they keep.
const SAME_AS_TORCHVISION: [&str; 3] = ["resnet", "resnext", "wide_resnet"];

pub(super) fn is_timm(config: &Config) -> bool {
    config.get("architecture").is_some() && config.get("pretrained_cfg").is_some()
}

/// Also returns its family.
pub(super) fn describe(config: &Config) -> Result<(&'static str, Description), Error> {
    let name = config.text("architecture")?.unwrap_or_default();
    let is_same = SAME_AS_TORCHVISION.iter().any(|start| name.starts_with(start))
        && config.length("model_args").is_none();
    let unsupported = |hint: &str| {
        Error::NotDescribed(format!("{name:?} is a timm model, which is not described{hint}").into())
    };
    let (family, mut description) = match vision::torchvision(name) {
        Some(found) if is_same => found,
        Some(_) => return Err(unsupported(&format!(", and torchvision:{name} is only similar"))),
        None => return Err(unsupported("")),
    };
    let pretrained = config.part("pretrained_cfg")?;
    // A backbone has 0 classes, and a head with one is as good as none.
    let classes = config.count_or("num_classes", pretrained.count_or("num_classes", description.classes)?)?;
    description.classes = classes.max(1);
    // timm builds the network for three channels, whatever the size's first entry.
    if let Ok(&[_, height, width]) = pretrained.sizes("input_size").as_deref() {
        description.images = Some(Images { channels: 3, size: [height, width], is_fixed: false });
    }
    Ok((family, description))
}
