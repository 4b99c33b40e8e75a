//! The JSON configs of SLEAP up to 1.4. They are rewritten as training configs, as sleap-nn's
//! `TrainingJobConfig.load_sleap_config` does before it trains one.

use serde_json::{Map, Value, json};

use super::fields::the_one;
use crate::error::Error;
use crate::model::Config;

/// Each head's name, and its name in sleap-nn.
const HEADS: [(&str, &str); 6] = [
    ("single_instance", "single_instance"),
    ("centroid", "centroid"),
    ("centered_instance", "centered_instance"),
    ("multi_instance", "bottomup"),
    ("multi_class_bottomup", "multi_class_bottomup"),
    ("multi_class_topdown", "multi_class_topdown"),
];

pub(super) fn is_legacy(fields: &Map<String, Value>) -> bool {
    fields.get("model").is_some_and(|model| model["backbone"].is_object() && model["heads"].is_object())
}

/// Values that change their names are checked here, so that an error names the key that the file has.
pub(super) fn rewritten(config: &Config) -> Result<Map<String, Value>, Error> {
    let model = config.part("model")?;
    let data = config.part("data")?;
    let preprocessing = data.part("preprocessing")?;
    let optimization = config.part("optimization")?;

    let loader = json!({
        "batch_size": optimization.optional_size("batch_size")?,
        "num_workers": optimization.get("num_workers"),
    });
    let data_config = json!({
        "preprocessing": {
            "ensure_rgb": preprocessing.get("ensure_rgb"),
            "ensure_grayscale": preprocessing.get("ensure_grayscale"),
            "max_height": preprocessing.optional_size("target_height")?,
            "max_width": preprocessing.optional_size("target_width")?,
            "scale": preprocessing.number("input_scaling")?,
            "crop_size": data.part("instance_cropping")?.get("crop_size"),
        },
    });
    let model_config = json!({"backbone_config": {"unet": unet(&model)?}, "head_configs": heads(&model)?});
    let trainer_config = json!({
        "train_data_loader": loader,
        "val_data_loader": loader,
        "online_hard_keypoint_mining": optimization.get("hard_keypoint_mining"),
    });
    let sections =
        [("data_config", data_config), ("model_config", model_config), ("trainer_config", trainer_config)];
    Ok(sections.into_iter().map(|(name, section)| (name.to_owned(), section)).collect())
}

fn unet(model: &Config) -> Result<Value, Error> {
    if let [name] = model.part("backbone")?.names()[..]
        && ["leap", "hourglass", "resnet", "pretrained_encoder"].contains(&name)
    {
        let problem =
            format!("is {name}, which only the TensorFlow SLEAP trains; sleap-nn needs a unet here");
        return Err(Error::Config { field: "backbone", problem });
    }
    let (_, unet) = the_one(model, "backbone", "backbone", &["unet"])?;
    // With no `stem_stride` there is no stem, as in SLEAP. sleap-nn would take 16, with which its UNet cannot run.
    let kept =
        ["filters", "filters_rate", "max_stride", "stem_stride", "middle_block", "up_interpolate", "stacks"];
    Ok(kept.into_iter().map(|field| (field, unet.get(field).cloned())).collect())
}

fn heads(model: &Config) -> Result<Value, Error> {
    let (name, head) = the_one(model, "heads", "head", &HEADS.map(|(name, _)| name))?;
    let mut layers = model.part("heads")?.get(name).cloned().unwrap_or_default();
    if !name.starts_with("multi_") {
        // A head with one layer has that layer's fields as its own.
        layers = json!({"confmaps": layers});
    } else if name == "multi_class_topdown" {
        let vectors = head.part("class_vectors")?;
        // These two have other defaults than in a training config.
        layers["class_vectors"]["num_fc_layers"] = vectors.count_or("num_fc_layers", 2)?.into();
        layers["class_vectors"]["num_fc_units"] =
            vectors.optional_size("num_fc_units")?.unwrap_or(1024).into();
    }
    Ok(HEADS.iter().filter(|(old, _)| *old == name).map(|&(_, new)| (new, layers.clone())).collect())
}
