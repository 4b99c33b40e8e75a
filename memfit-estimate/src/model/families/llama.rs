//! Llama (`modeling_llama.py`), Mistral (`modeling_mistral.py`), which adds a sliding window, and Ministral 3
//! (`modeling_ministral3.py`), which also scales its queries.

use crate::error::Error;
use crate::model::blocks::Activation;
use crate::model::config::Config;
use crate::model::decoder::{Decoder, Defaults, GatedMlp, Layer, SelfAttention, Sizes};
use crate::model::description::Description;
use crate::nn::Span;

const LLAMA: Defaults = Defaults {
    vocab_size: 32_000,
    max_position_embeddings: 2048,
    num_attention_heads: 32,
    num_key_value_heads: None,
    head_dim: None,
    tie_word_embeddings: false,
};
const MISTRAL: Defaults =
    Defaults { max_position_embeddings: 131_072, num_key_value_heads: Some(8), ..LLAMA };
const MINISTRAL3: Defaults =
    Defaults { vocab_size: 131_072, max_position_embeddings: 262_144, head_dim: Some(128), ..MISTRAL };

pub(super) fn llama(config: &Config) -> Result<Description, Error> {
    let sizes = Sizes::read(config, &LLAMA)?;
    let attention = SelfAttention::read_with_bias(config, sizes)?;
    let mlp = GatedMlp {
        bias: config.flag("mlp_bias", false)?,
        ..GatedMlp::new(sizes, Activation::read(config, "hidden_act", "silu")?)
    };
    Ok(Decoder::new(sizes, |_| Layer::new(attention, mlp)).describe())
}

pub(super) fn ministral3(config: &Config) -> Result<Description, Error> {
    ministral3_decoder(config).map(Decoder::describe)
}

pub(super) fn ministral3_decoder(config: &Config) -> Result<Decoder, Error> {
    let sizes = Sizes::read(config, &MINISTRAL3)?;
    let span = Span::new(config.optional_size("sliding_window")?);
    let attention = SelfAttention { span, scales_queries: true, ..SelfAttention::read(config, sizes)? };
    let mlp = GatedMlp::new(sizes, Activation::read(config, "hidden_act", "silu")?);
    Ok(Decoder::new(sizes, |_| Layer::new(attention, mlp)))
}

pub(super) fn mistral(config: &Config) -> Result<Description, Error> {
    mistral_decoder(config).map(Decoder::describe)
}

pub(super) fn mistral_decoder(config: &Config) -> Result<Decoder, Error> {
    let sizes = Sizes::read(config, &MISTRAL)?;
    let attention = SelfAttention::read(config, sizes)?;
    let mlp = GatedMlp::new(sizes, Activation::read(config, "hidden_act", "silu")?);
    let window = config.nullable_size("sliding_window", 4096)?;
    // transformers loads a config with layer types as Ministral, in which only those layers slide.
    let is_ministral = config.get("layer_types").is_some();
    let spans = if is_ministral {
        config.spans(window, |_| true)?
    } else {
        vec![Span::new(window); sizes.num_hidden_layers]
    };
    let layer = |index: usize| Layer::new(SelfAttention { span: spans[index], ..attention }, mlp);
    Ok(Decoder { always_makes_full_mask: is_ministral, ..Decoder::new(sizes, layer) })
}
