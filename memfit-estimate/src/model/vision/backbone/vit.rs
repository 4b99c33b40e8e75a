//! ViT and DINOv2 at any image size. After transformers' `modeling_vit.py`, `modeling_dinov2.py` and
//! `modeling_dinov2_with_registers.py`.

use super::drop_path;
use crate::error::Error;
use crate::model::blocks::{Activation, Heads};
use crate::model::config::Config;
use crate::model::vision::Layer;
use crate::tensor::{Tensor, scaled_dot_product_attention};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Vit {
    pub(crate) patch_size: u64,
    pub(crate) hidden_size: u64,
    pub(crate) num_hidden_layers: usize,
    /// Whether it is DINOv2, which scales each branch, has no pooler, and has a `Backbone` class.
    pub(crate) is_dinov2: bool,
    /// The side of the grid of patches that its position embeddings are made for.
    grid: u64,
    num_register_tokens: u64,
    has_mask_token: bool,
    heads: Heads,
    intermediate_size: u64,
    use_swiglu_ffn: bool,
    activation: Activation,
    qkv_bias: bool,
    drops_paths: bool,
    attention_dropout: f64,
    hidden_dropout: f64,
    checkpointing: bool,
}

impl Vit {
    pub(super) fn read(config: &Config, checkpointing: bool) -> Result<Self, Error> {
        let model_type = config.text("model_type")?.unwrap_or_default();
        let (is_dinov2, has_registers) = (model_type != "vit", model_type == "dinov2_with_registers");
        let hidden_size = config.size("hidden_size")?;
        let patch_size = config.size("patch_size")?;
        let use_swiglu_ffn = is_dinov2 && config.flag("use_swiglu_ffn", false)?;
        let by_ratio =
            (hidden_size as f64 * config.number("mlp_ratio")?.unwrap_or(4.0).clamp(0.0, 64.0)) as u64;
        Ok(Self {
            patch_size,
            hidden_size,
            num_hidden_layers: config.layers("num_hidden_layers")?,
            is_dinov2,
            grid: (config.size_or("image_size", 224)? / patch_size).max(1),
            num_register_tokens: if has_registers { config.count_or("num_register_tokens", 4)? } else { 0 },
            has_mask_token: has_registers || is_dinov2 && config.flag("use_mask_token", true)?,
            heads: Heads::dividing(
                hidden_size,
                config.size_or("num_attention_heads", 12)?,
                "num_attention_heads",
            )?,
            intermediate_size: match (is_dinov2, use_swiglu_ffn) {
                (false, _) => config.size("intermediate_size")?,
                (true, false) => by_ratio,
                (true, true) => (2 * by_ratio / 3).next_multiple_of(8),
            },
            use_swiglu_ffn,
            activation: Activation::read(config, "hidden_act", "gelu")?,
            qkv_bias: config.flag("qkv_bias", true)?,
            drops_paths: is_dinov2 && config.share("drop_path_rate", 0.0)? > 0.0,
            attention_dropout: config.share("attention_probs_dropout_prob", 0.0)?,
            hidden_dropout: config.share("hidden_dropout_prob", 0.0)?,
            checkpointing,
        })
    }

    /// From an image to `[batch, tokens, hidden_size]`, whose last tokens are the patches.
    pub(crate) fn embeddings(self) -> Layer {
        let Self { patch_size, hidden_size, grid, num_register_tokens, .. } = self;
        Layer::new(move |scope, channels| {
            let projection = Layer::from(Layer::conv(hidden_size, patch_size).stride(patch_size).padding(0));
            let projection = projection.load(scope, channels);
            let cls_token = scope.parameter("cls_token", &[1, 1, hidden_size]);
            let registers = (num_register_tokens > 0)
                .then(|| scope.parameter("register_tokens", &[1, num_register_tokens, hidden_size]));
            let positions = scope.parameter("position_embeddings", &[1, grid * grid + 1, hidden_size]);
            move |images: &Tensor| {
                let patches = projection(images);
                let [batch, _, down, across] = patches.dims();
                let patches =
                    patches.then(|patches| patches.reshape(&[batch, hidden_size, down * across]).t());
                let mut tokens = Tensor::cat(&[&cls_token.expand(&[batch, 1, hidden_size]), &patches], 1);
                drop(patches);
                tokens = tokens + resized_positions(&positions, grid, [down, across]);
                if let Some(registers) = &registers {
                    let registers = registers.expand(&[batch, num_register_tokens, hidden_size]);
                    tokens =
                        Tensor::cat(&[&tokens.slice(1, 1), &registers, &tokens.slice(1, down * across)], 1);
                }
                tokens.dropout(self.hidden_dropout)
            }
        })
    }

    pub(crate) fn layer(self) -> Layer {
        let branch = |inner: Layer| {
            let end = match self.is_dinov2 {
                true => Layer::chain([Layer::scale(), drop_path(self.drops_paths)]),
                false => Layer::function(move |x| x.dropout(self.hidden_dropout)),
            };
            let body = Layer::sequence([Layer::layer_norm(), inner, end]);
            Layer::new(move |scope, channels| {
                let body = body.load(scope, channels);
                move |x: &Tensor| body(x) + x
            })
        };
        Layer::sequence([branch(self.attention()), branch(self.mlp())]).checkpointed_if(self.checkpointing)
    }

    /// The weights that only other uses of the model run: DINOv2's mask token, or ViT's pooler.
    pub(crate) fn unused(self) -> Layer {
        Layer::new(move |scope, _| {
            let mask_token =
                self.has_mask_token.then(|| scope.parameter("mask_token", &[1, self.hidden_size]));
            let pooler = (!self.is_dinov2)
                .then(|| scope.linear("pooler.dense", self.hidden_size, self.hidden_size, true));
            move |x: &Tensor| {
                let _kept = (&mask_token, &pooler);
                x.clone()
            }
        })
    }

    fn attention(self) -> Layer {
        let Self { hidden_size, heads, qkv_bias, .. } = self;
        Layer::new(move |scope, _| {
            let qkv = ["q_proj", "k_proj", "v_proj"]
                .map(|name| scope.linear(name, hidden_size, hidden_size, qkv_bias));
            let o_proj = scope.linear("o_proj", hidden_size, hidden_size, true);
            move |x: &Tensor| {
                let [query, key, value] = qkv.each_ref().map(|linear| heads.split(&linear.forward(x)));
                let dropout = if x.device().is_training() { self.attention_dropout } else { 0.0 };
                let attended = scaled_dot_product_attention(&query, &key, &value, None, false, dropout);
                o_proj.forward(&attended.then(|h| h.transpose(1, 2).contiguous()).reshape(x.shape()))
            }
        })
    }

    fn mlp(self) -> Layer {
        let Self { hidden_size, intermediate_size, activation, .. } = self;
        let up = Layer::linear(intermediate_size);
        let hidden = match self.use_swiglu_ffn {
            false => Layer::sequence([up, Layer::function(move |x| activation.apply(x))]),
            true => Layer::new(move |scope, channels| {
                let gate = up.load(&scope.at("gate_proj"), &mut channels.clone());
                let up = up.load(&scope.at("up_proj"), channels);
                move |x: &Tensor| gate(x).then(Tensor::activation_saving_input) * up(x)
            }),
        };
        Layer::sequence([hidden, Layer::linear(hidden_size)])
    }
}

/// `interpolate_pos_encoding`.
fn resized_positions(positions: &Tensor, grid: u64, [down, across]: [u64; 2]) -> Tensor {
    if [down, across] == [grid; 2] {
        return positions.clone();
    }
    let width = positions.columns();
    let of_class = positions.slice(1, 1);
    let of_patches = positions.slice(1, grid * grid).reshape(&[1, grid, grid, width]).permute(&[0, 3, 1, 2]);
    let resized =
        of_patches.interpolate([down, across]).permute(&[0, 2, 3, 1]).reshape(&[1, down * across, width]);
    Tensor::cat(&[&of_class, &resized], 1)
}
