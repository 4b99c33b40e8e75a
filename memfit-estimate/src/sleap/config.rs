//! sleap-nn's training config.

use std::io::Read;

use serde_json::{Map, Value};

use super::fields::{small, the_one};
use super::frames::ExtraFrames;
use super::heads::HEADS;
use super::options::Options;
use super::pretrained::Pretrained;
use super::{DEFAULT_BATCH, Training, legacy};
use crate::choice::Head;
use crate::error::Error;
use crate::gap::{Gap, Part, config_field};
use crate::model::{Config, When};
use crate::text::{decode, read_yaml};

impl Training {
    /// Whether this is a config of sleap-nn's or of the older SLEAP's, be it right or wrong. It goes by the
    /// sections that only they have, so a file that is neither YAML nor JSON is not.
    pub fn is_config(reader: impl Read) -> bool {
        const LARGEST_CONFIG: u64 = 8 << 20;
        let mut bytes = Vec::new();
        let is_read = reader.take(LARGEST_CONFIG).read_to_end(&mut bytes).is_ok();
        // Most other files need no parsing.
        let has_keys = |text: &str| {
            ["backbone", "head_configs", "sleap_nn_version"].iter().any(|key| text.contains(key))
        };
        is_read
            && decode(&bytes).is_ok_and(|text| has_keys(&text))
            && read_yaml(bytes.as_slice())
                .is_ok_and(|fields| is_training_config(&fields) || legacy::is_legacy(&fields))
    }

    /// Reads sleap-nn's training config, in YAML or JSON, or the JSON config of SLEAP up to 1.4.
    ///
    /// # Errors
    /// If it cannot be read, has not exactly one backbone and one head, or sets something that is not described.
    pub fn from_config(reader: impl Read) -> Result<Self, Error> {
        let fields = read_yaml(reader)?;
        let fields =
            if legacy::is_legacy(&fields) { legacy::rewritten(&Config::new(fields))? } else { fields };
        let config = Config::new(fields);
        let model = config.part("model_config")?;
        let (family, backbone) =
            the_one(&model, "backbone_config", "backbone", &["unet", "convnext", "swint", "pretrained"])?;
        let (head_name, head) = the_one(&model, "head_configs", "head", &HEADS.map(|(name, ..)| name))?;
        let mut training = read_backbone(family, &backbone)?;
        training.read_head(head_name, &head)?;
        training.read_data(&config.part("data_config")?, &backbone)?;
        training.read_trainer(&config.part("trainer_config")?)?;
        config.account_for_slips();
        training.caveats = config.caveats();
        training.check()?;
        Ok(training)
    }

    fn read_data(&mut self, data: &Config, backbone: &Config) -> Result<(), Error> {
        // Its loss is kept for each pixel, so as to weigh each frame.
        data.more_if_true("use_negative_frames", When::Training)?;
        // Where sleap-nn splits the labels itself, it drops all predictions first.
        let is_split_already =
            data.length("val_labels_path").is_some() || data.flag("use_same_data_for_val", false)?;
        self.options.extra_frames = ExtraFrames {
            predicted: is_split_already && !data.flag("user_instances_only", true)?,
            negative: data.flag("use_negative_frames", false)?,
        };

        let preprocessing = data.part("preprocessing")?;
        let [height, width] =
            [preprocessing.optional_size("max_height")?, preprocessing.optional_size("max_width")?];
        self.image = height.zip(width).map(Into::into);
        self.input_scale = preprocessing.number("scale")?;
        let tiling = preprocessing.part("tiling")?;
        self.options.is_tiled = tiling.flag("enabled", false)?;
        self.crop = match self.options.is_tiled {
            true => tiling.optional_size("tile_size")?,
            false => preprocessing.optional_size("crop_size")?,
        };

        // Otherwise sleap-nn goes by the frames, whatever `in_channels` says.
        self.channels = if preprocessing.flag("ensure_rgb", false)? {
            Some(3)
        } else if preprocessing.flag("ensure_grayscale", false)? {
            Some(1)
        } else {
            backbone.optional_size("in_channels")?.filter(|&channels| channels > 1)
        };
        Ok(())
    }

    fn read_trainer(&mut self, trainer: &Config) -> Result<(), Error> {
        trainer.part("optimizer")?.more_if_true("amsgrad", When::Training)?;
        trainer.part("online_hard_keypoint_mining")?.more_if_true("online_mining", When::Training)?;
        let devices = trainer.get("trainer_devices").and_then(|count| count.as_u64());
        if devices.or(trainer.length("trainer_device_indices")) > Some(1) {
            trainer.not_modelled(
                Gap::more("the exchange of gradients between the config's devices"),
                When::TrainingOnOneCard,
            );
        }

        let train = trainer.part("train_data_loader")?;
        let validation = trainer.part("val_data_loader")?;
        let embedding_batch =
            (self.head == Some(Head::Embedding)).then_some(self.options.head.embedding.batch);
        self.batch = embedding_batch.or(train.optional_size("batch_size")?);
        // Validation saves nothing for a backward pass, so at the training batch it needs less.
        let is_larger = |&batch: &u64| batch > self.batch.unwrap_or(DEFAULT_BATCH);
        if let Some(batch) = validation.optional_size("batch_size")?.filter(is_larger) {
            trainer.not_modelled(
                Gap::more(format!("the config's validation batch of {batch}")),
                When::BatchBelow(batch),
            );
        }
        for loader in [train, validation] {
            // With "auto", sleap-nn starts only as many as its cache leaves room for.
            if loader.get("num_workers").is_some_and(|workers| workers != "auto") {
                self.options.workers = self.options.workers.max(loader.count_or("num_workers", 0)?);
            }
        }
        Ok(())
    }
}

fn is_training_config(fields: &Map<String, Value>) -> bool {
    let model = fields.get("model_config").unwrap_or(&Value::Null);
    fields.contains_key("sleap_nn_version")
        || ["backbone_config", "head_configs"].iter().any(|key| model.get(key).is_some())
}

fn read_backbone(family: &str, config: &Config) -> Result<Training, Error> {
    let size = config.text("model_type")?.unwrap_or("tiny");
    let has_sizes = ["convnext", "swint"].contains(&family);
    let mut training =
        Training::named(&if has_sizes { format!("{family}_{size}") } else { family.to_owned() })?;
    if training.pretrained.is_some() {
        training.pretrained = Some(Pretrained::read(config)?);
    }
    if !config.flag("middle_block", true)? {
        config.not_modelled(Gap::either(config_field("middle_block"), Part::Everything), When::Always);
    }
    if config.optional_size("stacks")? > Some(1) {
        return Err(Error::Config {
            field: "stacks",
            problem: "is above 1, which sleap-nn cannot run; set it to 1".into(),
        });
    }
    // With more, sleap-nn builds a UNet whose decoder does not match its encoder.
    let (stem, most) = if family == "unet" { ("stem_stride", 2) } else { ("stem_patch_stride", 64) };
    let stem_stride = config.optional_size(stem)?;
    if let Some(stride) = stem_stride.filter(|stride| !stride.is_power_of_two() || *stride > most) {
        return Err(Error::Config {
            field: stem,
            problem: format!("is {stride}; it must be a power of two up to {most}"),
        });
    }
    training.filters = config.optional_size("filters")?;
    training.filters_rate = config.number("filters_rate")?;
    training.max_stride = config.optional_size("max_stride")?;
    training.options = Options {
        kernel: small(config, "kernel_size", 3)?,
        convs: small(config, "convs_per_block", 2)?,
        interpolates: config.flag("up_interpolate", true)?,
        stem_stride,
        stem_kernel: small(config, if family == "swint" { "patch_size" } else { "stem_patch_kernel" }, 4)?,
        window: small(config, "window_size", 7)?,
        needs_rgb: training.options.needs_rgb || config.get("pre_trained_weights").is_some(),
        ..Options::default()
    };
    if training.options.kernel.is_multiple_of(2) {
        return Err(Error::Config {
            field: "kernel_size",
            problem: "is even, which is not supported; use an odd one".into(),
        });
    }
    Ok(training)
}
