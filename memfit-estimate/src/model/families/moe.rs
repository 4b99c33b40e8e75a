//! Mixtral (`modeling_mixtral.py`) and Qwen3-MoE (`modeling_qwen3_moe.py`): Mistral and Qwen 3 with experts in place
//! of the MLP.

use super::qwen;
use crate::error::Error;
use crate::gap::{Gap, config_field};
use crate::model::blocks::Activation;
use crate::model::caveat::When;
use crate::model::config::{Config, ends_period};
use crate::model::decoder::{Decoder, Defaults, Experts, GatedMlp, Layer, Router, SelfAttention, Sizes};
use crate::model::description::{Description, Renaming};
use crate::nn::Span;

const MIXTRAL: Defaults = Defaults {
    vocab_size: 32_000,
    max_position_embeddings: 131_072,
    num_attention_heads: 32,
    num_key_value_heads: Some(8),
    head_dim: None,
    tie_word_embeddings: false,
};
const QWEN3_MOE: Defaults = Defaults {
    vocab_size: 151_936,
    max_position_embeddings: 32_768,
    num_key_value_heads: Some(4),
    ..MIXTRAL
};

const MIXTRAL_CHECKPOINT: &[Renaming] = &[
    ("mlp.experts.gate_up_proj", &["block_sparse_moe.experts.0.w1", "block_sparse_moe.experts.0.w3"]),
    ("mlp.experts.down_proj", &["block_sparse_moe.experts.0.w2"]),
];

pub(super) fn mixtral(config: &Config) -> Result<Description, Error> {
    let sizes = Sizes::read(config, &MIXTRAL)?;
    if config.number("router_jitter_noise")? > Some(0.0) {
        config.not_modelled(Gap::more(config_field("router_jitter_noise")), When::Training);
    }
    let span = Span::new(config.optional_size("sliding_window")?);
    let attention = SelfAttention { span, ..SelfAttention::read(config, sizes)? };
    let counts = Experts::read_counts(config, 8, 2)?;
    let activation = Activation::read(config, "hidden_act", "silu")?;
    let experts = Experts {
        router: Router::Fp32Softmax,
        router_first: true,
        ..Experts::new(sizes.hidden_size, sizes.intermediate_size, counts, activation)
    };
    let decoder = Decoder::new(sizes, |_| Layer::new(attention, experts));
    Ok(Description { checkpoint_names: MIXTRAL_CHECKPOINT, ..decoder.describe() })
}

pub(super) fn qwen3_moe(config: &Config) -> Result<Description, Error> {
    qwen3_moe_decoder(config, true).map(Decoder::describe)
}

/// peft knows how to adapt the experts only where they have no tower in front.
pub(super) fn qwen3_moe_decoder(config: &Config, are_adaptable: bool) -> Result<Decoder, Error> {
    let sizes = Sizes::read(config, &QWEN3_MOE)?;
    let span = Span::new(qwen::sliding_window(config)?);
    let attention = SelfAttention { span, ..qwen::qwen3_attention(config, sizes)? };
    let activation = Activation::read(config, "hidden_act", "silu")?;
    let intermediate_size = config.size("moe_intermediate_size")?;
    let counts = Experts::read_counts(config, 128, 8)?;
    let experts =
        Experts { are_adaptable, ..Experts::new(sizes.hidden_size, intermediate_size, counts, activation) };
    let sparse_step = config.optional_size("decoder_sparse_step")?.unwrap_or(1);
    let mlp_only_layers = config.indices("mlp_only_layers")?;
    let layer = |index: usize| {
        if ends_period(index, sparse_step) && !mlp_only_layers.contains(&index) {
            Layer::new(attention, experts)
        } else {
            Layer::new(attention, GatedMlp::new(sizes, activation))
        }
    };
    Ok(Decoder::new(sizes, layer))
}
