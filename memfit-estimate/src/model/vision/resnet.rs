//! ResNet, as torchvision's `resnet.py` has it with ResNeXt and Wide ResNet, and as transformers'
//! `modeling_resnet.py` has it.

use super::layer::Layer;
use super::network::describe;
use super::stage::Stage;
use crate::choice::Head;
use crate::error::Error;
use crate::model::blocks::Activation;
use crate::model::config::Config;
use crate::model::description::Description;
use crate::tensor::{Kernel2d, Tensor};

fn pool() -> Layer {
    Layer::function(|x| x.max_pool2d(Kernel2d { size: 3, stride: 2, padding: 1 }))
}

pub(super) fn all() -> Vec<(String, Layer)> {
    let [d18, d50, d101, d152] = [[2, 2, 2, 2], [3, 4, 6, 3], [3, 4, 23, 3], [3, 8, 36, 3]];
    let sizes = [
        ("resnet18", d18, None),
        ("resnet34", d50, None),
        ("resnet50", d50, Some((1, 64))),
        ("resnet101", d101, Some((1, 64))),
        ("resnet152", d152, Some((1, 64))),
        ("resnext50_32x4d", d50, Some((32, 4))),
        ("resnext101_32x8d", d101, Some((32, 8))),
        ("resnext101_64x4d", d101, Some((64, 4))),
        ("wide_resnet50_2", d50, Some((1, 128))),
        ("wide_resnet101_2", d101, Some((1, 128))),
    ];
    sizes.map(|(name, depths, bottleneck)| (name.to_owned(), torchvision(depths, bottleneck))).into()
}

/// A `bottleneck` has so many groups, of such a width in the first stage.
fn torchvision(depths: [u64; 4], bottleneck: Option<(u64, u64)>) -> Layer {
    let relu = Layer::relu_in_place;
    let norm = |name| Layer::batch_norm().named(name);
    let conv = |channels, kernel| Layer::conv(channels, kernel).bias(false);
    let mut layers = vec![conv(64, 7).stride(2).named("conv1"), norm("bn1"), relu(), pool()];
    let mut inputs = 64;
    for (stage, depth) in depths.into_iter().enumerate() {
        let outputs = if bottleneck.is_some() { 256 << stage } else { 64 << stage };
        let blocks = (0..depth).map(|block| {
            let stride = if stage > 0 && block == 0 { 2 } else { 1 };
            let body = match bottleneck {
                None => Layer::chain([
                    conv(outputs, 3).stride(stride).named("conv1"),
                    norm("bn1"),
                    relu(),
                    conv(outputs, 3).named("conv2"),
                    norm("bn2"),
                ]),
                Some((groups, width_per_group)) => {
                    let width = (groups * width_per_group) << stage;
                    Layer::chain([
                        conv(width, 1).named("conv1"),
                        norm("bn1"),
                        relu(),
                        conv(width, 3).stride(stride).groups(groups).named("conv2"),
                        norm("bn2"),
                        relu(),
                        conv(outputs, 1).named("conv3"),
                        norm("bn3"),
                    ])
                }
            };
            let changes_shape = std::mem::replace(&mut inputs, outputs) != outputs || stride != 1;
            let downsample =
                changes_shape.then(|| conv(outputs, 1).stride(stride).normed(None).named("downsample"));
            Layer::chain([Layer::residual(body, Layer::chain(downsample)), relu()])
        });
        layers.push(Layer::sequence(blocks).named(format!("layer{}", stage + 1)));
    }
    layers.extend([Layer::average_pool(1), Layer::flatten(), Layer::classifier().named("fc")]);
    Layer::chain(layers)
}

/// `ResNetConvLayer`, and with no activation `ResNetShortCut`.
fn conv_layer(channels: u64, kernel: u64, stride: u64, activation: Option<Layer>) -> Layer {
    let convolution = Layer::conv(channels, kernel).stride(stride).bias(false).named("convolution");
    Layer::chain([convolution, Layer::batch_norm().named("normalization")].into_iter().chain(activation))
}

pub(in crate::model) fn transformers(config: &Config) -> Result<Description, Error> {
    let mut stages = stages(config)?.into_iter().map(|stage| stage.layers);
    let embedder = Layer::chain(stages.next()).named("embedder");
    let resnet = Layer::chain([embedder, Layer::sequence(stages).named("encoder.stages")]).named("resnet");
    let classifier = Layer::classifier().named("classifier.1");
    let layers = Layer::chain([resnet, Layer::average_pool(1), Layer::flatten(), classifier]);
    Ok(describe(config.size_or("num_channels", 3)?, layers, Head::ImageClassification))
}

/// transformers' stem and stages. Its activations are not in place, and each shortcut comes before its body.
pub(super) fn stages(config: &Config) -> Result<Vec<Stage>, Error> {
    let widths = config.sizes("hidden_sizes")?;
    let depths = config.sizes("depths")?;
    if widths.len() != depths.len()
        || depths.iter().sum::<u64>() > 1024
        || widths.iter().any(|&width| width < 4)
    {
        let problem =
            "must have an entry for each of \"hidden_sizes\", and at most 1024 layers in all".to_owned();
        return Err(Error::Config { field: "depths", problem });
    }
    let is_basic = config.choice("layer_type", &["bottleneck", "basic"])? == "basic";
    let downsample_in_bottleneck = config.flag("downsample_in_bottleneck", false)?;
    let downsample_in_first_stage = config.flag("downsample_in_first_stage", false)?;
    let activation = Activation::read(config, "hidden_act", "relu")?;
    let mut inputs = config.size_or("embedding_size", 64)?;

    let stem = conv_layer(inputs, 7, 2, Some(Layer::function(move |x| activation.apply(x))));
    let plain_stage = |layers, stride| Stage::new(layers, Layer::chain([]), stride);
    let mut total_stride: u64 = 4;
    let mut stages = vec![plain_stage(Layer::chain([stem.named("embedder"), pool()]), total_stride)];
    for (stage, (outputs, depth)) in widths.into_iter().zip(depths).enumerate() {
        let first_stride = if stage > 0 || downsample_in_first_stage { 2 } else { 1 };
        total_stride = total_stride.saturating_mul(first_stride);
        let blocks = (0..depth).map(|block| {
            let stride = if block == 0 { first_stride } else { 1 };
            let relu = || Some(Layer::relu());
            let body = if is_basic {
                Layer::sequence([conv_layer(outputs, 3, stride, relu()), conv_layer(outputs, 3, 1, None)])
            } else {
                let [first, second] = if downsample_in_bottleneck { [stride, 1] } else { [1, stride] };
                Layer::sequence([
                    conv_layer(outputs / 4, 1, first, relu()),
                    conv_layer(outputs / 4, 3, second, relu()),
                    conv_layer(outputs, 1, 1, None),
                ])
            };
            let changes_shape = std::mem::replace(&mut inputs, outputs) != outputs || stride != 1;
            let shortcut = Layer::chain(changes_shape.then(|| conv_layer(outputs, 1, stride, None)));
            Layer::new(move |scope, channels| {
                let shortcut = shortcut.load(&scope.at("shortcut"), &mut channels.clone());
                let body = body.load(&scope.at("layer"), channels);
                move |x: &Tensor| {
                    let h = body(x);
                    let residual = shortcut(x);
                    activation.apply(&h.add_in_place(&residual))
                }
            })
        });
        stages.push(plain_stage(Layer::sequence(blocks).named("layers"), total_stride));
    }
    Ok(stages)
}
