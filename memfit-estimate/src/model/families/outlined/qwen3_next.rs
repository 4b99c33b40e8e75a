//! Qwen3-Next (`modeling_qwen3_next.py`): Qwen 3.5's layers, with the delta net's projections fused.

use super::common::start;
use crate::error::Error;
use crate::model::config::{Config, ends_period};
use crate::model::decoder::{Defaults, GatedDeltaNet};
use crate::model::description::Description;
use crate::model::outline::Parts;
use crate::nn::{ActiveExperts, Span};

const DEFAULTS: Defaults = Defaults {
    vocab_size: 151_936,
    max_position_embeddings: 32_768,
    num_attention_heads: 16,
    num_key_value_heads: Some(2),
    head_dim: Some(256),
    tie_word_embeddings: false,
};

pub(crate) fn qwen3_next(config: &Config) -> Result<Description, Error> {
    let hidden_size = config.size("hidden_size")?;
    let heads = DEFAULTS.read_heads(config, hidden_size)?;
    let bias = config.flag("attention_bias", false)?;
    // The queries' projection also makes a gate.
    let attention = Parts::default()
        .linear("self_attn.q_proj", hidden_size, 2 * heads.query_size(), bias)
        .linear("self_attn.k_proj", hidden_size, heads.kv_size(), bias)
        .linear("self_attn.v_proj", hidden_size, heads.kv_size(), bias)
        .linear("self_attn.o_proj", heads.query_size(), hidden_size, bias)
        .weight(&[2, heads.head_dim]);
    let net = GatedDeltaNet::read(config, hidden_size)?;
    let delta_net = Parts::default()
        .linear("linear_attn.in_proj_qkvz", hidden_size, net.conv_channels() + net.value_size(), false)
        .linear("linear_attn.out_proj", net.value_size(), hidden_size, false)
        // The two gates' projections, with `dt_bias` and `A_log`. Then the convolution and the norm.
        .weight(&[2 * net.value_heads, hidden_size + 1])
        .weight(&[net.conv_channels(), net.conv_kernel])
        .weight(&[net.value_head_dim]);

    let [num_experts, top_k, expert_size, shared_size] = config.sizes_or([
        ("num_experts", 512),
        ("num_experts_per_tok", 10),
        ("moe_intermediate_size", 512),
        ("shared_expert_intermediate_size", 512),
    ])?;
    let experts = Parts::routed_experts(num_experts, hidden_size, expert_size)
        .module("shared_expert", Parts::gated_mlp(hidden_size, shared_size, false))
        .weight(&[hidden_size]);
    let sparse_step = config.optional_size("decoder_sparse_step")?.unwrap_or(1);
    let mlp_only_layers = config.indices("mlp_only_layers")?;
    let period = config.optional_size("full_attention_interval")?.unwrap_or(4);

    let (mut outline, positions) = start(config, &DEFAULTS, top_k * expert_size)?;
    outline.experts = Some(ActiveExperts { top_k, intermediate_size: expert_size });
    let are_linear = config.layers_of_type("linear_attention", |layer| !ends_period(layer, period))?;
    for (index, is_linear) in are_linear.into_iter().enumerate() {
        let mlp = if mlp_only_layers.contains(&index) || !ends_period(index, sparse_step) {
            Parts::gated_mlp(hidden_size, config.size("intermediate_size")?, false)
        } else {
            experts.clone()
        };
        let (mixer, cache) = if is_linear {
            (&delta_net, net.cache_layer())
        } else {
            (&attention, heads.cache_layer(Span::Full))
        };
        let layer = Parts::default().module("mlp", mlp).and(1, mixer).weight(&[2, hidden_size]);
        outline.layers.push((layer, Some(cache)));
    }
    Ok(outline.decoder(positions))
}
