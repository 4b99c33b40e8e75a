//! The Vision Transformer (`modeling_vit.py`): patches as tokens, and a class token that the head reads.

use std::rc::Rc;

use crate::choice::Head;
use crate::error::Error;
use crate::model::blocks::{Activation, Attend, Context, Heads, LayerNorm, Mlp, Scores};
use crate::model::config::Config;
use crate::model::description::{Description, Images, Renaming};
use crate::nn::{Architecture, Linear, Network, Pass, Scope, Transformer};
use crate::script::Kind;
use crate::tensor::{Kernel2d, Tensor};

const CHECKPOINT: &[Renaming] = &[
    ("layers", &["layers", "encoder.layer"]),
    ("q_proj", &["q_proj", "attention.query"]),
    ("k_proj", &["k_proj", "attention.key"]),
    ("v_proj", &["v_proj", "attention.value"]),
    ("o_proj", &["o_proj", "output.dense"]),
    ("mlp.fc1", &["mlp.fc1", "intermediate.dense"]),
    ("mlp.fc2", &["mlp.fc2", "output.dense"]),
];

#[derive(Clone, Copy, Debug)]
struct VitConfig {
    num_channels: u64,
    patch_size: u64,
    num_patches: u64,
    hidden_size: u64,
    intermediate_size: u64,
    num_hidden_layers: usize,
    heads: Heads,
    qkv_bias: bool,
    activation: Activation,
    attention_dropout: f64,
    hidden_dropout: f64,
}

pub(super) fn vit(config: &Config) -> Result<Description, Error> {
    let hidden_size = config.size("hidden_size")?;
    let image_size = config.size_or("image_size", 224)?;
    let patch_size = config.size_or("patch_size", 16)?;
    let num_heads = config.size_or("num_attention_heads", 12)?;
    let heads = match config.optional_size("head_dim")? {
        Some(head_dim) => Heads::new(num_heads, head_dim),
        None => Heads::dividing(hidden_size, num_heads, "num_attention_heads")?,
    };
    let vit = VitConfig {
        num_channels: config.size_or("num_channels", 3)?,
        patch_size,
        num_patches: (image_size / patch_size).max(1).pow(2),
        hidden_size,
        intermediate_size: config.size("intermediate_size")?,
        num_hidden_layers: config.layers("num_hidden_layers")?,
        heads,
        qkv_bias: config.flag("qkv_bias", true)?,
        activation: Activation::read(config, "hidden_act", "gelu")?,
        attention_dropout: config.share("attention_probs_dropout_prob", 0.0)?,
        hidden_dropout: config.share("hidden_dropout_prob", 0.0)?,
    };
    Ok(Description {
        images: Some(Images { channels: vit.num_channels, size: [image_size; 2], is_fixed: true }),
        base_model_prefix: "vit",
        checkpoint_names: CHECKPOINT,
        ..Description::transformer(&[Head::ImageClassification], vit)
    })
}

struct Vit {
    config: VitConfig,
    projection_weight: Tensor,
    projection_bias: Tensor,
    cls_token: Tensor,
    position_embeddings: Tensor,
    layers: Vec<Rc<Layer>>,
    layernorm: LayerNorm,
    classifier: Linear,
}

impl Architecture for VitConfig {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        let Self { hidden_size, num_channels, patch_size, .. } = *self;
        let model = scope.base_model();
        let embeddings = model.at("embeddings");
        let projection = embeddings.at("patch_embeddings.projection");
        Box::new(Vit {
            config: *self,
            projection_weight: projection
                .parameter("weight", &[hidden_size, num_channels, patch_size, patch_size]),
            projection_bias: projection.parameter("bias", &[hidden_size]),
            cls_token: embeddings.parameter("cls_token", &[1, 1, hidden_size]),
            position_embeddings: embeddings
                .parameter("position_embeddings", &[1, self.num_patches + 1, hidden_size]),
            layers: model.layers("layers", self.num_hidden_layers, |scope, _| Layer::load(scope, self)),
            layernorm: LayerNorm::load(&model.at("layernorm"), hidden_size),
            classifier: scope.linear("classifier", hidden_size, scope.classes(), true),
        })
    }
}

impl Transformer for Vit {
    fn hidden_states(&self, pass: &Pass) -> Tensor {
        let VitConfig { hidden_size, patch_size, num_patches, .. } = self.config;
        let pixel_values = &pass.inputs.pixel_values;
        let batch = pixel_values.shape()[0];
        let kernel = Kernel2d { size: patch_size, stride: patch_size, padding: 0 };
        let mut embeddings =
            pixel_values.conv2d(&self.projection_weight, Some(&self.projection_bias), kernel);
        embeddings = pass.input_embeddings(embeddings.reshape(&[batch, hidden_size, num_patches]).t());
        embeddings = Tensor::cat(&[&self.cls_token.expand(&[batch, 1, hidden_size]), &embeddings], 1);
        embeddings = embeddings + &self.position_embeddings;
        embeddings = embeddings.dropout(self.config.hidden_dropout);
        let mut h = embeddings.clone();
        for layer in &self.layers {
            let context = Context::bidirectional(pass, None);
            h = pass.layer(layer, &h, move |layer, x| layer.forward(x, &context));
        }
        self.layernorm.forward(&h)
    }

    fn logits(&self, hidden_states: &Tensor) -> Tensor {
        self.classifier.forward(&hidden_states.select(1)).labelled(Kind::Logits)
    }
}

struct Layer {
    heads: Heads,
    hidden_dropout: f64,
    qkv: [Linear; 3],
    attend: Attend,
    layernorm_before: LayerNorm,
    layernorm_after: LayerNorm,
    mlp: Mlp,
}

impl Layer {
    fn load(scope: &Scope, config: &VitConfig) -> Self {
        let VitConfig { hidden_size, intermediate_size, heads, qkv_bias, .. } = *config;
        let attention = scope.at("attention");
        let projection = |name| attention.linear(name, hidden_size, heads.query_size(), qkv_bias);
        Self {
            heads,
            hidden_dropout: config.hidden_dropout,
            qkv: ["q_proj", "k_proj", "v_proj"].map(projection),
            attend: Attend {
                scores: Scores::Fp32Softmax,
                dropout: config.attention_dropout,
                cache: None,
                o_proj: attention.linear("o_proj", heads.query_size(), hidden_size, true),
            },
            layernorm_before: LayerNorm::load(&scope.at("layernorm_before"), hidden_size),
            layernorm_after: LayerNorm::load(&scope.at("layernorm_after"), hidden_size),
            mlp: Mlp {
                fc1: scope.linear("mlp.fc1", hidden_size, intermediate_size, true),
                activation: config.activation,
                fc2: scope.linear("mlp.fc2", intermediate_size, hidden_size, true),
            },
        }
    }

    fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let (mut h, _attention_weights) = self.attention(&self.layernorm_before.forward(x), context);
        h = h.dropout(self.hidden_dropout);
        h = h + x;

        let residual = h.clone();
        h = self.layernorm_after.forward(&h);
        h = self.mlp.forward(&h);
        h = h.dropout(self.hidden_dropout);
        h + residual
    }

    fn attention(&self, x: &Tensor, context: &Context) -> (Tensor, Option<Tensor>) {
        let qkv = self.qkv.each_ref().map(|projection| self.heads.split(&projection.forward(x)));
        self.attend.forward(qkv, context)
    }
}
