//! A Hugging Face encoder under sleap-nn's decoder. After its `architectures/pretrained.py`.

use std::io::Read;

use serde_json::{Map, Value};

use super::decoder::{DecoderConfig, Widths};
use super::feature_maps::{FeatureMaps, LastLayer, Staged};
use super::fields::signed_list;
use super::neck::{NeckOptions, Tapped};
use super::network::{Backbone, LoadedBackbone};
use super::options::Options;
use super::{Training, encoders};
use crate::error::Error;
use crate::gap::printable;
use crate::job::Field;
use crate::model::vision::backbone::{Encoder, FAMILIES};
use crate::model::{Caveat, Config};
use crate::nn::Scope;
use crate::tensor::Tensor;
use crate::text::read_object;

/// `PretrainedConfig`, without what it shares with the other backbones.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pretrained {
    model_name: String,
    /// The encoder's `config.json`, once it is known.
    encoder: Option<Map<String, Value>>,
    pub(super) freeze: bool,
    normalize: bool,
    gradient_checkpointing: bool,
    mode: &'static str,
    out_indices: Option<Vec<i64>>,
    neck: NeckOptions,
}

impl Default for Pretrained {
    fn default() -> Self {
        Self {
            model_name: encoders::DEFAULT.to_owned(),
            encoder: encoders::builtin(encoders::DEFAULT),
            freeze: false,
            normalize: true,
            gradient_checkpointing: false,
            mode: "auto",
            out_indices: None,
            neck: NeckOptions::default(),
        }
    }
}

impl Training {
    /// The hub id or the folder of a pretrained encoder that is not built in. There is no [model](Self::model)
    /// until [`with_encoder_config`](Self::with_encoder_config) has been given its `config.json`.
    pub fn missing_encoder(&self) -> Option<&str> {
        self.pretrained
            .as_ref()
            .filter(|pretrained| pretrained.encoder.is_none())
            .map(|it| it.model_name.as_str())
    }

    /// Reads the `config.json` of its pretrained encoder. It changes nothing in a run with another backbone.
    ///
    /// # Errors
    /// If the file is not JSON.
    pub fn with_encoder_config(mut self, reader: impl Read) -> Result<Self, Error> {
        if let Some(pretrained) = &mut self.pretrained {
            pretrained.encoder = Some(read_object(reader)?);
        }
        Ok(self)
    }
}

/// What the rest of a run asks of its pretrained backbone.
pub(super) struct Use {
    /// The stride that the decoder goes to. `None` for a head that pools the last features, and needs no decoder.
    pub(super) finest: Option<u64>,
    pub(super) max_stride: u64,
    pub(super) is_frozen: bool,
    pub(super) rate: f64,
    pub(super) options: Options,
}

impl Pretrained {
    pub(super) fn read(config: &Config) -> Result<Self, Error> {
        config.choice("source", &["hf"])?;
        let model_name = config.text("model_name")?.unwrap_or(encoders::DEFAULT);
        Ok(Self {
            model_name: model_name.to_owned(),
            encoder: encoders::builtin(model_name),
            freeze: config.flag("freeze", false)?,
            normalize: config.flag("normalize", true)?,
            gradient_checkpointing: config.flag("gradient_checkpointing", false)?,
            mode: config.choice("mode", &["auto", "decoder", "encoder"])?,
            out_indices: signed_list(config, "out_indices")?,
            neck: NeckOptions::read(config)?,
        })
    }

    /// The backbone, and what its encoder's config has that is not modelled.
    pub(super) fn backbone(&self, usage: Use) -> Result<(Box<dyn Backbone>, Vec<Caveat>), Error> {
        let needed_mode = if usage.finest.is_some() { "decoder" } else { "encoder" };
        if !["auto", needed_mode].contains(&self.mode) {
            let problem = format!("is {}, and this head needs {needed_mode}; set it to auto", self.mode);
            return Err(Error::Config { field: "mode", problem });
        }
        let (encoder, caveats) = self.encoder()?;
        let is_frozen = self.freeze || usage.is_frozen;
        let is_vit = matches!(encoder, Encoder::Vit(_));
        let features: Box<dyn FeatureMaps> = match (encoder, usage.finest) {
            (Encoder::Stages(stages), Some(_)) => {
                Box::new(Staged::new(stages, self.out_indices.as_deref(), is_frozen)?)
            }
            (Encoder::Stages(stages), None) => Box::new(Staged::last(stages, is_frozen)),
            (Encoder::Vit(vit), None) if vit.is_dinov2 => Box::new(LastLayer { vit, is_frozen }),
            (Encoder::Vit(vit), finest) => Box::new(Tapped::new(vit, &self.neck, is_frozen, finest)?),
        };
        let deepest = features.deepest_stride();
        match usage.finest {
            Some(_) if !deepest.is_power_of_two() => {
                let problem = format!(
                    "names an encoder of stride {deepest}; choose one whose stride is a power of two"
                );
                Err(Error::Config { field: "model_name", problem })
            }
            Some(finest) if finest >= deepest => Err(Error::setting(
                Field::OutputStride,
                format!("is {finest}; it must be below the encoder's stride, {deepest}"),
            )),
            Some(_) if is_vit && usage.max_stride < deepest => Err(Error::setting(
                Field::MaxStride,
                format!("is {}; this ViT needs at least {deepest}", usage.max_stride),
            )),
            // An embedding's crops come normalized already.
            finest => {
                let normalize = self.normalize && finest.is_some();
                Ok((
                    Box::new(Decoded { features, normalize, rate: usage.rate, options: usage.options }),
                    caveats,
                ))
            }
        }
    }

    fn encoder(&self) -> Result<(Encoder, Vec<Caveat>), Error> {
        let wrong = |problem: String| Error::Config {
            field: "model_name",
            problem: format!("is {}, {problem}", printable(&self.model_name)),
        };
        let fields = self.encoder.clone();
        let config = Config::new(
            fields.ok_or_else(|| wrong("which is not built in; give its config.json too".into()))?,
        );
        match Encoder::read(&config, self.gradient_checkpointing) {
            Ok(Some(encoder)) => Ok((encoder, config.caveats())),
            // Only timm's configs have no type.
            Ok(None) => Err(wrong(format!(
                "a {} encoder, which is not supported (supported: {}). To size the run, put memfit rehearse --gpu \
                 NAME -- before its sleap-nn command",
                printable(config.text("model_type")?.unwrap_or("timm")),
                FAMILIES.join(", ")
            ))),
            Err(error) => Err(wrong(format!("whose own config.json cannot be used: {error}"))),
        }
    }
}

#[derive(Debug)]
struct Decoded {
    features: Box<dyn FeatureMaps>,
    normalize: bool,
    rate: f64,
    options: Options,
}

impl Backbone for Decoded {
    fn deepest_stride(&self) -> u64 {
        self.features.deepest_stride()
    }

    fn load(&self, scope: &Scope, channels: u64, finest: u64) -> LoadedBackbone {
        let (widths, feature_maps) = self.features.load(scope, channels);
        let levels = widths.len() - 1;
        let Options { convs, kernel, interpolates, .. } = self.options;
        let decoder = DecoderConfig {
            widths: Widths { filters: widths[0], rate: self.rate },
            levels: levels as u32,
            deepest: self.deepest_stride(),
            finest,
            convs,
            kernel,
            interpolates,
        };
        let normalize = self.normalize;
        LoadedBackbone::new(decoder.load(scope, widths[levels], &widths[..levels]), move |images, decoder| {
            // `(x - mean) / std`
            let normalized =
                if normalize { images.empty_like().then(Tensor::empty_like) } else { images.clone() };
            let maps = feature_maps(&normalized);
            decoder.forward(maps[levels].clone(), &maps[..levels])
        })
    }
}
