//! The configs of BERT and its relatives.

use crate::error::Error;
use crate::gap::{Gap, Part, config_field};
use crate::model::blocks::{Activation, Heads};
use crate::model::caveat::When;
use crate::model::config::Config;

/// Which file of transformers the model follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Variant {
    Bert,
    Roberta,
    DistilBert,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct BertConfig {
    pub(super) variant: Variant,
    pub(super) vocab_size: u64,
    pub(super) max_position_embeddings: u64,
    /// DistilBERT has none.
    pub(super) type_vocab_size: Option<u64>,
    pub(super) hidden_size: u64,
    pub(super) intermediate_size: u64,
    pub(super) num_hidden_layers: usize,
    pub(super) heads: Heads,
    pub(super) activation: Activation,
    pub(super) attention_dropout: f64,
    pub(super) hidden_dropout: f64,
    pub(super) tie_word_embeddings: bool,
}

impl BertConfig {
    pub(super) fn read(config: &Config, variant: Variant, default_vocab_size: u64) -> Result<Self, Error> {
        let is_distilbert = variant == Variant::DistilBert;
        if !is_distilbert {
            config.more_if_true("is_decoder", When::Always)?;
            config.more_if_true("add_cross_attention", When::Always)?;
        }
        if config.count_or("chunk_size_feed_forward", 0)? > 0 {
            // Training saves every chunk, and joins them too.
            let what = config_field("chunk_size_feed_forward");
            config.not_modelled(Gap::either(what.clone(), Part::Activations), When::Training);
            config.not_modelled(Gap::less(what, Part::Activations), When::NotTraining);
        }
        let field = |usual, distilbert| if is_distilbert { distilbert } else { usual };
        let hidden_size = config.size(field("hidden_size", "dim"))?;
        let heads_field = field("num_attention_heads", "n_heads");
        Ok(Self {
            variant,
            vocab_size: config.size_or("vocab_size", default_vocab_size)?,
            max_position_embeddings: config.size_or("max_position_embeddings", 512)?,
            type_vocab_size: if is_distilbert { None } else { Some(config.size_or("type_vocab_size", 2)?) },
            hidden_size,
            intermediate_size: config.size(field("intermediate_size", "hidden_dim"))?,
            num_hidden_layers: config.layers(field("num_hidden_layers", "n_layers"))?,
            heads: Heads::dividing(hidden_size, config.size_or(heads_field, 12)?, heads_field)?,
            activation: Activation::read(config, field("hidden_act", "activation"), "gelu")?,
            attention_dropout: config
                .share(field("attention_probs_dropout_prob", "attention_dropout"), 0.1)?,
            hidden_dropout: config.share(field("hidden_dropout_prob", "dropout"), 0.1)?,
            tie_word_embeddings: config.flag("tie_word_embeddings", true)?,
        })
    }
}
