//! What the outlined decoders share.

use crate::error::Error;
use crate::model::config::Config;
use crate::model::decoder::Defaults;
use crate::model::outline::{Outline, Parts};
use crate::model::positions::Positions;

/// An outline with its last norm and no layers yet, from the fields that all decoders name alike.
pub(super) fn start(
    config: &Config,
    defaults: &Defaults,
    intermediate_size: u64,
) -> Result<(Outline, Positions), Error> {
    let hidden_size = config.size("hidden_size")?;
    let outline = Outline {
        vocab_size: config.size_or("vocab_size", defaults.vocab_size)?,
        hidden_size,
        intermediate_size,
        tie_word_embeddings: config.flag("tie_word_embeddings", defaults.tie_word_embeddings)?,
        num_attention_heads: Some(config.size_or("num_attention_heads", defaults.num_attention_heads)?),
        rest: Parts::default().weight(&[hidden_size]),
        ..Outline::default()
    };
    Ok((
        outline,
        Positions::Rotary(config.size_or("max_position_embeddings", defaults.max_position_embeddings)?),
    ))
}
