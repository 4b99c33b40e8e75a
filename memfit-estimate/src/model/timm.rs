//! timm's configs, which name an architecture and give no sizes.

use super::{Config, Input, Model};
use crate::Error;

/// Those that are torchvision's network under the same name, layer for layer. timm's ConvNeXt, Swin, VGG,
/// MobileNet and EfficientNet share their names with torchvision's, but differ in what they keep.
const SAME_AS_TORCHVISION: [&str; 3] = ["resnet", "resnext", "wide_resnet"];

pub(super) fn is_timm(config: &Config) -> bool {
    config.get("architecture").is_some() && config.get("pretrained_cfg").is_some()
}

pub(super) fn describe(config: &Config) -> Result<Model, Error> {
    let name = config.text("architecture")?.unwrap_or_default();
    let is_same = SAME_AS_TORCHVISION.iter().any(|start| name.starts_with(start))
        && config.length("model_args").is_none();
    let Some(mut model) = Model::torchvision(name).ok().filter(|_| is_same) else {
        let near = Model::torchvision(name)
            .map(|_| format!(", and torchvision:{name} is only similar"))
            .unwrap_or_default();
        return Err(Error::NotDescribed(format!(
            "{name:?} is a timm model that memfit does not describe{near}"
        )));
    };
    let pretrained = config.part("pretrained_cfg")?;
    let size = pretrained.sizes("input_size").ok();
    if let Some(description) = std::sync::Arc::get_mut(&mut model.description) {
        // A backbone has 0 classes, and a head with one is as good as none.
        let classes =
            config.count_or("num_classes", pretrained.count_or("num_classes", description.classes)?)?;
        description.classes = classes.max(1);
        // timm builds the network for three channels, whatever the size's first entry.
        if let Some(&[_, height, width]) = size.as_deref() {
            description.input = Input::Images { channels: 3, size: [height, width], is_fixed: false };
        }
    }
    Ok(model)
}
