//! Gemma 4's tower: `Gemma4VisionModel` and `Gemma4MultimodalEmbedder` in `modeling_gemma4.py`. Every image is padded
//! to the same number of patches.

use std::rc::Rc;

use super::gemma4_audio::Gemma4Audio;
use crate::error::Error;
use crate::model::blocks::{
    Activation, Attend, Context, Heads, RmsNorm, RmsNormKind, RopeTables, Scores, bidirectional_mask,
};
use crate::model::config::Config;
use crate::model::decoder::{ImageFeatures, LoadedTower, Tower};
use crate::model::processor::{Processor, small_product};
use crate::nn::{Encoder, Linear, Pass, Scope};
use crate::tensor::{DType, Scalar, Tensor};

#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct Gemma4Tower {
    vision: Option<Vision>,
    audio: Option<Gemma4Audio>,
    text_size: u64,
}

#[derive(Clone, Copy, Debug)]
struct Vision {
    depth: usize,
    hidden_size: u64,
    intermediate_size: u64,
    heads: Heads,
    activation: Activation,
    dropout: f64,
    patch_size: u64,
    pooling_size: u64,
    positions: u64,
    /// Whether each linear layer clamps its input and its output.
    is_clipped: bool,
}

impl Gemma4Tower {
    /// `config` is that of the whole model.
    pub(in crate::model) fn read(
        config: &Config,
        text_size: u64,
    ) -> Result<(Self, Option<Processor>), Error> {
        let section = |field| config.get(field).map(|_| config.part(field)).transpose();
        let vision = section("vision_config")?.as_ref().map(Vision::read).transpose()?;
        let audio = section("audio_config")?.as_ref().map(Gemma4Audio::read).transpose()?;
        let tokens = config.optional_size("vision_soft_tokens_per_image")?.unwrap_or(280);
        let processor = vision
            .map(|vision| Processor::Filling { token_side: vision.patch_size * vision.pooling_size, tokens });
        Ok((Self { vision, audio, text_size }, processor))
    }
}

impl Vision {
    fn read(config: &Config) -> Result<Self, Error> {
        let [hidden_size, intermediate_size, num_heads, num_kv_heads, head_dim, patch_size, positions] =
            config.sizes_or([
                ("hidden_size", 768),
                ("intermediate_size", 3072),
                ("num_attention_heads", 12),
                ("num_key_value_heads", 12),
                ("head_dim", 64),
                ("patch_size", 16),
                ("position_embedding_size", 10_240),
            ])?;
        let pooling_size = config.optional_size("pooling_kernel_size")?.unwrap_or(3);
        small_product("patch_size", &[patch_size, pooling_size])?;
        Ok(Self {
            depth: config.layers_or("num_hidden_layers", 16)?,
            hidden_size,
            intermediate_size,
            heads: Heads { num_heads, num_kv_heads, head_dim }.checked("num_key_value_heads", "head_dim")?,
            activation: Activation::read(config, "hidden_activation", "gelu_pytorch_tanh")?,
            dropout: config.share("attention_dropout", 0.0)?,
            patch_size,
            pooling_size,
            positions,
            is_clipped: config.flag("use_clipped_linears", false)?,
        })
    }

    fn load(self, model: &Scope, text_size: u64) -> Loaded {
        let Self { hidden_size, patch_size, .. } = self;
        let tower = model.at("vision_tower");
        let embedder = tower.at("patch_embedder");
        Loaded {
            spec: self,
            input_proj: embedder.linear("input_proj", 3 * patch_size * patch_size, hidden_size, false),
            position_table: embedder.parameter("position_embedding_table", &[2, self.positions, hidden_size]),
            layers: tower.layers("encoder.layers", self.depth, |scope, _| Layer::load(scope, self)),
            projection: model.linear("embed_vision.embedding_projection", hidden_size, text_size, false),
        }
    }
}

impl Tower for Gemma4Tower {
    fn encoder(&self) -> Option<Encoder> {
        let Vision { hidden_size, intermediate_size, patch_size, .. } = self.vision?;
        Some(Encoder { hidden_size, intermediate_size, is_gated: true, patch_size })
    }

    fn depth(&self) -> usize {
        self.vision.map_or(0, |vision| vision.depth) + self.audio.map_or(0, |audio| audio.depth)
    }

    fn load(&self, model: &Scope) -> LoadedTower {
        let vision = self.vision.map(|vision| vision.load(model, self.text_size));
        let audio = self.audio.map(|audio| {
            let projection =
                || model.linear("embed_audio.embedding_projection", audio.output_size, self.text_size, false);
            (audio.load(&model.at("audio_tower")), projection())
        });
        let audio_depth = self.audio.map_or(0, |audio| audio.depth);
        Box::new(move |pass| {
            let _stays_on_the_card = &audio;
            let features = vision.as_ref().map(|vision| vision.forward(pass));
            pass.skip_layers(audio_depth);
            features
        })
    }
}

struct Loaded {
    spec: Vision,
    input_proj: Linear,
    position_table: Tensor,
    layers: Vec<Rc<Layer>>,
    projection: Linear,
}

impl Loaded {
    fn forward(&self, pass: &Pass) -> ImageFeatures {
        let inputs_embeds = self.embed(&pass.inputs.pixel_values);
        let [images, patches, _] = inputs_embeds.dims();
        let is_padded = pass.inputs.image_tokens * self.spec.pooling_size.pow(2) < patches;
        let encoded = {
            let mask = is_padded
                .then(|| bidirectional_mask(pass, [images, patches, patches], inputs_embeds.dtype()))
                .flatten();
            let rope = RopeTables::axial(
                &inputs_embeds,
                [images, patches],
                self.spec.heads.head_dim,
                inputs_embeds.dtype(),
            );
            self.layers.iter().fold(inputs_embeds.clone(), |h, layer| {
                let context = Context::of_tower(pass, mask.as_ref()).with_rope(Some(&rope));
                pass.layer(layer, &h, move |layer, x| layer.forward(x, &context))
            })
        };
        let real_tokens = Tensor::empty(encoded.device(), &[images * pass.inputs.image_tokens], DType::I64);
        let pooled = self.pool(&encoded).then(|pooled| pooled.flatten_rows().index_rows(&real_tokens));
        let last_hidden_state = pooled.to(inputs_embeds.dtype());
        drop((inputs_embeds, encoded, pooled));
        let embeds = RmsNorm::unscaled(&last_hidden_state).then(|normed| self.projection.forward(normed));
        ImageFeatures::new(embeds, last_hidden_state)
    }

    fn embed(&self, pixel_values: &Tensor) -> Tensor {
        let images = pixel_values.shape()[0];
        let patch_values = 3 * self.spec.patch_size.pow(2);
        let patches = pixel_values.numel() / images / patch_values;
        let mut pixels = (pixel_values.reshape(&[images, patches, patch_values]) + Scalar) * Scalar;
        pixels = pixels.to(self.position_table.dtype());
        let h = self.input_proj.forward(&pixels);
        let positions = Tensor::empty(h.device(), &[images, patches], DType::I64);
        let by_axis = [(); 2].map(|()| self.position_table.select(0).embedding(&positions));
        let position_embeddings = (&by_axis[0] + &by_axis[1]) * Scalar;
        drop(by_axis);
        &h + &position_embeddings
    }

    /// Each token is the mean of its patches, by a product with a matrix of ones and zeros.
    fn pool(&self, encoded: &Tensor) -> Tensor {
        let [images, patches, hidden_size] = encoded.dims();
        let tokens = patches / self.spec.pooling_size.pow(2);
        let masked = encoded * Scalar;
        let one_hot = Tensor::empty(encoded.device(), &[images, 1, patches, tokens], DType::I64);
        let weights = one_hot.then(|one_hot| one_hot.to(DType::F32)) * Scalar;
        let widened = masked.to(DType::F32).reshape(&[images, 1, patches, hidden_size]);
        let pooled = widened.then(|widened| weights.t().matmul(widened)).to(encoded.dtype());
        pooled.to(DType::F32) * Scalar
    }
}

/// `Gemma4ClippableLinear`.
struct Clippable {
    linear: Linear,
    is_clipped: bool,
}

impl Clippable {
    fn clip(&self, x: &Tensor) -> Tensor {
        if self.is_clipped { x.clamp() } else { x.clone() }
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        self.clip(x).then(|x| self.linear.forward(x)).then(|output| self.clip(output))
    }
}

struct Layer {
    spec: Vision,
    qkv: [Clippable; 3],
    attend: Attend,
    qk_norms: [RmsNorm; 2],
    gate_proj: Clippable,
    up_proj: Clippable,
    down_proj: Clippable,
    /// Before and after attention, and before and after the MLP.
    norms: [RmsNorm; 4],
}

impl Layer {
    fn load(scope: &Scope, spec: Vision) -> Self {
        let Vision { hidden_size, intermediate_size, heads, is_clipped, .. } = spec;
        let linear = |name: &str, inputs, outputs| scope.at(name).linear("linear", inputs, outputs, false);
        let clippable =
            |name, inputs, outputs| Clippable { linear: linear(name, inputs, outputs), is_clipped };
        let norm = |name, size| RmsNorm::load(&scope.at(name), size, RmsNormKind::ScaleInFp32);
        let norms = [
            "input_layernorm",
            "post_attention_layernorm",
            "pre_feedforward_layernorm",
            "post_feedforward_layernorm",
        ];
        Self {
            spec,
            qkv: [
                clippable("self_attn.q_proj", hidden_size, heads.query_size()),
                clippable("self_attn.k_proj", hidden_size, heads.kv_size()),
                clippable("self_attn.v_proj", hidden_size, heads.kv_size()),
            ],
            attend: Attend {
                scores: Scores::Fp32Softmax,
                dropout: spec.dropout,
                cache: None,
                o_proj: linear("self_attn.o_proj", heads.query_size(), hidden_size),
            },
            qk_norms: ["self_attn.q_norm", "self_attn.k_norm"].map(|name| norm(name, heads.head_dim)),
            gate_proj: clippable("mlp.gate_proj", hidden_size, intermediate_size),
            up_proj: clippable("mlp.up_proj", hidden_size, intermediate_size),
            down_proj: clippable("mlp.down_proj", intermediate_size, hidden_size),
            norms: norms.map(|name| norm(name, hidden_size)),
        }
    }

    fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let [before_attention, after_attention, before_mlp, after_mlp] = &self.norms;
        let (mut h, _attention_weights) = self.attention(&before_attention.forward(x), context);
        h = after_attention.forward(&h);
        let residual = x + h;
        h = before_mlp.forward(&residual);
        h = self.mlp(&h);
        h = after_mlp.forward(&h);
        residual + h
    }

    fn attention(&self, x: &Tensor, context: &Context) -> (Tensor, Option<Tensor>) {
        let [q_proj, k_proj, v_proj] = &self.qkv;
        let project = |projection: &Clippable| self.spec.heads.unflatten(&projection.forward(x));
        let rotated = |projection: &Clippable, norm: &RmsNorm| {
            let normed = project(projection).then(|projected| norm.forward(projected)).transpose(1, 2);
            context.rope.iter().fold(normed, |normed, tables| tables.rotate_each_half(&normed))
        };
        let qkv = [
            rotated(q_proj, &self.qk_norms[0]),
            rotated(k_proj, &self.qk_norms[1]),
            project(v_proj).then(RmsNorm::unscaled).transpose(1, 2),
        ];
        let (output, weights) = self.attend.attend(&qkv, context);
        let projected = q_proj.clip(&output).then(|output| self.attend.o_proj.forward(output));
        (projected.then(|projected| q_proj.clip(projected)), weights)
    }

    fn mlp(&self, x: &Tensor) -> Tensor {
        let gated =
            self.gate_proj.forward(x).then(|gate| self.spec.activation.apply(gate)) * self.up_proj.forward(x);
        self.down_proj.forward(&gated)
    }
}
