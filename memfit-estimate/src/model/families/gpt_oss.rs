//! gpt-oss (`modeling_gpt_oss.py`): experts with biases, attention with sinks, and a short window in every other layer.

use crate::error::Error;
use crate::model::blocks::{Activation, RmsNormKind, Rope, RopeKind};
use crate::model::config::{Config, ends_period};
use crate::model::decoder::{Decoder, Defaults, Experts, Layer, Router, SelfAttention, Sizes};
use crate::model::description::Description;

const DEFAULTS: Defaults = Defaults {
    vocab_size: 201_088,
    max_position_embeddings: 131_072,
    num_attention_heads: 64,
    num_key_value_heads: Some(8),
    head_dim: Some(64),
    tie_word_embeddings: false,
};

pub(super) fn gpt_oss(config: &Config) -> Result<Description, Error> {
    let sizes = Sizes::read(config, &DEFAULTS)?;
    let bias = config.flag("attention_bias", true)?;
    let attention = SelfAttention {
        qkv_bias: bias,
        o_bias: bias,
        sinks: true,
        rope: Rope::new(RopeKind::Halves, sizes.heads.head_dim),
        ..SelfAttention::read(config, sizes)?
    };
    let counts = Experts::read_counts(config, 128, 4)?;
    let experts = Experts {
        router: Router::TopKFirst,
        router_first: true,
        are_clamped: true,
        are_adaptable: false,
        ..Experts::new(sizes.hidden_size, sizes.intermediate_size, counts, Activation::SavingInput)
    };
    let spans = config.spans(Some(config.size_or("sliding_window", 128)?), |layer| !ends_period(layer, 2))?;
    let layer = |index: usize| Layer::new(SelfAttention { span: spans[index], ..attention }, experts);
    let decoder = Decoder {
        norm: RmsNormKind::ScaleThenCast,
        always_makes_full_mask: true,
        ..Decoder::new(sizes, layer)
    };
    // sdpa has no sinks.
    Ok(Description { has_sdpa: false, ..decoder.describe() })
}
