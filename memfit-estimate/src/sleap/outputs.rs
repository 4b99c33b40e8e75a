//! The layers that turn a backbone's features into a network's outputs. After sleap-nn's `architectures/heads.py`.

use super::blocks::{global_max_pool, hidden_layers};
use super::decoder::Pyramid;
use super::embedding::Embedding;
use super::fields::small;
use crate::error::Error;
use crate::model::Config;
use crate::model::vision::Layer;
use crate::nn::Scope;
use crate::tensor::Tensor;

/// A box is four numbers.
pub(super) const BOX: u64 = 4;

/// An output's layers, with their weights on the card.
pub(super) type HeadLayer = Box<dyn Fn(&Pyramid<Tensor>) -> Tensor>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Output {
    Maps {
        channels: u64,
        stride: u64,
        has_sigmoid: bool,
    },
    /// One vector for the whole crop, from the deepest features. Its `stride` changes nothing in it, and yet sleap-nn
    /// builds and runs the decoder down to that stride.
    Classes {
        classes: u64,
        layers: u64,
        units: u64,
        stride: u64,
    },
    /// The scores and the box of each anchor, at `stride` and at the levels below it.
    Anchors {
        classes: u64,
        stride: u64,
        ssd: Ssd,
    },
    Embedding(Embedding),
}

/// `SSDHeadConfig`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Ssd {
    num_levels: u64,
    pub(super) anchors_per_location: u64,
    head_channels: u64,
    head_convs: u64,
}

impl Default for Ssd {
    fn default() -> Self {
        Self { num_levels: 3, anchors_per_location: 9, head_channels: 128, head_convs: 1 }
    }
}

impl Ssd {
    pub(super) fn read(config: &Config) -> Result<Self, Error> {
        const MOST_LEVELS: u64 = 10;
        let default = Self::default();
        let [scales, ratios] =
            ["anchor_scales", "aspect_ratios"].map(|field| config.length(field).unwrap_or(3));
        let num_levels = config.optional_size("num_levels")?.unwrap_or(default.num_levels);
        if num_levels > MOST_LEVELS {
            let problem = format!("is {num_levels}; it must be at most {MOST_LEVELS}");
            return Err(Error::Config { field: "num_levels", problem });
        }
        let has_tower = config.count_or("head_convs", 1)? > 0;
        Ok(Self {
            num_levels,
            anchors_per_location: scales * ratios,
            head_channels: config.optional_size("head_channels")?.unwrap_or(default.head_channels),
            head_convs: if has_tower { small(config, "head_convs", default.head_convs)? } else { 0 },
        })
    }
}

impl Output {
    /// The strides of the features that it reads, unless it pools the deepest.
    pub(super) fn strides(self) -> Vec<u64> {
        match self {
            Self::Maps { stride, .. } => vec![stride],
            Self::Anchors { stride, ssd, .. } => {
                (0..ssd.num_levels).map(|level| stride.saturating_mul(1 << level)).collect()
            }
            Self::Classes { .. } | Self::Embedding(_) => Vec::new(),
        }
    }

    /// The stride to which it makes the decoder go.
    pub(super) fn decoded_stride(self) -> Option<u64> {
        match self {
            Self::Maps { stride, .. } | Self::Classes { stride, .. } | Self::Anchors { stride, .. } => {
                Some(stride)
            }
            Self::Embedding(_) => None,
        }
    }

    pub(super) fn load(self, scope: &Scope, widths: &Pyramid<u64>) -> HeadLayer {
        let at = |stride: u64, layer: Layer| -> HeadLayer {
            let layer = layer.load(scope, &mut widths.at(stride).clone());
            Box::new(move |features| layer(features.at(stride)))
        };
        match self {
            Self::Maps { channels, stride, has_sigmoid } => {
                let layers =
                    [Layer::conv(channels, 1).into()].into_iter().chain(has_sigmoid.then(Layer::relu));
                at(stride, Layer::sequence(layers))
            }
            Self::Classes { classes, layers, units, .. } => {
                let last = [Layer::linear(classes), Layer::function(Tensor::softmax)];
                let pooled = [global_max_pool(), Layer::flatten(), hidden_layers(layers, units)];
                at(widths.deepest, Layer::sequence(pooled.into_iter().chain(last)))
            }
            Self::Anchors { classes, ssd, .. } => ssd_predictor(scope, widths, self.strides(), classes, ssd),
            Self::Embedding(embedding) => at(widths.deepest, embedding.head()),
        }
    }
}

/// Its result is `[batch, anchors, scores and box]`, with one score for the background.
fn ssd_predictor(
    scope: &Scope,
    widths: &Pyramid<u64>,
    strides: Vec<u64>,
    classes: u64,
    ssd: Ssd,
) -> HeadLayer {
    let conv = [Layer::conv(ssd.head_channels, 3).into(), Layer::relu_in_place()];
    let tower = Layer::sequence((0..ssd.head_convs).flat_map(|_| conv.clone()));
    let per_anchor = |columns: u64| {
        let rows = Layer::function(move |x| {
            let batch = x.shape()[0];
            x.reshape(&[batch, x.numel() / batch / columns, columns])
        });
        let channels = ssd.anchors_per_location.saturating_mul(columns);
        Layer::chain([Layer::conv(channels, 3).into(), Layer::channels_last(), rows])
    };
    let mut channels: Vec<u64> = strides.iter().map(|&stride| *widths.at(stride)).collect();
    let towers: Vec<_> = channels.iter_mut().map(|channels| tower.load(scope, channels)).collect();
    let [cls_preds, box_preds] = [classes + 1, BOX].map(|columns| {
        Vec::from_iter(channels.iter().map(|channels| per_anchor(columns).load(scope, &mut channels.clone())))
    });
    Box::new(move |features| {
        let level = |(level, &stride): (usize, &u64)| {
            let x = towers[level](features.at(stride));
            Tensor::cat(&[&cls_preds[level](&x), &box_preds[level](&x)], 2)
        };
        Tensor::cat_all(&Vec::from_iter(strides.iter().enumerate().map(level)), 1)
    })
}
