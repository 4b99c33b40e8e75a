//! The Swin Transformer (torchvision's `swin_transformer.py`), on `[batch, height, width, channels]`.
//! Its attention is written out, window by window.

use super::conv::Conv;
use super::layer::Layer;
use crate::nn::{Linear, Scope};
use crate::tensor::{DType, Scalar, Tensor};

/// Each size's first width, and the blocks in each stage. Heads are 32 wide.
pub(crate) const SIZES: [(&str, u64, [u64; 4]); 3] =
    [("tiny", 96, [2, 2, 6, 2]), ("small", 96, [2, 2, 18, 2]), ("base", 128, [2, 2, 18, 2])];
const HEAD_DIM: u64 = 32;

pub(super) fn all() -> Vec<(String, Layer)> {
    let network = |width, depths| {
        let features =
            Layer::sequence(features(Layer::conv(width, 4).stride(4).padding(0), width, depths, 7));
        let pooled = [
            Layer::layer_norm().named("norm"),
            Layer::channels_first(),
            Layer::average_pool(1),
            Layer::flatten(),
        ];
        Layer::chain(
            [features.named("features")].into_iter().chain(pooled).chain([Layer::classifier().named("head")]),
        )
    };
    SIZES.map(|(name, width, depths)| (format!("swin_{}", &name[..1]), network(width, depths))).into()
}

/// The stem, and then stages with a merging of patches between each two.
pub(crate) fn features(stem: Conv, width: u64, depths: [u64; 4], window: u64) -> Vec<Layer> {
    let mut layers = vec![Layer::sequence([stem.into(), Layer::channels_last(), Layer::layer_norm()])];
    for (stage, depth) in depths.into_iter().enumerate() {
        layers.extend((stage > 0).then(merge_patches));
        let blocks =
            (0..depth).map(|place| block(width << stage, window, place % 2 == 1, (stage, place) != (0, 0)));
        layers.push(Layer::sequence(blocks));
    }
    layers
}

fn merge_patches() -> Layer {
    Layer::new(|scope, channels| {
        let wide = 4 * *channels;
        *channels *= 2;
        let reduction = scope.linear("reduction", wide, *channels, false);
        let norm = Layer::layer_norm().load(&scope.at("norm"), &mut wide.clone());
        move |x: &Tensor| {
            let [batch, height, width, channels] = x.dims();
            let padded = x.pad_to(&[batch, height.next_multiple_of(2), width.next_multiple_of(2), channels]);
            joined_corners(padded).then(&norm).then(|h| reduction.forward(h))
        }
    })
}

/// Each square of four patches as one patch.
pub(super) fn joined_corners(x: Tensor) -> Tensor {
    let corner = || x.every_other(1).every_other(2);
    Tensor::cat(&[&corner(), &corner(), &corner(), &corner()], 3)
}

fn block(width: u64, window: u64, shifts: bool, drops_path: bool) -> Layer {
    Layer::new(move |scope, channels| {
        let before_attention = Layer::layer_norm().load(&scope.at("norm1"), channels);
        let attention = Attention::load(scope, width, window, shifts);
        let before_mlp = Layer::layer_norm().load(&scope.at("norm2"), channels);
        let mlp = Layer::chain([
            Layer::linear(4 * width).named("mlp.0"),
            Layer::gelu(),
            Layer::linear(width).named("mlp.3"),
        ])
        .load(scope, channels);
        let drop_path = Layer::stochastic_depth(drops_path).load(scope, channels);
        move |x: &Tensor| {
            let h = x + before_attention(x).then(|h| attention.forward(h)).then(&drop_path);
            &h + before_mlp(&h).then(&mlp).then(&drop_path)
        }
    })
}

struct Attention {
    window: u64,
    shifts: bool,
    qkv: Linear,
    proj: Linear,
    /// A bias for each head and each offset within a window, and the offset of each pair of places.
    biases: Tensor,
    offsets: Tensor,
}

impl Attention {
    fn load(scope: &Scope, width: u64, window: u64, shifts: bool) -> Self {
        Self {
            window,
            shifts,
            qkv: scope.linear("attn.qkv", width, 3 * width, true),
            proj: scope.linear("attn.proj", width, width, true),
            biases: scope
                .parameter("attn.relative_position_bias_table", &[(2 * window - 1).pow(2), width / HEAD_DIM]),
            offsets: scope.buffer(&[window.pow(4)], DType::I64),
        }
    }

    fn forward(&self, input: &Tensor) -> Tensor {
        let [batch, height, width, channels] = input.dims();
        let side = self.window;
        let heads = channels / HEAD_DIM;
        let tokens = side * side;
        let bias = self
            .biases
            .index_rows(&self.offsets)
            .then(|bias| bias.reshape(&[tokens, tokens, heads]).permute(&[2, 0, 1]).contiguous());

        let [down, across] = [height, width].map(|size| size.div_ceil(side));
        let padded = [batch, down * side, across * side, channels];
        let windows = down * across;
        let shifts = self.shifts && windows > 1;
        let mut x = input.pad_to(&padded);
        if shifts {
            x = x.roll();
        }
        x = x.reshape(&[batch, down, side, across, side, channels]).transpose(2, 3).reshape(&[
            batch * windows,
            tokens,
            channels,
        ]);

        let qkv = self
            .qkv
            .forward(&x)
            .reshape(&[batch * windows, tokens, 3, heads, HEAD_DIM])
            .permute(&[2, 0, 3, 1, 4]);
        let [query, key, value] = [qkv.select(0), qkv.select(0), qkv.select(0)];
        let query = query * Scalar;
        let mut weights = query.matmul(&key.t());
        weights = weights + &bias;
        let mask = shifts.then(|| shift_mask(&x, windows, tokens));
        if let Some(mask) = &mask {
            let shape = [batch * windows, heads, tokens, tokens];
            weights = (weights.reshape(&[batch, windows, heads, tokens, tokens]) + mask).reshape(&shape);
        }
        weights = weights.softmax();

        x = weights.matmul(&value).transpose(1, 2).reshape(&[batch * windows, tokens, channels]);
        x = self.proj.forward(&x);
        x = x.reshape(&[batch, down, across, side, side, channels]).transpose(2, 3).reshape(&padded);
        if shifts {
            x = x.roll();
        }
        x.slice(1, height).slice(2, width).contiguous()
    }
}

/// Keeps apart the places that the shift has brought together from opposite edges.
pub(super) fn shift_mask(like: &Tensor, windows: u64, tokens: u64) -> Tensor {
    let differences = like
        .new_empty(&[windows, tokens])
        .then(Tensor::empty_like)
        .then(|regions| regions.new_empty(&[windows, 1, tokens, tokens]));
    let fill = |x: &Tensor| differences.empty_like_as(DType::Bool).then(|_| x.empty_like());
    fill(&differences).then(fill)
}
