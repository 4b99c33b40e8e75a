//! Qwen3-Next (`modeling_qwen3_next.py`) and Qwen 3.5 (`modeling_qwen3_5.py`): three layers of gated delta net, with
//! a state of fixed size, to each that attends.

use super::common::start;
use crate::arithmetic::product;
use crate::error::Error;
use crate::model::config::{Config, ends_period};
use crate::model::decoder::Defaults;
use crate::model::description::Description;
use crate::model::outline::Parts;
use crate::nn::{CacheLayer, Span};

struct Family {
    defaults: Defaults,
    /// The default numbers of experts, and of those that a token visits.
    experts: Option<[u64; 2]>,
    /// Whether one layer makes the delta net's gate along with its queries, keys and values.
    fuses_gate: bool,
}

const NEXT: Defaults = Defaults {
    vocab_size: 151_936,
    max_position_embeddings: 32_768,
    num_attention_heads: 16,
    num_key_value_heads: Some(2),
    head_dim: Some(256),
    tie_word_embeddings: false,
};
const QWEN3_5_MOE: Defaults = Defaults { vocab_size: 248_320, ..NEXT };
const QWEN3_5: Defaults = Defaults { num_key_value_heads: Some(4), ..QWEN3_5_MOE };

pub(crate) fn qwen3_next(config: &Config) -> Result<Description, Error> {
    read(config, &Family { defaults: NEXT, experts: Some([512, 10]), fuses_gate: true })
}

pub(crate) fn qwen3_5(config: &Config) -> Result<Description, Error> {
    read(config, &Family { defaults: QWEN3_5, experts: None, fuses_gate: false })
}

pub(crate) fn qwen3_5_moe(config: &Config) -> Result<Description, Error> {
    read(config, &Family { defaults: QWEN3_5_MOE, experts: Some([256, 8]), fuses_gate: false })
}

fn read(config: &Config, family: &Family) -> Result<Description, Error> {
    let hidden_size = config.size("hidden_size")?;
    let heads = family.defaults.read_heads(config, hidden_size)?;
    let bias = config.flag("attention_bias", false)?;
    // The queries' projection also makes a gate.
    let attention = Parts::default()
        .linear("self_attn.q_proj", hidden_size, 2 * heads.query_size(), bias)
        .linear("self_attn.k_proj", hidden_size, heads.kv_size(), bias)
        .linear("self_attn.v_proj", hidden_size, heads.kv_size(), bias)
        .linear("self_attn.o_proj", heads.query_size(), hidden_size, bias)
        .weight(&[2, heads.head_dim]);
    let (delta_net, state) = gated_delta_net(config, hidden_size, family.fuses_gate)?;

    let dense = || Ok::<_, Error>(Parts::gated_mlp(hidden_size, config.size("intermediate_size")?, false));
    let (usual_mlp, intermediate_size) = match family.experts {
        None => (dense()?, config.size("intermediate_size")?),
        Some([num_experts, top_k]) => {
            let [num_experts, top_k, expert_size, shared_size] = config.sizes_or([
                ("num_experts", num_experts),
                ("num_experts_per_tok", top_k),
                ("moe_intermediate_size", 512),
                ("shared_expert_intermediate_size", 512),
            ])?;
            let experts = Parts::routed_experts(num_experts, hidden_size, expert_size)
                .module("shared_expert", Parts::gated_mlp(hidden_size, shared_size, false))
                .weight(&[hidden_size]);
            (experts, top_k * expert_size)
        }
    };
    let sparse_step = config.optional_size("decoder_sparse_step")?.unwrap_or(1);
    let mlp_only_layers = config.indices("mlp_only_layers")?;
    let period = config.optional_size("full_attention_interval")?.unwrap_or(4);
    let (mut outline, positions) = start(config, &family.defaults, intermediate_size)?;
    let are_linear = config.layers_of_type("linear_attention", |layer| !ends_period(layer, period))?;
    for (index, is_linear) in are_linear.into_iter().enumerate() {
        let is_dense = mlp_only_layers.contains(&index) || !ends_period(index, sparse_step);
        let mlp = if is_dense { dense()? } else { usual_mlp.clone() };
        let (mixer, cache) =
            if is_linear { (&delta_net, state) } else { (&attention, heads.cache_layer(Span::Full)) };
        let layer = Parts::default().module("mlp", mlp).and(1, mixer).weight(&[2, hidden_size]);
        outline.layers.push((layer, Some(cache)));
    }
    Ok(outline.decoder(positions))
}

fn gated_delta_net(
    config: &Config,
    hidden_size: u64,
    fuses_gate: bool,
) -> Result<(Parts, CacheLayer), Error> {
    let [key_heads, key_head_dim, value_heads, value_head_dim, conv_kernel] = config.sizes_or([
        ("linear_num_key_heads", 16),
        ("linear_key_head_dim", 128),
        ("linear_num_value_heads", 32),
        ("linear_value_head_dim", 128),
        ("linear_conv_kernel_dim", 4),
    ])?;
    let value_size = value_heads * value_head_dim;
    let conv_channels = 2 * key_heads * key_head_dim + value_size;
    let inputs = if fuses_gate {
        Parts::default().linear("in_proj_qkvz", hidden_size, conv_channels + value_size, false)
    } else {
        let qkv = Parts::default().linear("in_proj_qkv", hidden_size, conv_channels, false);
        qkv.linear("in_proj_z", hidden_size, value_size, false)
    };
    let parts = inputs
        .linear("out_proj", value_size, hidden_size, false)
        // The two gates' projections, with `dt_bias` and `A_log`. Then the convolution and the norm.
        .weight(&[2 * value_heads, hidden_size + 1])
        .weight(&[conv_channels, conv_kernel])
        .weight(&[value_head_dim]);
    let state = CacheLayer::State {
        conv_channels,
        conv_kernel,
        state_size: product(&[value_heads, key_head_dim, value_head_dim]),
        asks_for_fp32: config.text("mamba_ssm_dtype")? == Some("float32"),
    };
    Ok((Parts::default().module("linear_attn", parts), state))
}
