//! sleap-nn's networks: an encoder, a middle block, a decoder that joins each level's features, and heads.
//! After its `architectures/`.

use super::config::Options;
use crate::error::Error;
use crate::job::Field;
use crate::model::vision::{Layer, convnext, swin};
use crate::nn::{Architecture, Module, Network, Pass, Scope};
use crate::script::Kind;
use crate::tensor::{Kernel2d, Tensor};

/// ConvNeXt and Swin halve the image so often after their stem: three times, and once more before the middle.
const HALVINGS: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub(super) enum Encoder {
    Unet { filters: u64, max_stride: u64 },
    ConvNext { width: u64, depths: [u64; 4] },
    Swin { width: u64, depths: [u64; 4] },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Backbone {
    pub(super) encoder: Encoder,
    pub(super) rate: f64,
    pub(super) options: Options,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Output {
    Maps {
        channels: u64,
        stride: u64,
        has_sigmoid: bool,
    },
    /// One vector for the whole crop, from the middle block.
    Classes(u64),
}

/// A step of the encoder, and whether the decoder joins its result.
type Level = (Layer, bool);

#[derive(Debug)]
pub(super) struct Spec {
    channels: u64,
    backbone: Backbone,
    outputs: Vec<Output>,
    /// The stride of the middle block.
    deepest: u64,
    up_blocks: u32,
}

impl Spec {
    pub(super) fn new(channels: u64, backbone: Backbone, outputs: Vec<Output>) -> Result<Self, Error> {
        let stem = backbone.options.stem_stride;
        let deepest = match backbone.encoder {
            // With a stem, sleap-nn's UNet pools once more than its `max_stride` says.
            Encoder::Unet { max_stride, .. } if stem.is_some_and(|stem| stem > 1) => 2 * max_stride,
            Encoder::Unet { max_stride, .. } => max_stride,
            _ => stem.unwrap_or(2) << HALVINGS,
        };
        let strides = outputs
            .iter()
            .filter_map(|output| if let Output::Maps { stride, .. } = output { Some(*stride) } else { None });
        let (finest, coarsest) =
            strides.fold((deepest, 1), |(least, most), stride| (stride.min(least), stride.max(most)));
        if coarsest >= deepest {
            return Err(Error::setting(
                Field::OutputStride,
                format!("is {coarsest}; it must be below the deepest stride, {deepest}"),
            ));
        }
        Ok(Self { channels, backbone, outputs, deepest, up_blocks: (deepest / finest).ilog2() })
    }
}

impl Backbone {
    fn width(&self, level: u32) -> u64 {
        let (Encoder::Unet { filters: first, .. }
        | Encoder::ConvNext { width: first, .. }
        | Encoder::Swin { width: first, .. }) = self.encoder;
        (first as f64 * self.rate.powf(level.into())) as u64
    }

    fn convs(&self, count: u64, width: u64, kernel: u64) -> impl Iterator<Item = Layer> + use<> {
        (0..count).flat_map(move |_| [Layer::conv(width, kernel).into(), Layer::relu()])
    }

    /// The encoder's steps, its number of levels, and the middle block's width.
    fn encoder(&self) -> (Vec<Level>, u32, u64) {
        const STEM_KERNEL: u64 = 7;
        let Options { kernel, convs, stem_stride, stem_kernel, window, .. } = self.options;
        let stem = |width| Layer::conv(width, stem_kernel).stride(stem_stride.unwrap_or(2)).padding(1);
        // The decoder joins the stem's result and each halving's, not the stages'.
        let every_other = |mut layers: Vec<Layer>, width: u64| {
            layers.push(Layer::max_pool(2));
            let levels =
                layers.into_iter().enumerate().map(|(place, layer)| (layer, place % 2 == 0 && place < 8));
            (levels.collect(), HALVINGS, ((8 * width) as f64 * self.rate) as u64)
        };
        match self.encoder {
            Encoder::Unet { max_stride, .. } => {
                let levels = max_stride.ilog2();
                let in_stem = stem_stride.map_or(0, u64::ilog2);
                let block = |level: u32, kernel| {
                    Layer::sequence((level > 0).then(|| Layer::max_pool(2)).into_iter().chain(self.convs(
                        convs,
                        self.width(level),
                        kernel,
                    )))
                };
                let stem = (0..in_stem).map(|level| block(level, STEM_KERNEL)).chain([Layer::max_pool(2)]);
                let mut steps = Vec::from_iter((in_stem > 0).then(|| (Layer::sequence(stem), true)));
                steps.extend((in_stem..levels).map(|level| (block(level, kernel), true)));
                steps.push((Layer::max_pool(2), false));
                (steps, levels, self.width(levels))
            }
            Encoder::ConvNext { width, depths } => every_other(
                convnext::features(stem(width), [1, 2, 4, 8].map(|times| times * width), depths, false),
                width,
            ),
            Encoder::Swin { width, depths } => {
                let mut layers = swin::features(stem(width), width, depths, window);
                let last = layers.pop().into_iter().chain([Layer::layer_norm()]);
                layers.push(Layer::sequence(last));
                let channels_first = |(place, layer)| {
                    Layer::sequence(
                        (place > 0)
                            .then(Layer::channels_last)
                            .into_iter()
                            .chain([layer, Layer::channels_first()]),
                    )
                };
                every_other(layers.into_iter().enumerate().map(channels_first).collect(), width)
            }
        }
    }
}

struct UpBlock {
    enlarge: Module,
    refine: Vec<Module>,
}

struct PoseNetwork {
    encoder: Vec<(Module, bool)>,
    /// Whether all of the encoder's results live to the end of the pass, and not only those that are joined.
    keeps_all: bool,
    middle: Module,
    decoder: Vec<UpBlock>,
    /// Each with its level: 0 is the middle block.
    heads: Vec<(Module, usize)>,
}

impl Architecture for Spec {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        let backbone = self.backbone;
        let options = backbone.options;
        let (steps, levels, widest) = backbone.encoder();
        let mut channels = self.channels;
        let mut joined = Vec::new();
        let mut encoder = Vec::new();
        for (layer, is_joined) in steps {
            encoder.push((layer.load(scope, &mut channels), is_joined));
            joined.extend(is_joined.then_some(channels));
        }

        let middle = Layer::sequence(
            [options.convs - 1, 1]
                .map(|count| Layer::sequence(backbone.convs(count, widest, options.kernel))),
        );
        let is_unet = matches!(backbone.encoder, Encoder::Unet { .. });
        let mut widths = vec![widest];
        let mut load_decoder = |scope: &Scope| -> Vec<UpBlock> {
            let up_block = |block: u32| {
                let mut channels = widths[block as usize];
                let width = backbone.width(levels.saturating_sub(block + 1));
                let enlarge = match options.interpolates {
                    true => Layer::upsample(),
                    false => Layer::sequence([Layer::conv_transpose(width, 3), Layer::relu()]),
                };
                let enlarge = enlarge.load(scope, &mut channels);
                let skip = joined.pop();
                channels += skip.unwrap_or(0);
                let refine = backbone.convs(if skip.is_some() { 2 } else { 1 }, width, options.kernel);
                widths.push(width);
                UpBlock { enlarge, refine: refine.map(|layer| layer.load(scope, &mut channels)).collect() }
            };
            (0..self.up_blocks).map(up_block).collect()
        };
        // A UNet registers its decoder first.
        let early = is_unet.then(|| load_decoder(scope));
        let middle = middle.load(scope, &mut channels);
        let decoder = early.unwrap_or_else(|| load_decoder(scope));

        let head = |output: &Output| {
            let (layer, level) = match *output {
                Output::Maps { channels, stride, has_sigmoid } => {
                    let layers =
                        [Layer::conv(channels, 1).into()].into_iter().chain(has_sigmoid.then(Layer::relu));
                    (Layer::sequence(layers), (self.deepest / stride).ilog2() as usize)
                }
                Output::Classes(classes) => (class_head(classes, options), 0),
            };
            (layer.load(scope, &mut widths[level].clone()), level)
        };
        Box::new(PoseNetwork {
            encoder,
            keeps_all: !is_unet,
            middle,
            decoder,
            heads: self.outputs.iter().map(head).collect(),
        })
    }
}

fn class_head(classes: u64, options: Options) -> Layer {
    let pool = Layer::function(|x| {
        let side = x.image_size().into_iter().min().unwrap_or(1);
        x.max_pool2d(Kernel2d { size: side, stride: u64::MAX, padding: 0 })
    });
    let hidden = (0..options.class_layers).flat_map(|_| [Layer::linear(options.class_units), Layer::relu()]);
    let last = [Layer::linear(classes), Layer::function(Tensor::softmax)];
    Layer::sequence([pool, Layer::flatten()].into_iter().chain(hidden).chain(last))
}

impl Network for PoseNetwork {
    fn forward(&self, pass: &Pass) -> Vec<Tensor> {
        let levels = self.backbone(&pass.inputs.pixel_values);
        self.heads.iter().map(|(head, level)| head(&levels[*level]).labelled(Kind::Logits)).collect()
    }
}

impl PoseNetwork {
    /// The middle block's result, and each decoder block's.
    fn backbone(&self, images: &Tensor) -> Vec<Tensor> {
        let mut x = images.clone();
        let mut features = Vec::new();
        let mut others = Vec::new();
        for (step, is_joined) in &self.encoder {
            x = step(&x);
            features.extend(is_joined.then(|| x.clone()));
            others.extend(self.keeps_all.then(|| x.clone()));
        }
        let mut levels = vec![(self.middle)(&x)];
        let mut skips = features.iter().rev();
        for block in &self.decoder {
            let mut h = (block.enlarge)(&levels[levels.len() - 1]);
            if let Some(skip) = skips.next() {
                if h.image_size() != skip.image_size() {
                    h = h.interpolate(skip.image_size());
                }
                h = Tensor::cat(&[skip, &h], 1);
            }
            levels.push(block.refine.iter().fold(h, |h, layer| layer(&h)));
        }
        levels
    }
}
