//! BERT, RoBERTa, XLM-RoBERTa and DistilBERT: encoders that normalize after each block. After `modeling_bert.py`,
//! `modeling_roberta.py` and `modeling_distilbert.py`.

mod config;
mod head;
mod layer;

use std::rc::Rc;

use self::config::{BertConfig, Variant};
use self::head::EncoderHead;
use self::layer::Layer;
use crate::choice::Head;
use crate::error::Error;
use crate::model::blocks::{Context, LayerNorm, padding_mask};
use crate::model::config::Config;
use crate::model::description::Description;
use crate::model::positions::Positions;
use crate::nn::{Architecture, Network, Pass, Scope, Transformer};
use crate::tensor::{DType, Tensor};

const HEADS: [Head; 4] = [Head::MaskedLm, Head::TextClassification, Head::QuestionAnswering, Head::None];

pub(super) fn bert(config: &Config) -> Result<Description, Error> {
    Ok(describe("bert", BertConfig::read(config, Variant::Bert, 30_522)?))
}

pub(super) fn roberta(config: &Config) -> Result<Description, Error> {
    Ok(describe("roberta", BertConfig::read(config, Variant::Roberta, 50_265)?))
}

pub(super) fn xlm_roberta(config: &Config) -> Result<Description, Error> {
    Ok(describe("roberta", BertConfig::read(config, Variant::Roberta, 30_522)?))
}

pub(super) fn distilbert(config: &Config) -> Result<Description, Error> {
    let aliases =
        [("hidden_size", "dim"), ("num_attention_heads", "n_heads"), ("num_hidden_layers", "n_layers")];
    Ok(describe("distilbert", BertConfig::read(&config.with_aliases(&aliases), Variant::DistilBert, 30_522)?))
}

fn describe(base_model_prefix: &'static str, config: BertConfig) -> Description {
    // RoBERTa's positions start after that of its padding.
    let unused = if config.variant == Variant::Roberta { 2 } else { 0 };
    let positions = Positions::Learned(config.max_position_embeddings.saturating_sub(unused));
    Description { text: Some(positions), base_model_prefix, ..Description::transformer(&HEADS, config) }
}

struct Bert {
    embeddings: Embeddings,
    layers: Vec<Rc<Layer>>,
    head: EncoderHead,
}

impl Architecture for BertConfig {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        let model = scope.base_model();
        let embeddings = Embeddings::load(&model.at("embeddings"), self);
        let list = if self.variant == Variant::DistilBert { "transformer.layer" } else { "encoder.layer" };
        Box::new(Bert {
            layers: model.layers(list, self.num_hidden_layers, |scope, _| Layer::load(scope, *self)),
            head: EncoderHead::load(scope, self, &embeddings.word_embeddings),
            embeddings,
        })
    }
}

impl Transformer for Bert {
    fn hidden_states(&self, pass: &Pass) -> Tensor {
        let embeddings = self.embeddings.forward(pass);
        let mask = padding_mask(pass, pass.inputs.input_ids.columns(), embeddings.dtype());
        let mut h = embeddings.clone();
        for layer in &self.layers {
            let context = Context::bidirectional(pass, mask.as_ref());
            h = pass.layer(layer, &h, move |layer, x| layer.forward(x, &context));
        }
        h
    }

    fn logits(&self, hidden_states: &Tensor) -> Tensor {
        self.head.forward(hidden_states)
    }
}

struct Embeddings {
    word_embeddings: Tensor,
    token_type_embeddings: Option<Tensor>,
    norm: LayerNorm,
    position_embeddings: Tensor,
    _position_ids: Tensor,
    _token_type_ids: Option<Tensor>,
    /// Whether each sequence counts its own tokens, so as to skip its padding.
    counts_positions: bool,
    dropout: f64,
}

impl Embeddings {
    fn load(scope: &Scope, config: &BertConfig) -> Self {
        let BertConfig { hidden_size, max_position_embeddings, type_vocab_size, .. } = *config;
        let is_roberta = config.variant == Variant::Roberta;
        let load_positions = || scope.embedding("position_embeddings", max_position_embeddings, hidden_size);
        let load_ids = || scope.buffer(&[max_position_embeddings], DType::I64);

        let word_embeddings = scope.embedding("word_embeddings", config.vocab_size, hidden_size);
        // RoBERTa registers its positions last.
        let early_positions = (!is_roberta).then(load_positions);
        Self {
            word_embeddings,
            token_type_embeddings: type_vocab_size
                .map(|size| scope.embedding("token_type_embeddings", size, hidden_size)),
            norm: LayerNorm::load(&scope.at("LayerNorm"), hidden_size),
            position_embeddings: early_positions.unwrap_or_else(load_positions),
            _position_ids: load_ids(),
            _token_type_ids: type_vocab_size.is_some().then(load_ids),
            counts_positions: is_roberta,
            dropout: config.hidden_dropout,
        }
    }

    fn forward(&self, pass: &Pass) -> Tensor {
        let input_ids = &pass.inputs.input_ids;
        let position_ids = if self.counts_positions { input_ids.empty_like() } else { pass.position_ids() };
        let words = pass.input_embeddings(self.word_embeddings.embedding(input_ids));
        let token_types = self.token_type_embeddings.as_ref().map(|table| {
            let token_type_ids = position_ids.empty_like().expand(input_ids.shape());
            table.embedding(&token_type_ids)
        });
        let mut h = match &token_types {
            Some(token_types) => &words + token_types,
            None => words.clone(),
        };
        let positions = self.position_embeddings.embedding(&position_ids);
        h = h + &positions;
        h = self.norm.forward(&h);
        h.dropout(self.dropout)
    }
}
