//! The Vision Transformer: patches as tokens, and a class token that the head reads.

use std::rc::Rc;

use crate::model::blocks::{Activation, Attend, Context, Heads, LayerNorm, Mlp, Scores};
use crate::model::{Config, Description, Input};
use crate::step::{Architecture, Linear, Loader, Network, Pass, Transformer};
use crate::tensor::{Kind, Tensor, Window};
use crate::{Error, Head};

#[derive(Clone, Copy, Debug)]
struct Spec {
    channels: u64,
    patch: u64,
    patches: u64,
    hidden: u64,
    inner: u64,
    layers: usize,
    heads: Heads,
    qkv_bias: bool,
    activation: Activation,
    attention_dropout: f64,
    dropout: f64,
}

pub(super) fn vit(config: &Config) -> Result<Description, Error> {
    let (hidden, side, patch) =
        (config.size("hidden_size")?, config.size_or("image_size", 224)?, config.size_or("patch_size", 16)?);
    let count = config.size_or("num_attention_heads", 12)?;
    let heads = match config.optional_size("head_dim")? {
        Some(width) => Heads { count, kv_count: count, width },
        None => Heads::dividing(hidden, count, "num_attention_heads")?,
    };
    let spec = Spec {
        channels: config.size_or("num_channels", 3)?,
        patch,
        patches: (side / patch).max(1).pow(2),
        hidden,
        inner: config.size("intermediate_size")?,
        layers: config.layers("num_hidden_layers")?,
        heads,
        qkv_bias: config.flag("qkv_bias", true)?,
        activation: Activation::read(config, "hidden_act", "gelu")?,
        attention_dropout: config.share("attention_probs_dropout_prob", 0.0)?,
        dropout: config.share("hidden_dropout_prob", 0.0)?,
    };
    let input = Input::Images { channels: spec.channels, size: [side; 2], is_fixed: true };
    Ok(Description::encoder(input, &[Head::ImageClassification], spec))
}

struct Vit {
    spec: Spec,
    projection: [Tensor; 2],
    cls_token: Tensor,
    position_embeddings: Tensor,
    layers: Vec<Rc<Layer>>,
    layernorm: LayerNorm,
    classifier: Linear,
}

impl Architecture for Spec {
    fn load(&self, loader: &mut Loader) -> Box<dyn Network> {
        let Self { hidden, channels, patch, .. } = *self;
        Box::new(Vit {
            spec: *self,
            projection: [loader.weight(&[hidden, channels, patch, patch]), loader.weight(&[hidden])],
            cls_token: loader.weight(&[1, 1, hidden]),
            position_embeddings: loader.weight(&[1, self.patches + 1, hidden]),
            layers: loader.layers(self.layers, |loader, _| Layer::load(loader, *self)),
            layernorm: LayerNorm::load(loader, hidden, true),
            classifier: loader.linear("classifier", hidden, loader.classes(), true),
        })
    }
}

impl Transformer for Vit {
    fn hidden_states(&self, pass: &Pass) -> Tensor {
        let (Spec { hidden, patch, patches, .. }, batch) = (self.spec, pass.input.shape()[0]);
        let window = Window { size: patch, stride: patch, padding: 0 };
        let mut embeddings = pass.input.conv2d(&self.projection[0], Some(&self.projection[1]), window);
        embeddings = pass.embedded(embeddings.reshape(&[batch, hidden, patches]).t());
        embeddings = Tensor::join(&[&self.cls_token.expand(&[batch, 1, hidden]), &embeddings], 1);
        embeddings = embeddings + &self.position_embeddings;
        embeddings = embeddings.dropout(self.spec.dropout);
        let mut h = embeddings.clone();
        for (index, layer) in self.layers.iter().cloned().enumerate() {
            let context = Context::new(pass, index, None, &None).bidirectional();
            h = pass.layer(&h, move |x| layer.forward(x, &context));
        }
        self.layernorm.forward(&h)
    }

    fn logits(&self, hidden_states: &Tensor) -> Tensor {
        self.classifier.forward(&hidden_states.select(1)).labelled(Kind::Logits)
    }
}

struct Layer {
    spec: Spec,
    qkv: [Linear; 3],
    attend: Attend,
    norms: [LayerNorm; 2],
    mlp: Mlp,
}

impl Layer {
    fn load(loader: &mut Loader, spec: Spec) -> Self {
        let Spec { hidden, inner, activation, .. } = spec;
        let width = spec.heads.count * spec.heads.width;
        let names = ["attention.q_proj", "attention.k_proj", "attention.v_proj"];
        Self {
            spec,
            qkv: names.map(|name| loader.linear(name, hidden, width, spec.qkv_bias)),
            attend: Attend {
                scores: Scores::Plain,
                dropout: spec.attention_dropout,
                output: loader.linear("attention.o_proj", width, hidden, true),
            },
            norms: [(); 2].map(|()| LayerNorm::load(loader, hidden, true)),
            mlp: Mlp {
                up: loader.linear("mlp.fc1", hidden, inner, true),
                activation,
                down: loader.linear("mlp.fc2", inner, hidden, true),
            },
        }
    }

    fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let attention = |h: Tensor| {
            self.attend.forward(
                self.qkv.each_ref().map(|linear| self.spec.heads.split(&linear.forward(&h))),
                context,
            )
        };
        let (mut h, _weights) = attention(self.norms[0].forward(x));
        h = h.dropout(self.spec.dropout);
        h = h + x;

        let residual = h.clone();
        h = self.norms[1].forward(&h);
        h = self.mlp.forward(&h);
        h = h.dropout(self.spec.dropout);
        h + residual
    }
}
