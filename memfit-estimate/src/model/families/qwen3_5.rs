//! Qwen 3.5's text model (`modeling_qwen3_5.py`, `modeling_qwen3_5_moe.py`): three layers of gated delta net to each
//! that attends.

use crate::error::Error;
use crate::model::blocks::{Activation, RmsNormKind, Rope, RopeKind};
use crate::model::config::{Config, ends_period};
use crate::model::decoder::{
    Decoder, Defaults, Experts, FeedForward, GatedDeltaNet, GatedMlp, Layer, QkNorm, SelfAttention,
    SharedExpert, Sizes,
};
use crate::model::description::Description;

const DENSE: Defaults = Defaults {
    vocab_size: 248_320,
    max_position_embeddings: 32_768,
    num_attention_heads: 16,
    num_key_value_heads: Some(4),
    head_dim: Some(256),
    tie_word_embeddings: false,
};
const MOE: Defaults = Defaults { num_key_value_heads: Some(2), ..DENSE };
const NORM: RmsNormKind = RmsNormKind::ScaleByOnePlusWeight;

pub(super) fn text(config: &Config) -> Result<Description, Error> {
    dense_decoder(config).map(Decoder::describe)
}

pub(super) fn moe_text(config: &Config) -> Result<Description, Error> {
    moe_decoder(config).map(Decoder::describe)
}

pub(super) fn dense_decoder(config: &Config) -> Result<Decoder, Error> {
    let sizes = Sizes::read(config, &DENSE)?;
    decoder(config, sizes, GatedMlp::new(sizes, Activation::read(config, "hidden_act", "silu")?))
}

pub(super) fn moe_decoder(config: &Config) -> Result<Decoder, Error> {
    let sizes = Sizes::read_with(config, &MOE, "moe_intermediate_size")?;
    let activation = Activation::read(config, "hidden_act", "silu")?;
    let shared_size = config.size_or("shared_expert_intermediate_size", 512)?;
    let counts = Experts::read_counts(config, 256, 8)?;
    let experts = Experts {
        router_first: true,
        are_adaptable: false,
        shared: Some(SharedExpert::Gated(GatedMlp::of(sizes.hidden_size, shared_size, activation))),
        ..Experts::new(sizes.hidden_size, sizes.intermediate_size, counts, activation)
    };
    decoder(config, sizes, experts)
}

fn decoder(config: &Config, sizes: Sizes, mlp: impl FeedForward + Copy + 'static) -> Result<Decoder, Error> {
    let attention = SelfAttention {
        qk_norm: Some((QkNorm::PerHead, NORM)),
        output_gate: true,
        rope: Rope {
            partial_rotary_factor: config.partial_rotary_factor("partial_rotary_factor", 0.25)?,
            ..Rope::new(RopeKind::PartialJoinedLast, sizes.heads.head_dim)
        },
        ..SelfAttention::read_with_bias(config, sizes)?
    };
    let delta_net = GatedDeltaNet::read(config, sizes.hidden_size)?;
    let period = config.optional_size("full_attention_interval")?.unwrap_or(4);
    let are_linear = config.layers_of_type("linear_attention", |layer| !ends_period(layer, period))?;
    let layer = |index: usize| {
        if are_linear[index] { Layer::new(delta_net, mlp) } else { Layer::new(attention, mlp) }
    };
    Ok(Decoder {
        norm: NORM,
        always_makes_full_mask: true,
        has_multimodal_rope: true,
        ..Decoder::new(sizes, layer)
    })
}
