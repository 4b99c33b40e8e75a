//! sleap-nn's training config.

use std::io::Read;

use super::{DEFAULT_BATCH, HEADS, Training};
use crate::error::Error;
use crate::gap::{Gap, Part, config_field};
use crate::model::{Caveat, Config, When};
use crate::text::read_yaml;

/// What only a config can set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Options {
    pub(super) kernel: u64,
    pub(super) convs: u64,
    /// Whether the decoder enlarges by interpolation, or by a transposed convolution.
    pub(super) interpolates: bool,
    pub(super) stem_stride: Option<u64>,
    pub(super) stem_kernel: u64,
    pub(super) window: u64,
    /// The stride of the part affinity fields or class maps.
    pub(super) second_stride: Option<u64>,
    pub(super) class_layers: u64,
    pub(super) class_units: u64,
    /// Those of the data loader that has more.
    pub(super) workers: u64,
    pub(super) tiling: Option<Tiling>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            kernel: 3,
            convs: 2,
            interpolates: true,
            stem_stride: None,
            stem_kernel: 4,
            window: 7,
            second_stride: None,
            class_layers: 1,
            class_units: 64,
            workers: 0,
            tiling: None,
        }
    }
}

/// Training on squares that are cut from each frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tiling {
    /// `None` if sleap-nn is left to choose, by the size of the animals.
    side: Option<u64>,
}

impl Tiling {
    /// For an estimate of whole frames of this size. A tile that is larger than a frame is padded.
    pub(super) fn caveat(self, [height, width]: [u64; 2]) -> Caveat {
        let what = config_field("tiling");
        let is_larger = self.side.is_some_and(|side| side * side > height * width);
        let gap = if is_larger { Gap::more(what) } else { Gap::less(what, Part::Activations) };
        Caveat { gap, when: When::Always }
    }
}

impl Training {
    /// Reads a training config, in YAML or JSON.
    ///
    /// # Errors
    /// If it cannot be read, has not exactly one backbone and one head, or sets something that is not described.
    pub fn from_config(reader: impl Read) -> Result<Self, Error> {
        let config = Config::new(read_yaml(reader)?);
        let model = config.part("model_config")?;
        let (family, backbone) =
            the_one(&model, "backbone_config", "backbone", &["unet", "convnext", "swint"])?;
        let (head_name, heads) = the_one(&model, "head_configs", "head", &HEADS.map(|(name, _)| name))?;
        let mut training = read_backbone(family, &backbone)?;
        training.head = HEADS.iter().find(|(name, _)| *name == head_name).map(|&(_, head)| head);
        training.read_heads(&heads)?;

        let data = config.part("data_config")?;
        // Its loss is kept for each pixel, so as to weigh each frame.
        data.more_if_true("use_negative_frames", When::Training)?;
        let preprocessing = data.part("preprocessing")?;
        let tiling = preprocessing.part("tiling")?;
        if tiling.flag("enabled", false)? {
            training.options.tiling = Some(Tiling { side: tiling.optional_size("tile_size")? });
        }
        let [height, width] =
            [preprocessing.optional_size("max_height")?, preprocessing.optional_size("max_width")?];
        training.image = height.zip(width).map(Into::into);
        training.input_scale = preprocessing.number("scale")?;
        training.crop = preprocessing.optional_size("crop_size")?;
        // Otherwise sleap-nn goes by the frames, whatever `in_channels` says.
        let is_rgb =
            preprocessing.flag("ensure_rgb", false)? || backbone.get("pre_trained_weights").is_some();
        training.channels =
            if is_rgb { Some(3) } else { preprocessing.flag("ensure_grayscale", false)?.then_some(1) };
        training.channels =
            training.channels.or(backbone.optional_size("in_channels")?.filter(|&channels| channels > 1));

        training.read_trainer(&config.part("trainer_config")?)?;
        training.caveats = config.caveats();
        training.check()?;
        Ok(training)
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
        self.batch = train.optional_size("batch_size")?;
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

    fn read_heads(&mut self, heads: &Config) -> Result<(), Error> {
        let maps = heads.part("confmaps")?;
        let vectors = heads.part("class_vectors")?;
        let second = heads.part(if heads.get("pafs").is_some() { "pafs" } else { "class_maps" })?;
        self.output_stride = maps.optional_size("output_stride")?;
        maps.more_if_true("use_sigmoid_activation", When::Always)?;
        if maps.number("focal_loss_alpha")? > Some(0.0) {
            maps.not_modelled(Gap::more(config_field("focal_loss_alpha")), When::Training);
        }
        self.keypoints = maps.length("part_names");
        self.edges = second.length("edges");
        self.classes = second.length("classes").or(vectors.length("classes"));
        self.options.second_stride = second.optional_size("output_stride")?;
        self.options.class_layers = small(&vectors, "num_fc_layers", 1)?;
        self.options.class_units = vectors.optional_size("num_fc_units")?.unwrap_or(64);
        vectors.require("global_pool")
    }
}

fn read_backbone(family: &str, config: &Config) -> Result<Training, Error> {
    let size = config.text("model_type")?.unwrap_or("tiny");
    let mut training =
        Training::named(&if family == "unet" { family.to_owned() } else { format!("{family}_{size}") })?;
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

fn small(config: &Config, field: &'static str, default: u64) -> Result<u64, Error> {
    match config.optional_size(field)?.unwrap_or(default) {
        size @ ..=64 => Ok(size),
        size => Err(Error::Config { field, problem: format!("is {size}; it must be at most 64") }),
    }
}

/// The one entry of a section that is not null.
fn the_one(
    model: &Config,
    field: &'static str,
    what: &str,
    known: &[&'static str],
) -> Result<(&'static str, Config), Error> {
    let section = model.part(field)?;
    let problem = match &section.names()[..] {
        [name] => match known.iter().find(|known| *known == name) {
            Some(&name) => return Ok((name, section.part(name)?)),
            None => {
                format!("has the {what} {name}, which is not supported (supported: {})", known.join(", "))
            }
        },
        [] => format!("has no {what}; fill in one of {}", known.join(", ")),
        names => format!("has more than one {what} ({}); set all but one to null", names.join(" and ")),
    };
    Err(Error::Config { field, problem })
}
