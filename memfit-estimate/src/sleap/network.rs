//! A network of sleap-nn's: a backbone, and the outputs that read its features. After its `architectures/model.py`.

use super::decoder::{Decoder, Pyramid};
use super::outputs::{HeadLayer, Output};
use super::{embedding, losses};
use crate::choice::Head;
use crate::error::Error;
use crate::job::Field;
use crate::nn::{Architecture, LightningModule, Module, Network, Pass, Scope};
use crate::script::Kind;
use crate::tensor::{DType, Scalar, Tensor};

/// An encoder with its decoder.
pub(super) trait Backbone: std::fmt::Debug + Send + Sync {
    /// The stride of the encoder's last features.
    fn deepest_stride(&self) -> u64;

    /// Makes its weights, for images of so many `channels` and with a decoder down to the `finest` stride.
    fn load(&self, scope: &Scope, channels: u64, finest: u64) -> LoadedBackbone;
}

type Forward = dyn Fn(&Tensor, &Decoder) -> Pyramid<Tensor>;

pub(super) struct LoadedBackbone {
    decoder: Decoder,
    forward: Box<Forward>,
}

impl LoadedBackbone {
    /// `forward` runs the encoder and then the decoder, so that it decides how long the encoder's results live.
    pub(super) fn new(
        decoder: Decoder,
        forward: impl Fn(&Tensor, &Decoder) -> Pyramid<Tensor> + 'static,
    ) -> Self {
        Self { decoder, forward: Box::new(forward) }
    }
}

#[derive(Debug)]
pub(super) struct Spec {
    /// Those that the backbone reads.
    channels: u64,
    backbone: Box<dyn Backbone>,
    head: Head,
    outputs: Vec<Output>,
    /// The stride of the decoder's last block.
    finest: u64,
}

impl Spec {
    pub(super) fn new(
        channels: u64,
        backbone: Box<dyn Backbone>,
        head: Head,
        outputs: Vec<Output>,
    ) -> Result<Self, Error> {
        let deepest = backbone.deepest_stride();
        let finest = outputs.iter().filter_map(|output| output.decoded_stride()).fold(deepest, u64::min);
        let coarsest = outputs.iter().flat_map(|output| output.strides()).max().unwrap_or(finest);
        let problem = match head {
            Head::BboxSsd if coarsest > deepest => format!(
                "and \"num_levels\" come to a stride of {coarsest}, and the backbone's deepest is {deepest}; lower one"
            ),
            _ if coarsest > deepest => {
                format!("is {coarsest}; it must be at most the deepest stride, {deepest}")
            }
            // Once there is a decoder, sleap-nn looks for a map's features among its blocks alone.
            _ if coarsest == deepest && finest < deepest && head != Head::BboxSsd => format!(
                "is {finest} for one layer of the head and the deepest stride, {deepest}, for another, which \
                 sleap-nn cannot run; make both {deepest}, or both less"
            ),
            _ => return Ok(Self { channels, backbone, head, outputs, finest }),
        };
        Err(Error::setting(Field::OutputStride, problem))
    }
}

struct SleapNetwork {
    channels: u64,
    backbone: LoadedBackbone,
    head: Head,
    outputs: Vec<Output>,
    head_layers: Vec<HeadLayer>,
    /// Between an embedding and its loss.
    projection: Option<Module>,
}

impl Architecture for Spec {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        let backbone = self.backbone.load(scope, self.channels, self.finest);
        let head_layers =
            self.outputs.iter().map(|output| output.load(scope, &backbone.decoder.widths)).collect();
        let projection = match self.outputs[..] {
            [Output::Embedding(embedding)] => Some(embedding.projection()),
            _ => None,
        };
        Box::new(SleapNetwork {
            channels: self.channels,
            backbone,
            head: self.head,
            outputs: self.outputs.clone(),
            head_layers,
            projection: projection.map(|(layers, mut width)| layers.load(scope, &mut width)),
        })
    }
}

impl SleapNetwork {
    fn predict(&self, images: &Tensor) -> Vec<Tensor> {
        let [batch, channels, height, width] = images.dims();
        // Grey crops are repeated for a backbone that reads colours.
        let repeated =
            (channels != self.channels).then(|| images.new_empty(&[batch, self.channels, height, width]));
        let features = (self.backbone.forward)(repeated.as_ref().unwrap_or(images), &self.backbone.decoder);
        self.head_layers.iter().map(|layer| layer(&features).labelled(Kind::Logits)).collect()
    }
}

impl Network for SleapNetwork {
    fn forward(&self, pass: &Pass) -> Vec<Tensor> {
        self.predict(&pass.inputs.pixel_values)
    }

    fn as_lightning_module(&self) -> Option<&dyn LightningModule> {
        Some(self)
    }
}

impl LightningModule for SleapNetwork {
    fn batch(&self, images: &Tensor) -> Vec<Tensor> {
        if self.projection.is_some() {
            return embedding::batch(images);
        }
        // Frames come to the card as bytes.
        let frames = images.empty_like_as(DType::U8);
        [frames].into_iter().chain(losses::targets(self.head, &self.outputs, images)).collect()
    }

    fn training_step(&self, batch: &[Tensor], dtype: DType) -> Tensor {
        let device = batch[0].device();
        let images = device.making(Kind::Inputs, || match self.projection {
            Some(_) => embedding::input(batch),
            None => batch[0].to(dtype) * Scalar,
        });
        let outputs = self.predict(&images);
        device.making(Kind::Logits, || match &self.projection {
            Some(projection) => embedding::loss(&projection(&outputs[0])),
            None => losses::loss(self.head, &outputs, &batch[1..]),
        })
    }
}
