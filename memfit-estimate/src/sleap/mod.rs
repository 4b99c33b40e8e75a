//! Training of [SLEAP](https://sleap.ai)'s pose-estimation networks, as sleap-nn 0.3.5 does it.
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

mod config;
mod formula;
#[cfg(feature = "slp")]
mod labels;
mod network;
mod settings;

pub use formula::{Formula, Status};
#[cfg(feature = "slp")]
pub use labels::Labels;
use network::{Backbone, Encoder, Output, Spec};
use serde::Serialize;

use crate::choice::Head;
use crate::error::Error;
use crate::job::{Field, Job};
use crate::message::{Message, message};
use crate::model::vision::{convnext, swin};
use crate::model::{Caveat, Description, Images, Model};

const DEFAULT_BATCH: u64 = 4;
const DEFAULT_KEYPOINTS: u64 = 24;
const HEADS: [(&str, Head); 6] = [
    ("single_instance", Head::SingleInstance),
    ("centroid", Head::Centroid),
    ("centered_instance", Head::CenteredInstance),
    ("bottomup", Head::BottomUp),
    ("multi_class_bottomup", Head::MultiClassBottomUp),
    ("multi_class_topdown", Head::MultiClassTopDown),
];

/// A training run: a backbone, a head and the data. Start from a name or a config, and set what differs.
/// A `None` takes the backbone's own value, or the stated default.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Training {
    /// Default: single-instance, or centered-instance if there is a crop.
    pub head: Option<Head>,
    /// Default: 4.
    pub batch: Option<u64>,
    /// The largest frame's height and width.
    pub image: Option<[u64; 2]>,
    /// The frames' channels. Default: 1.
    pub channels: Option<u64>,
    /// Default: 24.
    pub keypoints: Option<u64>,
    /// The skeleton's edges. Default: one fewer than the keypoints.
    pub edges: Option<u64>,
    /// The identities that a multi-class head tells apart. Default: 2.
    pub classes: Option<u64>,
    /// The labelled frames, which decide the image cache.
    pub frames: Option<u64>,
    /// The side of the square around each animal, before scaling. Only top-down heads use it.
    pub crop: Option<u64>,
    /// What frames or crops are scaled by. Default: 1.
    pub input_scale: Option<f64>,
    /// The stride of the confidence maps. Default: 1.
    pub output_stride: Option<u64>,
    /// A UNet's first width.
    pub filters: Option<u64>,
    /// How much wider each level is than the one above.
    pub filters_rate: Option<f64>,
    /// The stride of the deepest level. Inputs are padded to a multiple of it.
    pub max_stride: Option<u64>,
    backbone: String,
    #[serde(skip)]
    options: config::Options,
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
                backbone,
                options: config::Options::default(),
                caveats: Vec::new(),
            }),
            None => Err(Error::unknown("SLEAP backbone", backbone, Self::backbones())),
        }
    }

    /// The names that [`named`](Self::named) knows.
    pub fn backbones() -> impl Iterator<Item = String> {
        let unets = ["unet", "unet_medium_rf", "unet_large_rf"].map(str::to_owned);
        let convnexts = convnext::SIZES.map(|(size, ..)| format!("convnext_{size}"));
        unets.into_iter().chain(convnexts).chain(swin::SIZES.map(|(size, ..)| format!("swint_{size}")))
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
        let has_classes = matches!(head, Head::MultiClassBottomUp | Head::MultiClassTopDown);
        Self {
            head: Some(head),
            batch: self.batch.or(Some(DEFAULT_BATCH)),
            channels: self.channels.or(Some(1)),
            keypoints: Some(keypoints),
            edges: (head == Head::BottomUp).then(|| self.edges.unwrap_or(keypoints.saturating_sub(1).max(1))),
            classes: has_classes.then(|| self.classes.unwrap_or(2)),
            crop: self.crop.filter(|_| crops(head)),
            input_scale: self.input_scale.or(Some(1.0)),
            output_stride: self.output_stride.or(Some(1)),
            filters: filters.map(|filters| self.filters.unwrap_or(filters)),
            filters_rate: self.filters_rate.or(Some(rate)),
            max_stride: self.max_stride.or(Some(max_stride)),
            ..self.clone()
        }
    }

    /// The job that sleap-nn runs: fp32 with Adam, in a loop that keeps only the loss.
    pub fn job(&self) -> Job {
        Job::train().batch(self.batch.unwrap_or(DEFAULT_BATCH)).keep_outputs(false)
    }

    /// The real network, made for the input that it gets after cropping, scaling and padding.
    ///
    /// # Errors
    /// If the input's size is unknown, or a setting is out of range.
    pub fn model(&self) -> Result<Model, Error> {
        let all = self.resolved();
        all.check()?;
        let [channels, keypoints, output_stride, max_stride] =
            [all.channels, all.keypoints, all.output_stride, all.max_stride].map(|count| count.unwrap_or(1));
        let (head, options) = (all.head.unwrap_or(Head::SingleInstance), self.options);
        let size = match all.crop {
            Some(side) => [side; 2],
            None if crops(head) => {
                return Err(missing(Field::Crop, "the size of the square around an animal, such as 192"));
            }
            None => all.frame()?,
        };
        let size = all.network_input(size, max_stride)?;

        let (family, size_name) = self.backbone.split_once('_').unwrap_or((&self.backbone, ""));
        let sized = |sizes: &[(&str, u64, [u64; 4])]| {
            let found =
                sizes.iter().find(|(name, ..)| *name == size_name).map(|&(_, width, depths)| (width, depths));
            found.ok_or_else(|| Error::unknown("SLEAP backbone", &self.backbone, Self::backbones()))
        };
        let (family, encoder) = match family {
            "unet" => ("sleap unet", Encoder::Unet { filters: all.filters.unwrap_or(1), max_stride }),
            "convnext" => (
                "sleap convnext",
                sized(&convnext::SIZES).map(|(width, depths)| Encoder::ConvNext { width, depths })?,
            ),
            _ => ("sleap swint", sized(&swin::SIZES).map(|(width, depths)| Encoder::Swin { width, depths })?),
        };
        let maps = |channels, stride| Output::Maps { channels, stride, has_sigmoid: false };
        let (stride, classes) = (options.second_stride.unwrap_or(output_stride), all.classes.unwrap_or(1));
        let mut outputs = vec![maps(if head == Head::Centroid { 1 } else { keypoints }, output_stride)];
        outputs.extend(match head {
            Head::BottomUp => Some(maps(2 * all.edges.unwrap_or(1), stride)),
            Head::MultiClassBottomUp => Some(Output::Maps { channels: classes, stride, has_sigmoid: true }),
            Head::MultiClassTopDown => Some(Output::Classes(classes)),
            _ => None,
        });
        let backbone = Backbone { encoder, rate: all.filters_rate.unwrap_or(1.0), options };
        let input = Images { channels, size, is_fixed: false };
        let spec = Spec::new(channels, backbone, outputs)?;
        let caveats =
            self.caveats.iter().cloned().chain(options.tiling.map(|tiling| tiling.caveat(size))).collect();
        Ok(Model::described(family, Description::convolutional(input, head, spec))?.with_caveats(caveats))
    }

    fn frame(&self) -> Result<[u64; 2], Error> {
        self.image.ok_or_else(|| {
            missing(
                Field::Image,
                message![
                    "the frames' height and width, such as 1024x1280, or ",
                    Field::Labels,
                    " that state them"
                ],
            )
        })
    }

    fn network_input(&self, size: [u64; 2], max_stride: u64) -> Result<[u64; 2], Error> {
        let scaled = size.map(|side| (side as f64 * self.input_scale.unwrap_or(1.0)) as u64);
        if scaled.contains(&0) {
            return Err(Error::setting(
                Field::InputScale,
                "leaves nothing of the image; give a larger scale",
            ));
        }
        Ok(scaled.map(|side| side.next_multiple_of(max_stride)))
    }

    fn check(&self) -> Result<(), Error> {
        const MOST: u64 = 1 << 16;
        if let Some(head) = self.head.filter(|head| !head.is_sleap()) {
            return Err(Error::unknown(
                "SLEAP head",
                &head.to_string(),
                HEADS.map(|(_, head)| head.to_string()),
            ));
        }
        let strides = [
            (Field::MaxStride, self.max_stride),
            (Field::OutputStride, self.output_stride),
            (Field::OutputStride, self.options.second_stride),
        ];
        for (field, stride) in strides {
            if let Some(stride) = stride.filter(|stride| !stride.is_power_of_two() || *stride > 1024) {
                return Err(Error::setting(
                    field,
                    format!("is {stride}; give a power of two up to 1024, such as 2 or 16"),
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
        Ok(())
    }
}

fn crops(head: Head) -> bool {
    matches!(head, Head::CenteredInstance | Head::MultiClassTopDown)
}

fn missing(field: Field, what: impl Into<Message>) -> Error {
    Error::setting(
        field,
        message!["is needed, since neither a config nor a labels file gives it: ", what.into()],
    )
}
