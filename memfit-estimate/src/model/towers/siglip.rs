//! Gemma 3's tower: `SiglipVisionModel` in `modeling_siglip.py`, and `Gemma3MultiModalProjector`.

use std::rc::Rc;

use crate::error::Error;
use crate::model::blocks::{
    Activation, Attend, Context, Heads, LayerNorm, Mlp, RmsNorm, RmsNormKind, Scores,
};
use crate::model::config::Config;
use crate::model::decoder::{ImageFeatures, LoadedTower, Tower};
use crate::model::processor::{Processor, small_product};
use crate::nn::{Encoder, Linear, Pass, Scope};
use crate::tensor::{DType, Kernel2d, Tensor};

#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct Siglip {
    depth: usize,
    hidden_size: u64,
    intermediate_size: u64,
    text_size: u64,
    heads: Heads,
    activation: Activation,
    dropout: f64,
    patch_size: u64,
    patches_per_side: u64,
    tokens_per_side: u64,
    /// A pooling head, whose result Gemma does not use.
    has_head: bool,
}

impl Siglip {
    /// `config` is that of the whole model.
    pub(in crate::model) fn read(
        config: &Config,
        text_size: u64,
    ) -> Result<(Self, Option<Processor>), Error> {
        let vision = config.part("vision_config")?;
        let [hidden_size, intermediate_size, side, patch_size] = vision.sizes_or([
            ("hidden_size", 768),
            ("intermediate_size", 3072),
            ("image_size", 224),
            ("patch_size", 16),
        ])?;
        let num_heads = vision.optional_size("num_attention_heads")?.unwrap_or(12);
        let tower = Self {
            depth: vision.layers_or("num_hidden_layers", 12)?,
            hidden_size,
            intermediate_size,
            text_size,
            heads: Heads::dividing(hidden_size, num_heads, "num_attention_heads")?,
            activation: Activation::read(&vision, "hidden_act", "gelu_pytorch_tanh")?,
            dropout: vision.share("attention_dropout", 0.0)?,
            patch_size: small_product("patch_size", &[patch_size])?,
            patches_per_side: side / patch_size,
            tokens_per_side: config.optional_size("mm_tokens_per_image")?.unwrap_or(256).isqrt(),
            has_head: vision.flag("vision_use_head", true)?,
        };
        let can_run = tower.patches_per_side >= tower.tokens_per_side;
        Ok((tower, can_run.then_some(Processor::Fixed { side, tokens: tower.tokens_per_side.pow(2) })))
    }

    fn mlp(&self, scope: &Scope) -> Mlp {
        Mlp {
            fc1: scope.linear("mlp.fc1", self.hidden_size, self.intermediate_size, true),
            activation: self.activation,
            fc2: scope.linear("mlp.fc2", self.intermediate_size, self.hidden_size, true),
        }
    }

    fn load_head(&self, head: &Scope) -> (Linear, Mlp) {
        let hidden_size = self.hidden_size;
        let out_proj = head.at("attention.out_proj").unadapted_linear(hidden_size, hidden_size, true);
        let _kept_by_the_scope = [
            head.parameter("attention.in_proj_weight", &[3 * hidden_size, hidden_size]),
            head.parameter("attention.in_proj_bias", &[3 * hidden_size]),
            head.parameter("probe", &[1, 1, hidden_size]),
        ];
        LayerNorm::load(&head.at("layernorm"), hidden_size);
        (out_proj, self.mlp(head))
    }
}

impl Tower for Siglip {
    fn encoder(&self) -> Option<Encoder> {
        let Self { hidden_size, intermediate_size, patch_size, .. } = *self;
        Some(Encoder { hidden_size, intermediate_size, is_gated: false, patch_size })
    }

    fn depth(&self) -> usize {
        self.depth
    }

    fn load(&self, model: &Scope) -> LoadedTower {
        let Self { hidden_size, patch_size, .. } = *self;
        let tower = model.at("vision_tower");
        let patch_embedding = tower.at("embeddings.patch_embedding");
        let projector = model.at("multi_modal_projector");
        let loaded = Loaded {
            spec: *self,
            patch_weight: patch_embedding.parameter("weight", &[hidden_size, 3, patch_size, patch_size]),
            patch_bias: patch_embedding.parameter("bias", &[hidden_size]),
            position_embedding: tower.embedding(
                "embeddings.position_embedding",
                self.patches_per_side.pow(2),
                hidden_size,
            ),
            layers: tower.layers("encoder.layers", self.depth, |scope, _| Layer::load(scope, self)),
            post_layernorm: LayerNorm::load(&tower.at("post_layernorm"), hidden_size),
            _head: self.has_head.then(|| self.load_head(&tower.at("head"))),
            norm: RmsNorm::load(
                &projector.at("mm_soft_emb_norm"),
                hidden_size,
                RmsNormKind::ScaleByOnePlusWeight,
            ),
            projection: projector.parameter("mm_input_projection_weight", &[hidden_size, self.text_size]),
        };
        Box::new(move |pass| Some(loaded.forward(pass)))
    }
}

struct Loaded {
    spec: Siglip,
    patch_weight: Tensor,
    patch_bias: Tensor,
    position_embedding: Tensor,
    layers: Vec<Rc<Layer>>,
    post_layernorm: LayerNorm,
    _head: Option<(Linear, Mlp)>,
    norm: RmsNorm,
    projection: Tensor,
}

impl Loaded {
    fn forward(&self, pass: &Pass) -> ImageFeatures {
        let embeddings = self.embed(pass);
        let mut h = embeddings.clone();
        for layer in &self.layers {
            let context = Context::of_tower(pass, None);
            h = pass.layer(layer, &h, move |layer, x| layer.forward(x, &context));
        }
        let last_hidden_state = self.post_layernorm.forward(&h);
        drop((embeddings, h));
        ImageFeatures {
            is_split: false,
            ..ImageFeatures::new(self.project(&last_hidden_state), last_hidden_state)
        }
    }

    fn embed(&self, pass: &Pass) -> Tensor {
        let Siglip { hidden_size, patch_size, patches_per_side, .. } = self.spec;
        let kernel = Kernel2d { size: patch_size, stride: patch_size, padding: 0 };
        let pixel_values = pass.inputs.pixel_values.to(self.patch_weight.dtype());
        let patch_embeds =
            pixel_values.then(|pixels| pixels.conv2d(&self.patch_weight, Some(&self.patch_bias), kernel));
        let patch_embeds = pass.input_embeddings(patch_embeds);
        let patches = patches_per_side.pow(2);
        let position_ids = Tensor::empty(patch_embeds.device(), &[1, patches], DType::I64);
        let in_rows = patch_embeds.reshape(&[patch_embeds.shape()[0], hidden_size, patches]).t();
        in_rows + self.position_embedding.embedding(&position_ids)
    }

    fn project(&self, h: &Tensor) -> Tensor {
        let Siglip { hidden_size, patches_per_side, tokens_per_side, .. } = self.spec;
        let images = h.shape()[0];
        let as_image = h.t().reshape(&[images, hidden_size, patches_per_side, patches_per_side]).contiguous();
        let size = patches_per_side / tokens_per_side;
        let pooled = as_image.avg_pool2d(Kernel2d { size, stride: size, padding: 0 });
        let normed = self
            .norm
            .forward(&pooled.reshape(&[images, hidden_size, pooled.numel() / images / hidden_size]).t());
        normed.addmm(&self.projection, None).to(h.dtype()).flatten_rows()
    }
}

struct Layer {
    heads: Heads,
    layer_norm1: LayerNorm,
    qkv: [Linear; 3],
    attend: Attend,
    layer_norm2: LayerNorm,
    mlp: Mlp,
}

impl Layer {
    fn load(scope: &Scope, tower: &Siglip) -> Self {
        let hidden_size = tower.hidden_size;
        let layer_norm1 = LayerNorm::load(&scope.at("layer_norm1"), hidden_size);
        let square = |name| scope.at("self_attn").linear(name, hidden_size, hidden_size, true);
        let [k_proj, v_proj, q_proj, o_proj] = ["k_proj", "v_proj", "q_proj", "out_proj"].map(square);
        Self {
            heads: tower.heads,
            layer_norm1,
            qkv: [q_proj, k_proj, v_proj],
            attend: Attend { scores: Scores::Fp32Softmax, dropout: tower.dropout, cache: None, o_proj },
            layer_norm2: LayerNorm::load(&scope.at("layer_norm2"), hidden_size),
            mlp: tower.mlp(scope),
        }
    }

    fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let mut h = self.layer_norm1.forward(x);
        let _attention_weights;
        (h, _attention_weights) =
            self.attend.forward(self.qkv.each_ref().map(|it| self.heads.split(&it.forward(&h))), context);
        h = x + h;
        &h + self.layer_norm2.forward(&h).then(|normed| self.mlp.forward(normed))
    }
}
