//! ConvNeXt (torchvision's `convnext.py`). Its norms turn the image channels-last, and it stays so.

use super::conv::Conv;
use super::layer::Layer;
use crate::tensor::Tensor;

/// Each size's first width, and the blocks in each stage.
pub(crate) const SIZES: [(&str, u64, [u64; 4]); 4] = [
    ("tiny", 96, [3, 3, 9, 3]),
    ("small", 96, [3, 3, 27, 3]),
    ("base", 128, [3, 3, 27, 3]),
    ("large", 192, [3, 3, 27, 3]),
];

pub(super) fn all() -> Vec<(String, Layer)> {
    let network = |width: u64, depths| {
        let stem = Layer::conv(width, 4).stride(4).padding(0);
        let features = Layer::sequence(features(stem, [1, 2, 4, 8].map(|times| times * width), depths, true));
        Layer::chain([
            features.named("features"),
            Layer::average_pool(1),
            Layer::sequence([Layer::layer_norm_2d(), Layer::flatten(), Layer::classifier()])
                .named("classifier"),
        ])
    };
    SIZES.map(|(name, width, depths)| (format!("convnext_{name}"), network(width, depths))).into()
}

/// The stem, and then stages with a halving between each two.
pub(crate) fn features(stem: Conv, widths: [u64; 4], depths: [u64; 4], drops_paths: bool) -> Vec<Layer> {
    let mut layers = vec![Layer::sequence([stem.into(), Layer::layer_norm_2d()])];
    for (stage, (width, depth)) in widths.into_iter().zip(depths).enumerate() {
        layers.extend((stage > 0).then(|| {
            Layer::sequence([Layer::layer_norm_2d(), Layer::conv(width, 2).stride(2).padding(0).into()])
        }));
        // The rate rises from 0 in the first block.
        layers.push(Layer::sequence(
            (0..depth).map(|place| block(width, drops_paths && (stage, place) != (0, 0))),
        ));
    }
    layers
}

fn block(width: u64, drops_path: bool) -> Layer {
    let body = Layer::sequence([
        Layer::conv(width, 7).groups(width).into(),
        Layer::channels_last(),
        Layer::layer_norm(),
        Layer::linear(4 * width),
        Layer::gelu(),
        Layer::linear(width),
        Layer::channels_first(),
    ]);
    let scaled = Layer::new(move |scope, channels| {
        let body = body.load(&scope.at("block"), channels);
        let layer_scale = scope.parameter("layer_scale", &[width, 1, 1]);
        move |x: &Tensor| &layer_scale * body(x)
    });
    Layer::residual(Layer::chain([scaled, Layer::stochastic_depth(drops_path)]), Layer::sequence([]))
}
