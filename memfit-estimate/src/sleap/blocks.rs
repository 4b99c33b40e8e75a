//! Runs of layers that several parts of a network have.

use crate::model::vision::Layer;
use crate::tensor::Kernel2d;

/// `count` convolutions, each with its ReLU.
pub(super) fn convs(count: u64, width: u64, kernel: u64) -> impl Iterator<Item = Layer> {
    (0..count).flat_map(move |_| [Layer::conv(width, kernel).into(), Layer::relu()])
}

/// `nn.AdaptiveMaxPool2d(1)`.
pub(super) fn global_max_pool() -> Layer {
    Layer::function(|x| {
        let side = x.image_size().into_iter().min().unwrap_or(1);
        x.max_pool2d(Kernel2d { size: side, stride: u64::MAX, padding: 0 })
    })
}

pub(super) fn hidden_layers(count: u64, units: u64) -> Layer {
    Layer::sequence((0..count).flat_map(|_| [Layer::linear(units), Layer::relu()]))
}
