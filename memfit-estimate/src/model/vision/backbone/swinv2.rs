//! Swin Transformer V2 (transformers' `modeling_swinv2.py`), on `[batch, height, width, channels]`.
//! Unlike the first Swin, it compares queries and keys by their cosine, and norms each branch's result.

use super::{drop_path, with_depths};
use crate::error::Error;
use crate::model::blocks::{Activation, Heads};
use crate::model::config::Config;
use crate::model::vision::swin::{joined_corners, shift_mask};
use crate::model::vision::{Layer, Stage};
use crate::nn::{Linear, Module, Scope};
use crate::tensor::{DType, Scalar, Tensor};

/// The width of the MLP that turns an offset within a window into each head's bias.
const BIAS_MLP_WIDTH: u64 = 512;
const LARGEST_WINDOW: u64 = 64;

#[derive(Clone, Copy)]
struct BlockConfig {
    heads: Heads,
    window: u64,
    shifts: bool,
    drops_path: bool,
    mlp_ratio: f64,
    activation: Activation,
    qkv_bias: bool,
    attention_dropout: f64,
    hidden_dropout: f64,
}

pub(super) fn stages(config: &Config, checkpointing: bool) -> Result<Vec<Stage>, Error> {
    let [embed_dim, patch_size, image_size, window] =
        config.sizes_or([("embed_dim", 96), ("patch_size", 4), ("image_size", 224), ("window_size", 7)])?;
    if window > LARGEST_WINDOW {
        let problem = format!("is {window}; it must be at most {LARGEST_WINDOW}");
        return Err(Error::Config { field: "window_size", problem });
    }
    if config.flag("use_absolute_embeddings", false)? {
        let problem = "is true, which ties the encoder to one image size; choose another encoder".to_owned();
        return Err(Error::Config { field: "use_absolute_embeddings", problem });
    }
    let drops_paths = config.share("drop_path_rate", 0.1)? > 0.0;
    let hidden_dropout = config.share("hidden_dropout_prob", 0.0)?;

    let stage = |layers, stride| Stage::new(layers, Layer::channels_first(), stride);
    let patches = Layer::conv(embed_dim, patch_size).stride(patch_size).padding(0);
    let dropout = Layer::function(move |x| x.dropout(hidden_dropout));
    let stem = Layer::sequence([patches.into(), Layer::channels_last(), Layer::layer_norm(), dropout]);
    let mut stages = vec![stage(stem, patch_size)];
    let sizes = with_depths(config, "num_heads")?;
    for (index, &(num_heads, depth)) in sizes.iter().enumerate() {
        // The config's image size decides the window and the shift, whatever the size of the input.
        let resolution = ((image_size / patch_size) >> index).max(1);
        let first = BlockConfig {
            heads: Heads::dividing(embed_dim << index, num_heads, "num_heads")?,
            window: window.min(resolution),
            shifts: false,
            drops_path: drops_paths && index > 0,
            mlp_ratio: config.number("mlp_ratio")?.unwrap_or(4.0).clamp(0.0, 64.0),
            activation: Activation::read(config, "hidden_act", "gelu")?,
            qkv_bias: config.flag("qkv_bias", true)?,
            attention_dropout: config.share("attention_probs_dropout_prob", 0.0)?,
            hidden_dropout,
        };
        let later = |place: u64| BlockConfig {
            shifts: place % 2 == 1 && resolution > window,
            drops_path: drops_paths,
            ..first
        };
        let blocks = Layer::sequence([first].into_iter().chain((1..depth).map(later)).map(block));
        let downsample = Layer::chain((index + 1 < sizes.len()).then(merge_patches));
        stages.push(Stage { downsample, checkpointing, ..stage(blocks, patch_size << index) });
    }
    Ok(stages)
}

fn merge_patches() -> Layer {
    Layer::new(|scope, channels| {
        let reduction = scope.linear("reduction", 4 * *channels, 2 * *channels, false);
        *channels *= 2;
        let norm = Layer::layer_norm().load(&scope.at("norm"), channels);
        move |x: &Tensor| {
            let [batch, height, width, channels] = x.dims();
            let even = [batch, height.next_multiple_of(2), width.next_multiple_of(2), channels];
            let padded = if x.shape() == even { x.clone() } else { x.pad_to(&even) };
            joined_corners(padded).then(|h| reduction.forward(h)).then(&norm)
        }
    })
}

fn block(config: BlockConfig) -> Layer {
    Layer::new(move |scope, channels| {
        let width = *channels;
        let attention = Attention::load(&scope.at("attention"), config);
        let after_attention = Layer::layer_norm().load(&scope.at("layernorm_before"), channels);
        let mlp = Layer::sequence([
            Layer::linear((config.mlp_ratio * width as f64) as u64),
            Layer::function(move |x| config.activation.apply(x)),
            Layer::linear(width),
            Layer::function(move |x| x.dropout(config.hidden_dropout)),
            Layer::layer_norm(),
        ])
        .load(scope, channels);
        let drop_path = drop_path(config.drops_path).load(scope, channels);
        move |x: &Tensor| {
            let [batch, height, width, channels] = x.dims();
            let side = config.window;
            let [down, across] = [height, width].map(|size| size.div_ceil(side));
            let padded = [batch, down * side, across * side, channels];
            let shift = |x: &Tensor| if config.shifts { x.roll() } else { x.clone() };
            let regroup = |x: &Tensor, shape: &[u64]| x.reshape(shape).transpose(2, 3).contiguous();

            // The block's own variables hold these copies until it returns.
            let padded_input = x.pad_to(&padded);
            let shifted = shift(&padded_input);
            let windows = regroup(&shifted, &[batch, down, side, across, side, channels]);
            let mask = config.shifts.then(|| shift_mask(x, down * across, side * side));
            let attended = attention
                .forward(&windows.reshape(&[batch * down * across, side * side, channels]), mask.as_ref());
            let joined = regroup(&attended, &[batch, down, across, side, side, channels]).reshape(&padded);
            let unshifted = shift(&joined).then(|h| h.slice(1, height).slice(2, width).contiguous());
            drop(padded_input);

            let h = x + after_attention(&unshifted).then(&drop_path);
            &h + mlp(&h).then(&drop_path)
        }
    })
}

struct Attention {
    config: BlockConfig,
    logit_scale: Tensor,
    /// Each offset within a window, the MLP that gives its biases, and the offset of each pair of places.
    offsets: Tensor,
    bias_mlp: (Module, Linear),
    offset_of_pair: Tensor,
    qkv: [Linear; 3],
    dense: Linear,
}

impl Attention {
    fn load(scope: &Scope, config: BlockConfig) -> Self {
        let BlockConfig { heads, window, qkv_bias, .. } = config;
        let width = heads.query_size();
        let hidden = Layer::sequence([Layer::linear(BIAS_MLP_WIDTH), Layer::relu_in_place()]);
        let logit_scale = scope.parameter("logit_scale", &[heads.num_heads, 1, 1]);
        let offsets = scope.buffer(&[(2 * window - 1).pow(2), 2], logit_scale.dtype());
        Self {
            config,
            logit_scale,
            offsets,
            bias_mlp: (
                hidden.load(scope, &mut 2),
                scope.linear("bias", BIAS_MLP_WIDTH, heads.num_heads, false),
            ),
            offset_of_pair: scope.buffer(&[window.pow(4)], DType::I64),
            qkv: [("query", qkv_bias), ("key", false), ("value", qkv_bias)]
                .map(|(name, bias)| scope.linear(name, width, width, bias)),
            dense: scope.linear("dense", width, width, true),
        }
    }

    fn forward(&self, windows: &Tensor, mask: Option<&Tensor>) -> Tensor {
        let BlockConfig { heads, attention_dropout, .. } = self.config;
        let [count, tokens, _] = windows.dims();
        let [query, key, value] = self.qkv.each_ref().map(|linear| heads.split(&linear.forward(windows)));
        let mut scores = query.normalize().matmul(&key.normalize().t());
        scores = scores * self.logit_scale.clamp().activation_saving_output();

        let biases =
            self.bias_mlp.1.forward(&(self.bias_mlp.0)(&self.offsets)).index_rows(&self.offset_of_pair);
        let biases = biases.reshape(&[tokens, tokens, heads.num_heads]).permute(&[2, 0, 1]).contiguous();
        scores = scores + biases.activation_saving_output() * Scalar;
        if let Some(mask) = mask {
            let per_image = mask.shape()[0];
            // transformers adds the mask twice.
            scores = scores.reshape(&[count / per_image, per_image, heads.num_heads, tokens, tokens]) + mask;
            scores = (scores + mask).reshape(&[count, heads.num_heads, tokens, tokens]);
        }
        let weights = scores.softmax().dropout(attention_dropout);
        let context =
            weights.matmul(&value).then(|h| h.transpose(1, 2).contiguous()).reshape(windows.shape());
        drop((query, key, value, scores, weights));
        self.dense.forward(&context).dropout(attention_dropout)
    }
}
