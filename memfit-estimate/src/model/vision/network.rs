//! An image network as a model.

use super::layer::Layer;
use crate::choice::Head;
use crate::model::description::{Description, Images};
use crate::nn::{Architecture, Module, Network, Pass, Scope};
use crate::script::Kind;
use crate::tensor::Tensor;

/// What torchvision's networks are made for.
const IMAGENET_SIZE: [u64; 2] = [224; 2];
const IMAGENET_CLASSES: u64 = 1000;

pub(super) fn describe(channels: u64, layers: Layer, head: Head) -> Description {
    let images = Images { channels, size: IMAGENET_SIZE, is_fixed: false };
    Description {
        classes: IMAGENET_CLASSES,
        ..Description::convolutional(images, head, ImageNetwork { channels, layers })
    }
}

#[derive(Debug)]
struct ImageNetwork {
    channels: u64,
    layers: Layer,
}

impl Architecture for ImageNetwork {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        Box::new(self.layers.load(scope, &mut self.channels.clone()))
    }
}

impl Network for Module {
    fn forward(&self, pass: &Pass) -> Vec<Tensor> {
        vec![self(&pass.inputs.pixel_values).labelled(Kind::Logits)]
    }
}
