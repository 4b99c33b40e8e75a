//! ConvNeXt and ConvNeXt V2, as transformers' `modeling_convnext.py` and `modeling_convnextv2.py` have them.

use super::{drop_path, with_depths};
use crate::error::Error;
use crate::model::blocks::Activation;
use crate::model::config::Config;
use crate::model::vision::{Layer, Stage};
use crate::tensor::{Scalar, Tensor};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    /// Each block ends in a learnt scale.
    One,
    /// Each block has a global response norm instead.
    Two,
}

pub(super) fn stages(config: &Config, version: Version) -> Result<Vec<Stage>, Error> {
    let sizes = with_depths(config, "hidden_sizes")?;
    let patch_size = config.size_or("patch_size", 4)?;
    let activation = Activation::read(config, "hidden_act", "gelu")?;
    let drops_paths = config.share("drop_path_rate", 0.0)? > 0.0;
    let has_scale = version == Version::One && config.number("layer_scale_init_value")? != Some(0.0);

    let block = |width: u64, drops_path: bool| {
        let mut layers =
            vec![Layer::conv(width, 7).groups(width).into(), Layer::channels_last(), Layer::layer_norm()];
        layers.extend([Layer::linear(4 * width), Layer::function(move |x| activation.apply(x))]);
        layers.extend((version == Version::Two).then(global_response_norm));
        layers.push(Layer::linear(width));
        layers.extend(has_scale.then(Layer::scale));
        layers.extend([Layer::channels_first(), drop_path(drops_path)]);
        let body = Layer::sequence(layers);
        Layer::new(move |scope, channels| {
            let body = body.load(scope, channels);
            move |x: &Tensor| x + body(x)
        })
    };
    let stage = |layers, stride| Stage::new(layers, Layer::layer_norm_2d(), stride);
    let patches = Layer::conv(sizes[0].0, patch_size).stride(patch_size).padding(0);
    let mut stages = vec![stage(Layer::sequence([patches.into(), Layer::layer_norm_2d()]), patch_size)];
    for (index, (width, depth)) in sizes.into_iter().enumerate() {
        let halving = [Layer::layer_norm_2d(), Layer::conv(width, 2).stride(2).padding(0).into()];
        // The rate of dropping rises from 0 in the first block.
        let blocks = (0..depth).map(|place| block(width, drops_paths && (index, place) != (0, 0)));
        let layers = (index > 0).then_some(halving).into_iter().flatten().chain(blocks);
        stages.push(stage(Layer::sequence(layers), patch_size << index));
    }
    Ok(stages)
}

/// `ConvNextV2GRN`, on `[batch, height, width, channels]`.
fn global_response_norm() -> Layer {
    Layer::new(|scope, &mut channels| {
        let weight = scope.parameter("weight", &[1, 1, 1, channels]);
        let bias = scope.parameter("bias", &[1, 1, 1, channels]);
        move |x: &Tensor| {
            let norms = x.vector_norm(&[x.shape()[0], 1, 1, channels]);
            let relative_norms = norms.div(&(norms.mean_last_dim() + Scalar));
            &weight * (x * &relative_norms) + &bias + x
        }
    })
}
