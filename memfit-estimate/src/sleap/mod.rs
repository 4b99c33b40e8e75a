//! Training of [SLEAP](https://sleap.ai)'s networks for poses, masks, boxes and identities, as sleap-nn 0.3.5 does it.
//!
//! ```
//! use memfit_estimate::sleap::Training;
//! use memfit_estimate::{Budget, Gpu, estimate};
//!
//! let mut training = Training::named("swint_tiny")?;
//! training.image = Some([1024, 1024]);
//! let real = estimate(&training.model()?, &training.job(), &Budget::new(Gpu::unlimited()))?;
//! let formula = training.formula(None)?;
//! assert!(real.peak_allocated_bytes as f64 > 5.0 * formula.total_gpu_mb * 1e6);
//! # Ok::<(), memfit_estimate::Error>(())
//! ```
//!
//! A config and a labels file fill in a [`Training`], which makes the network: one of sleap-nn's own backbones or a
//! pretrained encoder, the decoder that they share, and the head's outputs.

mod backbone;
mod blocks;
mod config;
mod decoder;
mod embedding;
mod encoders;
mod feature_maps;
mod fields;
mod formula;
mod frames;
mod heads;
#[cfg(feature = "slp")]
mod labels;
mod legacy;
mod losses;
mod model;
mod neck;
mod network;
mod options;
mod outputs;
mod pretrained;
mod settings;
mod tiles;

pub use formula::{Formula, Status};
#[cfg(feature = "slp")]
pub use labels::Labels;
use serde::Serialize;

use self::frames::Frames;
use self::heads::{HEADS, crops};
use self::options::Options;
use self::pretrained::Pretrained;
use crate::choice::Head;
use crate::error::Error;
use crate::job::{Field, Job};
use crate::model::Caveat;
use crate::model::vision::{convnext, swin};

const DEFAULT_BATCH: u64 = 4;
const DEFAULT_KEYPOINTS: u64 = 24;
const LARGEST_STRIDE: u64 = 1024;
/// The name of a Hugging Face encoder as a backbone.
const PRETRAINED: &str = "pretrained";

/// A training run: a backbone, a head and the data. Start from a name or a config, and set what differs.
/// A `None` takes the backbone's own value, or the stated default.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Training {
    /// Default: single-instance, or centered-instance if there is a crop.
    pub head: Option<Head>,
    /// Default: 4, or 128 crops for an embedding.
    pub batch: Option<u64>,
    /// The largest frame's height and width.
    pub image: Option<[u64; 2]>,
    /// The frames' channels. Default: 1.
    pub channels: Option<u64>,
    /// Default: 24.
    pub keypoints: Option<u64>,
    /// The skeleton's edges. Default: one fewer than the keypoints.
    pub edges: Option<u64>,
    /// The identities that a multi-class head tells apart, 2 by default; or the categories of boxes, 1 by default.
    pub classes: Option<u64>,
    /// The frames that it trains on, which decide the image cache.
    pub frames: Option<u64>,
    /// The side of the square around each animal, before scaling, for a head that crops. If a config turns tiling
    /// on, it is the side of a tile.
    pub crop: Option<u64>,
    /// What frames or crops are scaled by. Default: 1.
    pub input_scale: Option<f64>,
    /// The stride of the head's maps. Default: 1 for poses, 2 for masks, 4 for CenterNet and 8 for SSD.
    pub output_stride: Option<u64>,
    /// A UNet's first width.
    pub filters: Option<u64>,
    /// How much wider each level is than the one above.
    pub filters_rate: Option<f64>,
    /// The stride of the deepest level. Inputs are padded to a multiple of it. ConvNeXt and Swin have their own.
    pub max_stride: Option<u64>,
    backbone: String,
    #[serde(skip)]
    options: Options,
    #[serde(skip)]
    pretrained: Option<Pretrained>,
    /// The counts of the labels file, as long as `frames` comes from it. Each head trains on other frames.
    #[serde(skip)]
    labelled: Option<Frames>,
    #[serde(skip)]
    caveats: Vec<Caveat>,
}

impl Training {
    /// One of sleap-nn's backbones, such as `unet_medium_rf`.
    ///
    /// # Errors
    /// [`Error::Unknown`], with the nearest name.
    pub fn named(backbone: &str) -> Result<Self, Error> {
        let name = backbone.to_lowercase().replace('-', "_");
        let name = if ["convnext", "swint"].contains(&name.as_str()) { name + "_tiny" } else { name };
        match Self::backbones().find(|known| *known == name) {
            Some(backbone) => Ok(Self {
                head: None,
                batch: None,
                image: None,
                channels: None,
                keypoints: None,
                edges: None,
                classes: None,
                frames: None,
                crop: None,
                input_scale: None,
                output_stride: None,
                filters: None,
                filters_rate: None,
                max_stride: None,
                options: Options { needs_rgb: backbone == PRETRAINED, ..Options::default() },
                pretrained: (backbone == PRETRAINED).then(Pretrained::default),
                labelled: None,
                backbone,
                caveats: Vec::new(),
            }),
            None => Err(Error::unknown("SLEAP backbone", backbone, Self::backbones())),
        }
    }

    /// The names that [`named`](Self::named) knows.
    pub fn backbones() -> impl Iterator<Item = String> {
        let unets = ["unet", "unet_medium_rf", "unet_large_rf"].map(str::to_owned);
        let convnexts = convnext::SIZES.map(|(size, ..)| format!("convnext_{size}"));
        let swins = swin::SIZES.map(|(size, ..)| format!("swint_{size}"));
        unets.into_iter().chain(convnexts).chain(swins).chain([PRETRAINED.to_owned()])
    }

    /// Its backbone's name.
    pub fn backbone(&self) -> &str {
        &self.backbone
    }

    /// The same with the network's defaults filled in. The formula has defaults of its own.
    #[must_use]
    pub fn resolved(&self) -> Self {
        let (filters, rate, max_stride) = match self.backbone.as_str() {
            "unet" => (Some(32), 1.5, 16),
            "unet_medium_rf" => (Some(32), 2.0, 16),
            "unet_large_rf" => (Some(24), 1.5, 32),
            _ => (None, 2.0, 32),
        };
        let head = self.head.unwrap_or(if self.crop.is_some() {
            Head::CenteredInstance
        } else {
            Head::SingleInstance
        });
        let keypoints = self.keypoints.unwrap_or(DEFAULT_KEYPOINTS);
        let classes = match head {
            Head::MultiClassBottomUp | Head::MultiClassTopDown => Some(2),
            _ => head.is_detection().then_some(1),
        };
        let is_embedding = head == Head::Embedding;
        let mut resolved = Self {
            head: Some(head),
            batch: self.batch.or(Some(if is_embedding {
                self.options.head.embedding.batch
            } else {
                DEFAULT_BATCH
            })),
            // An embedding's crops stay as they are, and its network repeats a grey one.
            channels: if self.options.needs_rgb && !is_embedding {
                Some(3)
            } else {
                self.channels.or(Some(1))
            },
            keypoints: head.is_pose().then_some(keypoints),
            edges: (head == Head::BottomUp).then(|| self.edges.unwrap_or(keypoints.saturating_sub(1).max(1))),
            classes: classes.map(|classes| self.classes.unwrap_or(classes)),
            crop: self.crop.filter(|_| crops(head) || self.options.is_tiled),
            input_scale: self.input_scale.or(Some(1.0)),
            output_stride: (!is_embedding).then(|| self.output_stride.unwrap_or(heads::default_stride(head))),
            filters: filters.map(|filters| self.filters.unwrap_or(filters)),
            filters_rate: self.filters_rate.or(Some(rate)),
            ..self.clone()
        };
        let max_stride = match self.is_unet() || self.pretrained.is_some() {
            true => self.max_stride.unwrap_or(max_stride),
            // sleap-nn overwrites the config's with the one that these really have.
            false => backbone::stride_with_stem(self.options.stem_stride),
        };
        // It then raises that to the stride of the head's coarsest layer.
        let max_stride = resolved.head_strides(head).fold(max_stride, u64::max);
        resolved.max_stride = Some(max_stride);
        if self.options.is_tiled {
            resolved.crop.get_or_insert(self.least_tile(max_stride));
        }
        resolved
    }

    /// The job that sleap-nn runs: fp32 with Adam, in a loop that keeps only the loss.
    pub fn job(&self) -> Job {
        Job::train().batch(self.resolved().batch.unwrap_or(DEFAULT_BATCH)).keep_outputs(false)
    }

    fn is_unet(&self) -> bool {
        self.backbone.starts_with("unet")
    }

    fn check(&self) -> Result<(), Error> {
        const MOST: u64 = 1 << 16;
        if let Some(head) = self.head.filter(|head| !head.is_sleap()) {
            return Err(Error::unknown(
                "SLEAP head",
                &head.to_string(),
                HEADS.map(|(_, head, _)| head.to_string()),
            ));
        }
        let strides = [
            (Field::MaxStride, self.max_stride),
            (Field::OutputStride, self.output_stride),
            (Field::OutputStride, self.options.head.other_strides[0]),
            (Field::OutputStride, self.options.head.other_strides[1]),
        ];
        for (field, stride) in strides {
            if let Some(stride) =
                stride.filter(|stride| !stride.is_power_of_two() || *stride > LARGEST_STRIDE)
            {
                return Err(Error::setting(
                    field,
                    format!("is {stride}; give a power of two up to {LARGEST_STRIDE}, such as 2 or 16"),
                ));
            }
        }
        let [height, width] = [0, 1].map(|side| self.image.map(|size| size[side]));
        let counts = [
            (Field::Image, height),
            (Field::Image, width),
            (Field::Crop, self.crop),
            (Field::Channels, self.channels),
            (Field::Keypoints, self.keypoints),
            (Field::Edges, self.edges),
            (Field::Classes, self.classes),
            (Field::Filters, self.filters),
            (Field::Batch, self.batch),
        ];
        for (field, count) in counts {
            if let Some(count) = count.filter(|count| !(1..=MOST).contains(count)) {
                return Err(Error::setting(field, format!("is {count}; give a number from 1 to {MOST}")));
            }
        }
        for (field, value, least, most) in [
            (Field::InputScale, self.input_scale, 0.001, 16.0),
            (Field::FiltersRate, self.filters_rate, 1.0, 4.0),
        ] {
            if let Some(value) = value.filter(|value| !(least..=most).contains(value)) {
                return Err(Error::setting(
                    field,
                    format!("is {value}; give a number from {least} to {most}"),
                ));
            }
        }
        self.check_tiling()
    }
}
