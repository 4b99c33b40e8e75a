//! VGG, with and without batch norm (torchvision's `vgg.py`).

use super::layer::Layer;

const WIDTHS: [u64; 5] = [64, 128, 256, 512, 512];
const DEPTHS: [(u64, [u64; 5]); 4] =
    [(11, [1, 1, 2, 2, 2]), (13, [2, 2, 2, 2, 2]), (16, [2, 2, 3, 3, 3]), (19, [2, 2, 4, 4, 4])];

pub(super) fn all() -> Vec<(String, Layer)> {
    let both = |(size, depths)| {
        [(format!("vgg{size}"), vgg(depths, false)), (format!("vgg{size}_bn"), vgg(depths, true))]
    };
    DEPTHS.into_iter().flat_map(both).collect()
}

fn vgg(depths: [u64; 5], has_norm: bool) -> Layer {
    let mut features = Vec::new();
    for (width, depth) in WIDTHS.into_iter().zip(depths) {
        for _ in 0..depth {
            features.push(Layer::conv(width, 3).into());
            features.extend(has_norm.then(Layer::batch_norm));
            features.push(Layer::relu_in_place());
        }
        features.push(Layer::max_pool(2));
    }
    let hidden = || [Layer::linear(4096), Layer::relu_in_place(), Layer::dropout()];
    let classifier = Layer::sequence(hidden().into_iter().chain(hidden()).chain([Layer::classifier()]));
    Layer::chain([
        Layer::sequence(features).named("features"),
        Layer::average_pool(7),
        Layer::flatten_from([7, 7]),
        classifier.named("classifier"),
    ])
}
