//! The decoder that all of sleap-nn's backbones share: it doubles the size block by block, and joins the encoder's
//! features of that size. After its `architectures/encoder_decoder.py`.

use super::blocks::convs;
use crate::model::vision::Layer;
use crate::nn::{Module, Scope};
use crate::tensor::Tensor;

/// Something for each stride that a backbone gives: the deepest, and then each decoder block's.
pub(super) struct Pyramid<T> {
    pub(super) deepest: u64,
    levels: Vec<T>,
}

impl<T> Pyramid<T> {
    /// The stride must be one of those that the decoder was made for.
    pub(super) fn at(&self, stride: u64) -> &T {
        &self.levels[(self.deepest / stride).ilog2() as usize]
    }

    fn finest(&self) -> &T {
        &self.levels[self.levels.len() - 1]
    }
}

/// The widths of a network's levels, from the finest.
#[derive(Clone, Copy, Debug)]
pub(super) struct Widths {
    pub(super) filters: u64,
    pub(super) rate: f64,
}

impl Widths {
    pub(super) fn at(self, level: u32) -> u64 {
        (self.filters as f64 * self.rate.powf(level.into())) as u64
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct DecoderConfig {
    pub(super) widths: Widths,
    /// The encoder's levels above the deepest.
    pub(super) levels: u32,
    /// The strides of its input and of its last block.
    pub(super) deepest: u64,
    pub(super) finest: u64,
    pub(super) convs: u64,
    pub(super) kernel: u64,
    /// Whether it enlarges by interpolation, or by a transposed convolution.
    pub(super) interpolates: bool,
}

struct UpBlock {
    enlarge: Module,
    refine: Vec<Module>,
}

pub(super) struct Decoder {
    blocks: Vec<UpBlock>,
    pub(super) widths: Pyramid<u64>,
}

impl DecoderConfig {
    /// `skips` has the widths of the features to join, from the finest.
    pub(super) fn load(self, scope: &Scope, input_width: u64, skips: &[u64]) -> Decoder {
        let mut widths = Pyramid { deepest: self.deepest, levels: vec![input_width] };
        let mut skips = skips.iter().rev();
        let up_block = |block: u32| {
            let mut channels = *widths.finest();
            let width = self.widths.at(self.levels.saturating_sub(block + 1));
            let enlarge = match self.interpolates {
                true => Layer::upsample(),
                false => Layer::sequence([Layer::conv_transpose(width, 3), Layer::relu()]),
            };
            let enlarge = enlarge.load(scope, &mut channels);
            let skip = skips.next();
            channels += skip.unwrap_or(&0);
            let refine = convs(if skip.is_some() { self.convs } else { 1 }, width, self.kernel);
            widths.levels.push(width);
            UpBlock { enlarge, refine: refine.map(|layer| layer.load(scope, &mut channels)).collect() }
        };
        let blocks = (0..(self.deepest / self.finest).ilog2()).map(up_block).collect();
        Decoder { blocks, widths }
    }
}

impl Decoder {
    pub(super) fn forward(&self, input: Tensor, skips: &[Tensor]) -> Pyramid<Tensor> {
        let mut features = Pyramid { deepest: self.widths.deepest, levels: vec![input] };
        let mut skips = skips.iter().rev();
        for block in &self.blocks {
            let mut h = (block.enlarge)(features.finest());
            if let Some(skip) = skips.next() {
                if h.image_size() != skip.image_size() {
                    h = h.interpolate(skip.image_size());
                }
                h = Tensor::cat(&[skip, &h], 1);
            }
            features.levels.push(block.refine.iter().fold(h, |h, layer| layer(&h)));
        }
        features
    }
}
