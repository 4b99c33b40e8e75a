//! Phi-3 and Phi-4 (`modeling_phi3.py`): fused projections, and RoPE on part of each head.

use crate::error::Error;
use crate::model::blocks::{Activation, Rope, RopeKind};
use crate::model::config::Config;
use crate::model::decoder::{Decoder, Defaults, GatedMlp, Layer, SelfAttention, Sizes};
use crate::model::description::{Caching, Description};
use crate::nn::Span;

const DEFAULTS: Defaults = Defaults {
    vocab_size: 32_064,
    max_position_embeddings: 4096,
    num_attention_heads: 32,
    num_key_value_heads: None,
    head_dim: None,
    tie_word_embeddings: false,
};

pub(super) fn phi3(config: &Config) -> Result<Description, Error> {
    let sizes = Sizes::read(config, &DEFAULTS)?;
    let rope = Rope {
        partial_rotary_factor: config.partial_rotary_factor("partial_rotary_factor", 1.0)?,
        ..Rope::new(RopeKind::Partial, sizes.heads.head_dim)
    };
    let span = Span::new(config.optional_size("sliding_window")?);
    let attention = SelfAttention { fused: true, rope, span, ..SelfAttention::read(config, sizes)? };
    let mlp =
        GatedMlp { fused: true, ..GatedMlp::new(sizes, Activation::read(config, "hidden_act", "silu")?) };
    let dropout = config.share("resid_pdrop", 0.0)?;
    let decoder = Decoder::new(sizes, |_| Layer { dropout, ..Layer::new(attention, mlp) });
    let caching = Caching::RestartsAfter(config.size_or("original_max_position_embeddings", 4096)?);
    Ok(Description { caching, ..decoder.describe() })
}
