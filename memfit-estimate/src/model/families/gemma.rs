//! Gemma (`modeling_gemma.py`): a Llama with other norms and scaled embeddings.

use crate::error::Error;
use crate::model::blocks::{Activation, RmsNormKind};
use crate::model::config::Config;
use crate::model::decoder::{Decoder, Defaults, GatedMlp, Layer, SelfAttention, Sizes};
use crate::model::description::Description;

const DEFAULTS: Defaults = Defaults {
    vocab_size: 256_000,
    max_position_embeddings: 8192,
    num_attention_heads: 16,
    num_key_value_heads: Some(16),
    head_dim: Some(256),
    tie_word_embeddings: true,
};

pub(super) fn gemma(config: &Config) -> Result<Description, Error> {
    let sizes = Sizes::read(config, &DEFAULTS)?;
    let attention = SelfAttention::read_with_bias(config, sizes)?;
    let mlp = GatedMlp::new(sizes, Activation::read(config, "hidden_act", "gelu_pytorch_tanh")?);
    let decoder = Decoder {
        norm: RmsNormKind::ScaleByOnePlusWeight,
        scale_embeddings: true,
        ..Decoder::new(sizes, |_| Layer::new(attention, mlp))
    };
    Ok(decoder.describe())
}
