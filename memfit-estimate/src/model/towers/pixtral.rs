//! Mistral 3's tower: `PixtralVisionModel` in `modeling_pixtral.py`, and `Mistral3MultiModalProjector`. The patches of
//! all images form one row, and a mask keeps them apart. So it is quadratic in the batch.

use std::rc::Rc;

use crate::arithmetic::product;
use crate::error::Error;
use crate::gap::{Gap, config_field};
use crate::model::blocks::{
    Activation, Attend, Context, Heads, Mlp, RmsNorm, RmsNormKind, RopeTables, Scores,
};
use crate::model::caveat::When;
use crate::model::config::Config;
use crate::model::decoder::{GatedMlp, ImageFeatures, LoadedTower, Tower};
use crate::model::processor::{Processor, small_product};
use crate::nn::{Encoder, Linear, Module, Pass, Scope};
use crate::tensor::{Kernel2d, Scalar, Tensor};

const NORM: RmsNormKind = RmsNormKind::CastThenScale;

#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct Pixtral {
    depth: usize,
    mlp: GatedMlp,
    heads: Heads,
    dropout: f64,
    patch_size: u64,
    merge_size: u64,
    text_size: u64,
    projector_activation: Activation,
    projector_bias: bool,
}

impl Pixtral {
    /// `config` is that of the whole model.
    pub(in crate::model) fn read(
        config: &Config,
        text_size: u64,
    ) -> Result<(Self, Option<Processor>), Error> {
        let vision = config.part("vision_config")?;
        let [hidden_size, intermediate_size, longest_edge, patch_size, num_heads] = vision.sizes_or([
            ("hidden_size", 1024),
            ("intermediate_size", 4096),
            ("image_size", 1540),
            ("patch_size", 14),
            ("num_attention_heads", 16),
        ])?;
        if config.length("vision_feature_layer").is_some_and(|layers| layers > 1) {
            config.not_modelled(Gap::more(config_field("vision_feature_layer")), When::Always);
        }
        let tower = Self {
            depth: vision.layers_or("num_hidden_layers", 24)?,
            mlp: GatedMlp::of(
                hidden_size,
                intermediate_size,
                Activation::read(&vision, "hidden_act", "gelu")?,
            ),
            heads: Heads::dividing(hidden_size, num_heads, "num_attention_heads")?,
            dropout: vision.share("attention_dropout", 0.0)?,
            patch_size,
            merge_size: config.optional_size("spatial_merge_size")?.unwrap_or(2),
            text_size,
            projector_activation: Activation::read(config, "projector_hidden_act", "gelu")?,
            projector_bias: config.flag("multimodal_projector_bias", false)?,
        };
        let token_side = small_product("patch_size", &[patch_size, tower.merge_size])?;
        let can_run = tower.heads.head_dim.is_multiple_of(4);
        Ok((tower, can_run.then_some(Processor::Bounded { token_side, longest_edge })))
    }
}

impl Tower for Pixtral {
    fn encoder(&self) -> Option<Encoder> {
        let GatedMlp { hidden_size, intermediate_size, .. } = self.mlp;
        Some(Encoder { hidden_size, intermediate_size, is_gated: true, patch_size: self.patch_size })
    }

    fn depth(&self) -> usize {
        self.depth
    }

    fn load(&self, model: &Scope) -> LoadedTower {
        let Self { patch_size, text_size, projector_bias, .. } = *self;
        let hidden_size = self.mlp.hidden_size;
        let tower = model.at("vision_tower");
        let projector = model.at("multi_modal_projector");
        let merged_size = hidden_size * self.merge_size.pow(2);
        let loaded = Loaded {
            spec: *self,
            patch_conv: tower.at("patch_conv").parameter("weight", &[hidden_size, 3, patch_size, patch_size]),
            ln_pre: RmsNorm::load(&tower.at("ln_pre"), hidden_size, NORM),
            layers: tower.layers("transformer.layers", self.depth, |scope, _| Layer::load(scope, self)),
            norm: RmsNorm::load(&projector.at("norm"), hidden_size, NORM),
            merging_layer: projector.linear("patch_merger.merging_layer", merged_size, hidden_size, false),
            projector: Mlp {
                fc1: projector.linear("linear_1", hidden_size, text_size, projector_bias),
                activation: self.projector_activation,
                fc2: projector.linear("linear_2", text_size, text_size, projector_bias),
            },
        };
        Box::new(move |pass| Some(loaded.forward(pass)))
    }
}

struct Loaded {
    spec: Pixtral,
    patch_conv: Tensor,
    ln_pre: RmsNorm,
    layers: Vec<Rc<Layer>>,
    norm: RmsNorm,
    merging_layer: Linear,
    projector: Mlp,
}

impl Loaded {
    fn forward(&self, pass: &Pass) -> ImageFeatures {
        let last_hidden_state = self.encode(pass);
        let merged = self.spec.merge_size.pow(2);
        let [_, patches, hidden_size] = last_hidden_state.dims();
        let mut features = self.norm.forward(&last_hidden_state);
        // `unfold` copies each image, and `cat` joins the copies.
        let unfolded = (&features * Scalar).reshape(&[patches / merged, hidden_size * merged]);
        features = self.merging_layer.forward(&unfolded.copy());
        drop(unfolded);
        ImageFeatures::new(self.projector.forward(&features), last_hidden_state)
    }

    fn encode(&self, pass: &Pass) -> Tensor {
        let Pixtral { patch_size, heads, .. } = self.spec;
        let kernel = Kernel2d { size: patch_size, stride: patch_size, padding: 0 };
        let pixel_values = pass.inputs.pixel_values.to(self.patch_conv.dtype());
        let by_image =
            pass.input_embeddings(pixel_values.then(|pixels| pixels.conv2d(&self.patch_conv, None, kernel)));
        let [images, hidden_size, rows, columns] = by_image.dims();
        let patches = product(&[images, rows, columns]);
        let patch_embeds =
            by_image.copy().reshape(&[1, patches, hidden_size]).then(|all| self.ln_pre.forward(all));

        let rope = RopeTables::axial(&patch_embeds, [1, patches], heads.head_dim, patch_embeds.dtype());
        let mask = (!Context::of_tower(pass, None).is_flash())
            .then(|| patch_embeds.new_empty(&[1, 1, patches, patches]));
        let mut h = patch_embeds.clone();
        for layer in &self.layers {
            let context = Context::of_tower(pass, mask.as_ref()).with_rope(Some(&rope));
            h = pass.layer(layer, &h, move |layer, x| layer.forward(x, &context));
        }
        h
    }
}

struct Layer {
    heads: Heads,
    attention_norm: RmsNorm,
    feed_forward: Module,
    qkv: [Linear; 3],
    attend: Attend,
    ffn_norm: RmsNorm,
}

impl Layer {
    fn load(scope: &Scope, tower: &Pixtral) -> Self {
        let hidden_size = tower.mlp.hidden_size;
        let attention_norm = RmsNorm::load(&scope.at("attention_norm"), hidden_size, NORM);
        let feed_forward = tower.mlp.load_at(&scope.at("feed_forward"));
        let square = |name| scope.at("attention").linear(name, hidden_size, hidden_size, false);
        let [k_proj, v_proj, q_proj, o_proj] = ["k_proj", "v_proj", "q_proj", "o_proj"].map(square);
        Self {
            heads: tower.heads,
            attention_norm,
            feed_forward,
            qkv: [q_proj, k_proj, v_proj],
            attend: Attend { scores: Scores::Fp32Softmax, dropout: tower.dropout, cache: None, o_proj },
            ffn_norm: RmsNorm::load(&scope.at("ffn_norm"), hidden_size, NORM),
        }
    }

    fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let mut h = self.attention_norm.forward(x);
        let _attention_weights;
        (h, _attention_weights) =
            self.attend.forward(self.qkv.each_ref().map(|it| self.heads.split(&it.forward(&h))), context);
        h = x + h;
        &h + self.ffn_norm.forward(&h).then(|normed| (self.feed_forward)(normed))
    }
}
