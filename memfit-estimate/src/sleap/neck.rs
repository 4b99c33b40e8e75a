//! Makes a pyramid of feature maps from a plain ViT, whose layers all have one resolution.
//! After sleap-nn's `architectures/vit_neck.py`, and the token path of its `pretrained.py`.

use std::collections::BTreeMap;

use super::feature_maps::{FeatureMaps, Maps, as_map};
use super::fields::signed_list;
use crate::error::Error;
use crate::job::Field;
use crate::model::Config;
use crate::model::vision::Layer;
use crate::model::vision::backbone::Vit;
use crate::nn::{Module, Scope};
use crate::tensor::Tensor;

/// The pyramid's strides in quarters of the tokens' stride.
const QUARTERS: [u64; 4] = [1, 2, 4, 8];
const DETAIL_STRIDES: [u64; 3] = [2, 4, 8];
const DETAIL_CHANNELS: [u64; 3] = [32, 64, 128];

/// The settings of `PretrainedConfig` that only a plain ViT follows.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NeckOptions {
    /// The layers to read, counted from 1 or back from -1.
    layers: Option<Vec<i64>>,
    /// Whether all levels come from one layer (`sfp`), and not each from its own (`dpt`).
    has_one_source: bool,
    neck_channels: Option<Vec<u64>>,
    token_stride: Option<u64>,
    /// The widths of a small convolutional stem whose features join the ViT's, if there is one.
    detail_channels: Option<[u64; 3]>,
}

impl NeckOptions {
    pub(super) fn read(config: &Config) -> Result<Self, Error> {
        let sizes = |field| config.length(field).map(|_| config.sizes(field)).transpose();
        let token_stride = config.optional_size("token_stride")?;
        if let Some(stride) =
            token_stride.filter(|stride| !stride.is_power_of_two() || !(4..=256).contains(stride))
        {
            return Err(wrong(
                "token_stride",
                format!("is {stride}; it must be a power of two from 4 to 256"),
            ));
        }
        let detail_channels = sizes("detail_channels")?.map_or(Ok(DETAIL_CHANNELS), TryInto::try_into);
        let detail_channels = detail_channels.map_err(|_| {
            wrong("detail_channels", "must have three widths, for the strides 2, 4 and 8".to_owned())
        })?;
        Ok(Self {
            layers: signed_list(config, "layers")?,
            has_one_source: config.choice("vit_neck", &["dpt", "sfp"])? == "sfp",
            neck_channels: sizes("neck_channels")?,
            token_stride,
            detail_channels: config.flag("detail_stem", false)?.then_some(detail_channels),
        })
    }
}

fn wrong(field: &'static str, problem: String) -> Error {
    Error::Config { field, problem }
}

/// A ViT whose layers are read as maps.
#[derive(Debug)]
pub(super) struct Tapped {
    vit: Vit,
    is_frozen: bool,
    /// The pixels for each token. Images are resized so that a patch covers as many.
    token_stride: u64,
    /// The layers that are read, counted from 1 and in order.
    taps: Vec<usize>,
    /// Each level's stride and width, from the finest. There are none if the head pools the last map.
    levels: Vec<(u64, u64)>,
    /// The detail stem's widths, and the finest stride that is joined.
    detail: Option<([u64; 3], u64)>,
}

impl Tapped {
    /// `finest` is the stride that the decoder goes to, if there is a decoder.
    pub(super) fn new(
        vit: Vit,
        options: &NeckOptions,
        is_frozen: bool,
        finest: Option<u64>,
    ) -> Result<Self, Error> {
        let nearest_power_of_two = 1 << (vit.patch_size as f64).log2().round() as u32;
        let token_stride = options.token_stride.unwrap_or(nearest_power_of_two);
        if token_stride < 4 {
            return Err(wrong(
                "token_stride",
                format!("is needed for patches of {} pixels; set it to 4", vit.patch_size),
            ));
        }
        let levels = finest.map_or(Ok(Vec::new()), |finest| levels(vit, options, token_stride, finest))?;
        let count = if options.has_one_source { 1 } else { levels.len().max(1) };
        let detail = options.detail_channels.zip(finest).filter(|&(_, finest)| finest <= DETAIL_STRIDES[2]);
        Ok(Self { vit, is_frozen, token_stride, taps: taps(vit, options, count)?, levels, detail })
    }
}

/// The levels that are no finer than the decoder's last block.
fn levels(vit: Vit, options: &NeckOptions, token_stride: u64, finest: u64) -> Result<Vec<(u64, u64)>, Error> {
    let strides = Vec::from_iter(
        QUARTERS.map(|quarters| quarters * token_stride / 4).into_iter().filter(|&stride| stride >= finest),
    );
    if strides.len() < 2 {
        let problem = format!("is {finest}; with this ViT it must be at most {token_stride}");
        return Err(Error::setting(Field::OutputStride, problem));
    }
    let default = [8, 4, 2].map(|part| (vit.hidden_size / part).max(16)).into_iter().chain([vit.hidden_size]);
    let widths = options.neck_channels.clone().unwrap_or_else(|| default.collect());
    if ![strides.len(), QUARTERS.len()].contains(&widths.len()) {
        return Err(wrong(
            "neck_channels",
            format!("has {} widths; give four, one for each level", widths.len()),
        ));
    }
    let dropped = widths.len() - strides.len();
    Ok(strides.into_iter().zip(widths.into_iter().skip(dropped)).collect())
}

/// By default they are spread evenly, and end with the last layer.
fn taps(vit: Vit, options: &NeckOptions, count: usize) -> Result<Vec<usize>, Error> {
    let depth = vit.num_hidden_layers;
    let Some(layers) = &options.layers else {
        return Ok((1..=count)
            .map(|tap| (((depth * tap) as f64 / count as f64).round_ties_even() as usize).max(1))
            .collect());
    };
    let from_first =
        |&layer: &i64| usize::try_from(if layer > 0 { layer } else { depth as i64 + 1 + layer }).ok();
    let mut taps =
        Vec::from_iter(layers.iter().filter_map(from_first).filter(|tap| (1..=depth).contains(tap)));
    if [layers.len(), taps.len()] != [count; 2] {
        return Err(wrong(
            "layers",
            format!("is {layers:?}; it must have {count} of the layers from 1 to {depth}"),
        ));
    }
    taps.sort_unstable();
    Ok(taps)
}

impl FeatureMaps for Tapped {
    fn deepest_stride(&self) -> u64 {
        self.levels.last().map_or(self.token_stride, |&(stride, _)| stride)
    }

    fn load(&self, scope: &Scope, channels: u64) -> (Vec<u64>, Maps) {
        let tap = self.load_encoder(scope, channels);
        if self.levels.is_empty() {
            return (vec![self.vit.hidden_size], tap);
        }
        let load_level = |&(stride, width)| {
            (stride, self.level(stride, width).load(scope, &mut self.vit.hidden_size.clone()))
        };
        let levels: Vec<(u64, Module)> = self.levels.iter().map(load_level).collect();
        let mut widths: BTreeMap<u64, u64> = self.levels.iter().copied().collect();
        let (detail_widths, finest) =
            self.detail.map_or((Vec::new(), 0), |(widths, finest)| (widths.to_vec(), finest));
        let mut stem = Vec::new();
        let mut channels = channels;
        for (stride, width) in DETAIL_STRIDES.into_iter().zip(detail_widths) {
            stem.push((stride, detail_stage(width).load(scope, &mut channels)));
            if stride >= finest {
                *widths.entry(stride).or_default() += width;
            }
        }

        let forward = move |images: &Tensor| {
            let tapped = tap(images);
            let sources = tapped.iter().cycle();
            let mut maps: BTreeMap<u64, Tensor> = levels
                .iter()
                .zip(sources)
                .map(|((stride, level), source)| (*stride, level(source)))
                .collect();
            let mut detail = images.clone();
            for (stride, stage) in &stem {
                detail = stage(&detail);
                if *stride >= finest {
                    let joined =
                        maps.get(stride).map_or(detail.clone(), |map| Tensor::cat(&[map, &detail], 1));
                    maps.insert(*stride, joined);
                }
            }
            maps.into_values().collect()
        };
        (widths.into_values().collect(), Box::new(forward))
    }
}

impl Tapped {
    /// Its result is each tapped layer's patches as a map.
    fn load_encoder(&self, scope: &Scope, mut channels: u64) -> Maps {
        let Self { vit, token_stride, is_frozen, .. } = *self;
        let taps = self.taps.clone();
        let last = taps.last().copied().unwrap_or(0);
        let embeddings = vit.embeddings().frozen_if(is_frozen).load(scope, &mut channels);
        let layer = |_| vit.layer().frozen_if(is_frozen).load(scope, &mut channels);
        let layers: Vec<Module> = (0..last).map(layer).collect();
        // sleap-nn freezes all that no tap depends on, and skips the layers after the last tap.
        let idle =
            (last..vit.num_hidden_layers).map(|_| vit.layer()).chain([Layer::layer_norm(), vit.unused()]);
        let idle = Layer::sequence(idle).frozen_if(true).load(scope, &mut channels);
        let norms: Vec<Module> =
            taps.iter().map(|_| Layer::layer_norm().load(scope, &mut channels)).collect();

        Box::new(move |images| {
            let _kept = &idle;
            let grid = images.image_size().map(|side| (side / token_stride).max(1));
            let size = grid.map(|patches| patches * vit.patch_size);
            let resized = if size == images.image_size() { images.clone() } else { images.interpolate(size) };
            let mut hidden_states = vec![embeddings(&resized)];
            for layer in &layers {
                hidden_states.push(layer(&hidden_states[hidden_states.len() - 1]));
            }
            taps.iter()
                .zip(&norms)
                .map(|(&tap, norm)| as_map(&norm(&hidden_states[tap].slice(1, grid[0] * grid[1])), grid))
                .collect()
        })
    }

    fn level(&self, stride: u64, width: u64) -> Layer {
        let hidden_size = self.vit.hidden_size;
        let half = (hidden_size / 2).max(1);
        let resample = match 4 * stride / self.token_stride {
            1 => vec![
                Layer::conv_transpose(half, 2),
                Layer::layer_norm_2d(),
                Layer::gelu(),
                Layer::conv_transpose(half, 2),
            ],
            2 => vec![Layer::conv_transpose(hidden_size, 2)],
            4 => Vec::new(),
            _ => vec![Layer::conv(hidden_size, 3).stride(2).into()],
        };
        let normed = |kernel| [Layer::conv(width, kernel).bias(false).into(), Layer::layer_norm_2d()];
        Layer::sequence(resample.into_iter().chain(normed(1)).chain(normed(3)))
    }
}

fn detail_stage(width: u64) -> Layer {
    let normed = |stride| {
        [Layer::conv(width, 3).stride(stride).into(), Layer::layer_norm_2d(), Layer::relu_in_place()]
    };
    Layer::sequence(normed(2).into_iter().chain(normed(1)))
}
