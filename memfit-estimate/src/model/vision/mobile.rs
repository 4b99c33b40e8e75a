//! MobileNet v2 and v3 and EfficientNet, which are all stacks of inverted residual blocks. After
//! torchvision's `mobilenetv2.py`, `mobilenetv3.py` and `efficientnet.py`.

use super::layer::Layer;
use crate::tensor::Tensor;

/// For each stage: the expansion, kernel, stride, channels and blocks.
const MOBILENET_V2: [[u64; 5]; 7] = [
    [1, 3, 1, 16, 1],
    [6, 3, 2, 24, 2],
    [6, 3, 2, 32, 3],
    [6, 3, 2, 64, 4],
    [6, 3, 1, 96, 3],
    [6, 3, 2, 160, 3],
    [6, 3, 1, 320, 1],
];
const EFFICIENTNET: [[u64; 5]; 7] = [
    [1, 3, 1, 16, 1],
    [6, 3, 2, 24, 2],
    [6, 5, 2, 40, 2],
    [6, 3, 2, 80, 3],
    [6, 5, 1, 112, 3],
    [6, 5, 2, 192, 4],
    [6, 3, 1, 320, 1],
];
/// How B0 to B7 scale the width and the depth.
const SCALES: [[f64; 2]; 8] =
    [[1.0, 1.0], [1.0, 1.1], [1.1, 1.2], [1.2, 1.4], [1.4, 1.8], [1.6, 2.2], [1.8, 2.6], [2.0, 3.1]];
/// For each block: the kernel, expanded channels, channels, stride, and whether it has squeeze-and-excitation.
#[rustfmt::skip]
const V3_LARGE: &[[u64; 5]] = &[
    [3, 16, 16, 1, 0], [3, 64, 24, 2, 0], [3, 72, 24, 1, 0], [5, 72, 40, 2, 1], [5, 120, 40, 1, 1],
    [5, 120, 40, 1, 1], [3, 240, 80, 2, 0], [3, 200, 80, 1, 0], [3, 184, 80, 1, 0], [3, 184, 80, 1, 0],
    [3, 480, 112, 1, 1], [3, 672, 112, 1, 1], [5, 672, 160, 2, 1], [5, 960, 160, 1, 1], [5, 960, 160, 1, 1],
];
#[rustfmt::skip]
const V3_SMALL: &[[u64; 5]] = &[
    [3, 16, 16, 2, 1], [3, 72, 24, 2, 0], [3, 88, 24, 1, 0], [5, 96, 40, 2, 1], [5, 240, 40, 1, 1], [5, 240, 40, 1, 1],
    [5, 120, 48, 1, 1], [5, 144, 48, 1, 1], [5, 288, 96, 2, 1], [5, 576, 96, 1, 1], [5, 576, 96, 1, 1],
];

/// ReLU6, hard swish or SiLU, all in place.
fn smooth() -> Layer {
    Layer::function(Tensor::activation_in_place)
}

/// To the nearest multiple of 8 that is not more than a tenth lower.
fn rounded(channels: f64) -> u64 {
    let nearest = ((channels + 4.0) as u64 / 8 * 8).max(8);
    if (nearest as f64) < 0.9 * channels { nearest + 8 } else { nearest }
}

struct Block {
    inputs: u64,
    expanded: u64,
    outputs: u64,
    kernel: u64,
    stride: u64,
}

impl Block {
    /// The convolution that expands the channels, if there is one, and the depthwise one.
    fn expand_and_filter(&self, activation: Layer) -> Vec<Layer> {
        let Self { inputs, expanded, kernel, stride, .. } = *self;
        let expand = (expanded != inputs).then(|| Layer::conv(expanded, 1).normed(Some(activation.clone())));
        let depthwise =
            Layer::conv(expanded, kernel).stride(stride).groups(expanded).normed(Some(activation));
        expand.into_iter().chain([depthwise]).collect()
    }

    /// Expand, filter each channel, excite, and project.
    fn body(&self, activation: Layer, excitation: Option<Layer>) -> Layer {
        let mut layers = self.expand_and_filter(activation);
        layers.extend(excitation);
        layers.push(Layer::conv(self.outputs, 1).normed(None));
        Layer::sequence(layers).named("block")
    }

    /// MobileNet v2 has no excitation, and numbers its projection's two layers along with the rest.
    fn v2_body(&self) -> Layer {
        let layers = self.expand_and_filter(smooth());
        let next = layers.len();
        let project =
            [Layer::conv(self.outputs, 1).bias(false).named(next), Layer::batch_norm().named(next + 1)];
        let numbered = layers.into_iter().enumerate().map(|(index, layer)| layer.named(index));
        Layer::chain(numbered.chain([Layer::chain(project)])).named("conv")
    }

    /// `join` is used if the block keeps its input's shape.
    fn with_residual(&self, body: Layer, join: impl FnOnce(Layer) -> Layer) -> Layer {
        if self.stride == 1 && self.inputs == self.outputs { join(body) } else { body }
    }

    fn excitation(&self, squeezed: u64, activation: Layer, gate: Layer) -> Layer {
        let fc1 = Layer::conv(squeezed, 1).named("fc1");
        let fc2 = Layer::conv(self.expanded, 1).named("fc2");
        let scale = Layer::chain([Layer::average_pool(1), fc1, activation, fc2, gate]);
        Layer::new(move |scope, channels| {
            let scale = scale.load(scope, channels);
            move |x: &Tensor| scale(x) * x
        })
    }
}

fn added_in_place(body: Layer) -> Layer {
    Layer::residual(body, Layer::sequence([]))
}

/// Each stage's blocks, after a stem of `inputs` channels.
fn stages(table: [[u64; 5]; 7], mut inputs: u64, [width, depth]: [f64; 2]) -> [Vec<Block>; 7] {
    table.map(|[expansion, kernel, stride, channels, blocks]| {
        let outputs = rounded(channels as f64 * width);
        let block = |place| {
            let inputs = std::mem::replace(&mut inputs, outputs);
            Block {
                inputs,
                expanded: inputs * expansion,
                outputs,
                kernel,
                stride: if place == 0 { stride } else { 1 },
            }
        };
        (0..(blocks as f64 * depth).ceil() as u64).map(block).collect()
    })
}

fn network(stem: u64, blocks: impl Iterator<Item = Layer>, last: u64, classifier: Vec<Layer>) -> Layer {
    let [stem, last] =
        [Layer::conv(stem, 3).stride(2), Layer::conv(last, 1)].map(|conv| conv.normed(Some(smooth())));
    let features = Layer::sequence([stem].into_iter().chain(blocks).chain([last]));
    let classifier = Layer::sequence(classifier).named("classifier");
    Layer::chain([features.named("features"), Layer::average_pool(1), Layer::flatten(), classifier])
}

pub(super) fn mobilenets() -> Vec<(String, Layer)> {
    let all = [("v2", v2()), ("v3_small", v3(V3_SMALL, 3, 1024)), ("v3_large", v3(V3_LARGE, 6, 1280))];
    all.map(|(name, layers)| (format!("mobilenet_{name}"), layers)).into()
}

fn v2() -> Layer {
    let added = |body: Layer| {
        Layer::new(move |scope, channels| {
            let body = body.load(scope, channels);
            move |x: &Tensor| x + body(x)
        })
    };
    let blocks = stages(MOBILENET_V2, 32, [1.0; 2]).into_iter().flatten();
    let blocks = blocks.map(|block| block.with_residual(block.v2_body(), added));
    network(32, blocks, 1280, vec![Layer::dropout(), Layer::classifier()])
}

/// So many blocks use ReLU before the rest use hard swish.
fn v3(table: &[[u64; 5]], with_relu: usize, hidden: u64) -> Layer {
    let mut inputs = 16;
    let blocks = table.iter().enumerate().map(|(place, &[kernel, expanded, outputs, stride, excites])| {
        let block =
            Block { inputs: std::mem::replace(&mut inputs, outputs), expanded, outputs, kernel, stride };
        let excitation = (excites == 1)
            .then(|| block.excitation(rounded((expanded / 4) as f64), Layer::relu(), Layer::gelu()));
        let activation = if place < with_relu { Layer::relu_in_place() } else { smooth() };
        block.with_residual(block.body(activation, excitation), added_in_place)
    });
    let classifier =
        vec![Layer::linear(hidden), smooth(), Layer::function(Tensor::dropout_in_place), Layer::classifier()];
    network(16, blocks, 6 * table[table.len() - 1][2], classifier)
}

pub(super) fn efficientnets() -> Vec<(String, Layer)> {
    let block = |block: Block| {
        let body = block.body(smooth(), Some(block.excitation(block.inputs / 4, smooth(), Layer::relu())));
        block.with_residual(body, |body| added_in_place(Layer::chain([body, Layer::stochastic_depth(true)])))
    };
    let scaled = |scale: [f64; 2]| {
        let stem = rounded(32.0 * scale[0]);
        let stages =
            stages(EFFICIENTNET, stem, scale).map(|blocks| Layer::sequence(blocks.into_iter().map(block)));
        let classifier = vec![Layer::function(Tensor::dropout_in_place), Layer::classifier()];
        network(stem, stages.into_iter(), 4 * rounded(320.0 * scale[0]), classifier)
    };
    SCALES
        .into_iter()
        .enumerate()
        .map(|(size, scale)| (format!("efficientnet_b{size}"), scaled(scale)))
        .collect()
}
