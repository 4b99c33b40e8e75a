//! Qwen 2 and 2.5 (`modeling_qwen2.py`), with biases on queries, keys and values, and Qwen 3 (`modeling_qwen3.py`),
//! with norms on queries and keys instead.

use crate::error::Error;
use crate::model::blocks::{Activation, RmsNormKind};
use crate::model::config::Config;
use crate::model::decoder::{Decoder, Defaults, GatedMlp, Layer, QkNorm, SelfAttention, Sizes};
use crate::model::description::Description;

const QWEN2: Defaults = Defaults {
    vocab_size: 151_936,
    max_position_embeddings: 32_768,
    num_attention_heads: 32,
    num_key_value_heads: Some(32),
    head_dim: None,
    tie_word_embeddings: false,
};
const QWEN3: Defaults = Defaults { head_dim: Some(128), ..QWEN2 };

pub(super) fn qwen2(config: &Config) -> Result<Description, Error> {
    qwen2_decoder(config).map(Decoder::describe)
}

pub(super) fn qwen2_decoder(config: &Config) -> Result<Decoder, Error> {
    let sizes = Sizes::read(config, &QWEN2)?;
    decoder(config, sizes, SelfAttention { qkv_bias: true, ..SelfAttention::read(config, sizes)? })
}

pub(super) fn qwen3(config: &Config) -> Result<Description, Error> {
    qwen3_decoder(config).map(Decoder::describe)
}

pub(super) fn qwen3_decoder(config: &Config) -> Result<Decoder, Error> {
    let sizes = Sizes::read(config, &QWEN3)?;
    decoder(config, sizes, qwen3_attention(config, sizes)?)
}

pub(super) fn qwen3_attention(config: &Config, sizes: Sizes) -> Result<SelfAttention, Error> {
    let qk_norm = Some((QkNorm::PerHead, RmsNormKind::CastThenScale));
    Ok(SelfAttention { qk_norm, ..SelfAttention::read_with_bias(config, sizes)? })
}

pub(super) fn sliding_window(config: &Config) -> Result<Option<u64>, Error> {
    if config.flag("use_sliding_window", false)? {
        config.nullable_size("sliding_window", 4096)
    } else {
        Ok(None)
    }
}

/// The window, if it is switched on, is for the later layers.
fn decoder(config: &Config, sizes: Sizes, attention: SelfAttention) -> Result<Decoder, Error> {
    let mlp = GatedMlp::new(sizes, Activation::read(config, "hidden_act", "silu")?);
    let window = sliding_window(config)?;
    let first_sliding = config.layer_or("max_window_layers", 28)?;
    let spans = config.spans(window, |layer| window.is_some() && layer >= first_sliding)?;
    let layer = |index: usize| Layer::new(SelfAttention { span: spans[index], ..attention }, mlp);
    Ok(Decoder { always_makes_full_mask: true, ..Decoder::new(sizes, layer) })
}
