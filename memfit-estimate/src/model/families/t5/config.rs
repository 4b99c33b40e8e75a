//! T5's config.

use crate::error::Error;
use crate::model::blocks::{Activation, Heads};
use crate::model::config::Config;

#[derive(Clone, Copy, Debug)]
pub(super) struct T5Config {
    pub(super) vocab_size: u64,
    pub(super) d_model: u64,
    pub(super) d_ff: u64,
    pub(super) num_layers: usize,
    pub(super) num_decoder_layers: usize,
    pub(super) heads: Heads,
    pub(super) num_buckets: u64,
    pub(super) activation: Activation,
    pub(super) is_gated_act: bool,
    pub(super) dropout_rate: f64,
    pub(super) tie_word_embeddings: bool,
}

impl T5Config {
    pub(super) fn read(config: &Config) -> Result<Self, Error> {
        let aliases =
            [("hidden_size", "d_model"), ("num_attention_heads", "num_heads"), ("head_dim", "d_kv")];
        let config = &config.with_aliases(&aliases);
        let num_heads = config.size_or("num_heads", 8)?;
        // The decoder's depth is settled before the encoder's second name is looked at.
        let num_layers = config.layers("num_layers")?;
        let depth = |field| if config.get(field).is_some() { config.layers(field) } else { Ok(num_layers) };

        // The activation and the gate follow from this, unless the config states them too.
        let feed_forward_proj = config.text("feed_forward_proj")?.unwrap_or("relu");
        let activation = match (config.text("dense_act_fn")?, feed_forward_proj) {
            (Some(name), _) => Activation::named(config, "dense_act_fn", name)?,
            (None, "gated-gelu") => Activation::named(config, "feed_forward_proj", "gelu_new")?,
            (None, name) => {
                Activation::named(config, "feed_forward_proj", name.trim_start_matches("gated-"))?
            }
        };
        Ok(Self {
            vocab_size: config.size_or("vocab_size", 32_128)?,
            d_model: config.size("d_model")?,
            d_ff: config.size("d_ff")?,
            num_layers: depth("num_hidden_layers")?,
            num_decoder_layers: depth("num_decoder_layers")?,
            heads: Heads::new(num_heads, config.size_or("d_kv", 64)?),
            num_buckets: config.optional_size("relative_attention_num_buckets")?.unwrap_or(32),
            activation,
            is_gated_act: config.flag("is_gated_act", feed_forward_proj.starts_with("gated-"))?,
            dropout_rate: config.share("dropout_rate", 0.1)?,
            // transformers 5 saves every T5 as tied. Only the second field still shows a head of its own.
            tie_word_embeddings: config.flag("tie_word_embeddings", true)?
                && config.flag("scale_decoder_outputs", true)?,
        })
    }
}
