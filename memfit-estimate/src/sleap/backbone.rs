//! sleap-nn's own backbones: an encoder, a middle block and the decoder.
//! After `unet.py`, `convnext.py` and `swint.py` in its `architectures/`.

use super::blocks::convs;
use super::decoder::{DecoderConfig, Widths};
use super::network::{Backbone, LoadedBackbone};
use super::options::Options;
use crate::model::vision::{Layer, convnext, swin};
use crate::nn::Scope;
use crate::tensor::Tensor;

/// ConvNeXt and Swin halve the image so often after their stem: three times, and once more before the middle.
const HALVINGS: u32 = 4;

/// The deepest stride of ConvNeXt or Swin.
pub(super) fn stride_with_stem(stem_stride: Option<u64>) -> u64 {
    stem_stride.unwrap_or(2) << HALVINGS
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Encoder {
    Unet { filters: u64, max_stride: u64 },
    ConvNext { width: u64, depths: [u64; 4] },
    Swin { width: u64, depths: [u64; 4] },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Native {
    pub(super) encoder: Encoder,
    pub(super) rate: f64,
    pub(super) options: Options,
    pub(super) is_frozen: bool,
}

/// A step of the encoder, and whether the decoder joins its result.
type Level = (Layer, bool);

impl Native {
    fn widths(&self) -> Widths {
        let (Encoder::Unet { filters, .. }
        | Encoder::ConvNext { width: filters, .. }
        | Encoder::Swin { width: filters, .. }) = self.encoder;
        Widths { filters, rate: self.rate }
    }

    /// The encoder's steps, its number of levels, and the middle block's width.
    fn encoder(&self) -> (Vec<Level>, u32, u64) {
        const STEM_KERNEL: u64 = 7;
        let Options { kernel, convs: convs_per_block, stem_stride, stem_kernel, window, .. } = self.options;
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
                    Layer::sequence((level > 0).then(|| Layer::max_pool(2)).into_iter().chain(convs(
                        convs_per_block,
                        self.widths().at(level),
                        kernel,
                    )))
                };
                let stem = (0..in_stem).map(|level| block(level, STEM_KERNEL)).chain([Layer::max_pool(2)]);
                let mut steps = Vec::from_iter((in_stem > 0).then(|| (Layer::sequence(stem), true)));
                steps.extend((in_stem..levels).map(|level| (block(level, kernel), true)));
                steps.push((Layer::max_pool(2), false));
                (steps, levels, self.widths().at(levels))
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

impl Backbone for Native {
    fn deepest_stride(&self) -> u64 {
        let stem = self.options.stem_stride;
        match self.encoder {
            // With a stem, sleap-nn's UNet pools once more than its `max_stride` says.
            Encoder::Unet { max_stride, .. } if stem.is_some_and(|stem| stem > 1) => 2 * max_stride,
            Encoder::Unet { max_stride, .. } => max_stride,
            Encoder::ConvNext { .. } | Encoder::Swin { .. } => stride_with_stem(stem),
        }
    }

    fn load(&self, scope: &Scope, mut channels: u64, finest: u64) -> LoadedBackbone {
        let Options { kernel, interpolates, .. } = self.options;
        let (steps, levels, widest) = self.encoder();
        let mut joined = Vec::new();
        let mut encoder = Vec::new();
        for (layer, is_joined) in steps {
            encoder.push((layer.frozen_if(self.is_frozen).load(scope, &mut channels), is_joined));
            joined.extend(is_joined.then_some(channels));
        }

        let middle = [self.options.convs - 1, 1].map(|count| Layer::sequence(convs(count, widest, kernel)));
        let deepest = self.deepest_stride();
        // Only the encoder follows `convs_per_block`.
        let decoder =
            DecoderConfig { widths: self.widths(), levels, deepest, finest, convs: 2, kernel, interpolates };
        let is_unet = matches!(self.encoder, Encoder::Unet { .. });
        // A UNet registers its decoder first.
        let early = is_unet.then(|| decoder.load(scope, widest, &joined));
        let middle = Layer::sequence(middle).load(scope, &mut channels);
        let decoder = early.unwrap_or_else(|| decoder.load(scope, widest, &joined));

        LoadedBackbone::new(decoder, move |images: &Tensor, decoder| {
            let mut x = images.clone();
            let mut skips = Vec::new();
            // ConvNeXt and Swin return all their results, which then live to the end of the pass.
            let mut all = Vec::new();
            for (step, is_joined) in &encoder {
                x = step(&x);
                skips.extend(is_joined.then(|| x.clone()));
                all.extend((!is_unet).then(|| x.clone()));
            }
            decoder.forward(middle(&x), &skips)
        })
    }
}
