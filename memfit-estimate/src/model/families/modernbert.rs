//! ModernBERT (`modeling_modernbert.py`): an encoder with RoPE, a gated MLP, and a window in most of its layers.

use std::rc::Rc;

use crate::choice::{Head, Objective};
use crate::error::Error;
use crate::gap::{Gap, Part, config_field};
use crate::model::blocks::{
    Activation, Attend, Context, Heads, LayerNorm, Rope, RopeKind, RotaryEmbedding, Scores, local_mask,
    padding_mask,
};
use crate::model::caveat::When;
use crate::model::config::Config;
use crate::model::description::Description;
use crate::model::positions::Positions;
use crate::nn::{Architecture, Linear, Network, Pass, Scope, Transformer};
use crate::script::Kind;
use crate::tensor::{Scalar, Tensor};

#[derive(Clone, Debug)]
struct ModernBertConfig {
    vocab_size: u64,
    hidden_size: u64,
    intermediate_size: u64,
    heads: Heads,
    /// For each layer.
    slides: Vec<bool>,
    /// How far a sliding layer sees to either side.
    reach: u64,
    activation: Activation,
    classifier_activation: Activation,
    norm_bias: bool,
    attention_bias: bool,
    mlp_bias: bool,
    classifier_bias: bool,
    decoder_bias: bool,
    embedding_dropout: f64,
    attention_dropout: f64,
    mlp_dropout: f64,
    classifier_dropout: f64,
    pools_by_mean: bool,
    tie_word_embeddings: bool,
}

pub(super) fn modernbert(config: &Config) -> Result<Description, Error> {
    let hidden_size = config.size("hidden_size")?;
    let num_heads = config.size_or("num_attention_heads", 12)?;
    let period = config.optional_size("global_attn_every_n_layers")?.unwrap_or(3);
    if config.flag("sparse_prediction", false)? {
        config.not_modelled(Gap::less(config_field("sparse_prediction"), Part::Activations), When::Training);
    }
    let model = ModernBertConfig {
        vocab_size: config.size_or("vocab_size", 50_368)?,
        hidden_size,
        intermediate_size: config.size("intermediate_size")?,
        heads: Heads::dividing(hidden_size, num_heads, "num_attention_heads")?
            .checked("num_attention_heads", "num_attention_heads")?,
        slides: config.layers_of_type("sliding_attention", |layer| !(layer as u64).is_multiple_of(period))?,
        reach: (config.size_or("local_attention", 128)? / 2).max(1),
        activation: Activation::read(config, "hidden_activation", "gelu")?,
        classifier_activation: Activation::read(config, "classifier_activation", "gelu")?,
        norm_bias: config.flag("norm_bias", false)?,
        attention_bias: config.flag("attention_bias", false)?,
        mlp_bias: config.flag("mlp_bias", false)?,
        classifier_bias: config.flag("classifier_bias", false)?,
        decoder_bias: config.flag("decoder_bias", true)?,
        embedding_dropout: config.share("embedding_dropout", 0.0)?,
        attention_dropout: config.share("attention_dropout", 0.0)?,
        mlp_dropout: config.share("mlp_dropout", 0.0)?,
        classifier_dropout: config.share("classifier_dropout", 0.0)?,
        pools_by_mean: config.choice("classifier_pooling", &["cls", "mean"])? == "mean",
        tie_word_embeddings: config.flag("tie_word_embeddings", true)?,
    };
    let heads = [Head::MaskedLm, Head::TextClassification, Head::QuestionAnswering, Head::None];
    Ok(Description {
        text: Some(Positions::Rotary(config.size_or("max_position_embeddings", 8192)?)),
        upcasts_logits: true,
        ..Description::transformer(&heads, model)
    })
}

struct ModernBert {
    config: ModernBertConfig,
    tok_embeddings: Tensor,
    norm: LayerNorm,
    layers: Vec<Rc<Layer>>,
    final_norm: LayerNorm,
    /// For layers with full attention, and for those that slide.
    rotary_emb: [RotaryEmbedding; 2],
    head: Option<PredictionHead>,
}

struct PredictionHead {
    objective: Objective,
    dense: Linear,
    norm: LayerNorm,
    last: Linear,
}

impl ModernBertConfig {
    fn norm(&self, scope: &Scope, name: &str) -> LayerNorm {
        LayerNorm::with_optional_bias(&scope.at(name), self.hidden_size, self.norm_bias)
    }

    fn load_head(&self, scope: &Scope, tok_embeddings: &Tensor) -> Option<PredictionHead> {
        let objective = scope.head().objective();
        let classifier = |outputs| scope.linear("classifier", self.hidden_size, outputs, true);
        let bias = self.decoder_bias.then_some("decoder.bias");
        (objective != Objective::Embedding).then(|| PredictionHead {
            objective,
            dense: scope.linear("head.dense", self.hidden_size, self.hidden_size, self.classifier_bias),
            norm: self.norm(scope, "head.norm"),
            last: match objective {
                Objective::Class => classifier(scope.classes()),
                Objective::Span => classifier(2),
                _ => scope.lm_head("decoder", tok_embeddings, self.tie_word_embeddings, bias),
            },
        })
    }
}

impl Architecture for ModernBertConfig {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        let model = scope.base_model();
        let tok_embeddings = model.embedding("embeddings.tok_embeddings", self.vocab_size, self.hidden_size);
        Box::new(ModernBert {
            config: self.clone(),
            norm: self.norm(&model, "embeddings.norm"),
            layers: model.layers("layers", self.slides.len(), |scope, index| Layer::load(scope, self, index)),
            final_norm: self.norm(&model, "final_norm"),
            rotary_emb: [Rope::new(RopeKind::OfFp32Copies, self.heads.head_dim); 2]
                .map(|rope| rope.load(&model)),
            head: self.load_head(scope, &tok_embeddings),
            tok_embeddings,
        })
    }
}

impl Transformer for ModernBert {
    fn hidden_states(&self, pass: &Pass) -> Tensor {
        let input_ids = &pass.inputs.input_ids;
        let position_ids = pass.position_ids();
        let mut h = pass.input_embeddings(self.tok_embeddings.embedding(input_ids));
        h = self.norm.forward(&h);
        h = h.dropout(self.config.embedding_dropout);

        let dtype = h.dtype();
        let masks =
            [padding_mask(pass, input_ids.columns(), dtype), local_mask(pass, self.config.reach, dtype)];
        let ropes =
            self.rotary_emb.each_ref().map(|rope| rope.forward(&position_ids, input_ids.rows(), dtype));
        for (layer, &slides) in self.layers.iter().zip(&self.config.slides) {
            let kind = usize::from(slides);
            let context = Context::bidirectional(pass, masks[kind].as_ref()).with_rope(Some(&ropes[kind]));
            h = pass.layer(layer, &h, move |layer, x| layer.forward(x, &context));
        }
        self.final_norm.forward(&h)
    }

    fn logits(&self, hidden_states: &Tensor) -> Tensor {
        let Some(head) = &self.head else { return hidden_states.clone() };
        let mut h = match head.objective {
            Objective::Class if self.config.pools_by_mean => (hidden_states * Scalar).sum(1),
            Objective::Class => hidden_states.select(1),
            _ => hidden_states.clone(),
        };
        h = head.dense.forward(&h);
        h = self.config.classifier_activation.apply(&h);
        h = head.norm.forward(&h);
        if head.objective != Objective::EachToken {
            h = h.dropout(self.config.classifier_dropout);
        }
        head.last.forward(&h).labelled(Kind::Logits)
    }
}

struct Layer {
    heads: Heads,
    /// The first layer has none.
    attn_norm: Option<LayerNorm>,
    wqkv: Linear,
    attend: Attend,
    mlp_norm: LayerNorm,
    wi: Linear,
    activation: Activation,
    mlp_dropout: f64,
    wo: Linear,
}

impl Layer {
    fn load(scope: &Scope, config: &ModernBertConfig, index: usize) -> Self {
        let ModernBertConfig { hidden_size, intermediate_size, attention_bias, mlp_bias, .. } = *config;
        Self {
            heads: config.heads,
            attn_norm: (index > 0).then(|| config.norm(scope, "attn_norm")),
            wqkv: scope.linear("attn.Wqkv", hidden_size, 3 * hidden_size, attention_bias),
            attend: Attend {
                scores: Scores::Fp32Softmax,
                dropout: config.attention_dropout,
                cache: None,
                o_proj: scope.linear("attn.Wo", hidden_size, hidden_size, attention_bias),
            },
            mlp_norm: config.norm(scope, "mlp_norm"),
            wi: scope.linear("mlp.Wi", hidden_size, 2 * intermediate_size, mlp_bias),
            activation: config.activation,
            mlp_dropout: config.mlp_dropout,
            wo: scope.linear("mlp.Wo", intermediate_size, hidden_size, mlp_bias),
        }
    }

    fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let (attended, _attention_weights) = self.attention(x, context);
        let h = x + &attended;
        &h + self.mlp_norm.forward(&h).then(|normed| self.mlp(normed))
    }

    fn attention(&self, x: &Tensor, context: &Context) -> (Tensor, Option<Tensor>) {
        let normed = self.attn_norm.as_ref().map_or_else(|| x.clone(), |norm| norm.forward(x));
        let qkv = self.wqkv.forward(&normed);
        let (output, weights) = self.attend.forward(qkv.chunk().map(|part| self.heads.split(&part)), context);
        (output.dropout(self.attend.dropout), weights)
    }

    fn mlp(&self, x: &Tensor) -> Tensor {
        let [input, gate] = self.wi.forward(x).chunk();
        let gated = (self.activation.apply(&input) * &gate).then(|gated| gated.dropout(self.mlp_dropout));
        self.wo.forward(&gated)
    }
}
