//! Qwen3-Next and Qwen 3.5: three layers of gated delta net, with a state of fixed size, to each that attends.

use super::{ends_period, start};
use crate::Error;
use crate::model::llama_like::Defaults;
use crate::model::outline::Parts;
use crate::model::{Config, Description, Memory, Span};
use crate::tensor::product;

const NEXT: Defaults = Defaults {
    vocabulary: 151_936,
    positions: 32_768,
    heads: 16,
    kv_heads: Some(2),
    head_width: Some(256),
    tied: false,
};
const SPARSE: Defaults = Defaults { vocabulary: 248_320, ..NEXT };
const DENSE: Defaults = Defaults { kv_heads: Some(4), ..SPARSE };

pub(crate) fn next(config: &Config) -> Result<Description, Error> {
    read(config, &NEXT, Some([512, 10]))
}

pub(crate) fn dense(config: &Config) -> Result<Description, Error> {
    read(config, &DENSE, None)
}

pub(crate) fn sparse(config: &Config) -> Result<Description, Error> {
    read(config, &SPARSE, Some([256, 8]))
}

/// `routing` has the default numbers of experts, and of active ones.
fn read(config: &Config, defaults: &Defaults, routing: Option<[u64; 2]>) -> Result<Description, Error> {
    let hidden = config.size("hidden_size")?;
    let (heads, bias) = (defaults.read_heads(config, hidden)?, config.flag("attention_bias", false)?);
    // The queries' projection also makes a gate.
    let attention = Parts::default()
        .attention(hidden, heads, bias)
        .linear("self_attn.q_proj", hidden, heads.count * heads.width, bias)
        .weight(&[2, heads.width]);
    let (delta_net, state) = delta_net(config, hidden)?;

    let dense = || {
        config
            .size("intermediate_size")
            .map(|inner| (Parts::default().gated_mlp(hidden, inner, false), inner))
    };
    let (usual, inner) = match routing {
        None => dense()?,
        Some([experts, active]) => {
            let [experts, active, narrow, shared] = config.sizes_or([
                ("num_experts", experts),
                ("num_experts_per_tok", active),
                ("moe_intermediate_size", 512),
                ("shared_expert_intermediate_size", 512),
            ])?;
            (
                Parts::default()
                    .experts(experts, hidden, narrow)
                    .shared_expert(hidden, shared, false)
                    .weight(&[hidden]),
                active * narrow,
            )
        }
    };
    let (step, listed) =
        (config.optional_size("decoder_sparse_step")?.unwrap_or(1), config.indices("mlp_only_layers")?);
    let period = config.optional_size("full_attention_interval")?.unwrap_or(4);
    let (mut outline, positions) = start(config, defaults, inner)?;
    for (layer, is_linear) in config
        .layers_of_type("linear_attention", |layer| !ends_period(layer, period))?
        .into_iter()
        .enumerate()
    {
        let mlp =
            if listed.contains(&layer) || !ends_period(layer, step) { dense()?.0 } else { usual.clone() };
        let (mixer, memory) =
            if is_linear { (&delta_net, state) } else { (&attention, Memory::keys(heads, Span::Whole)) };
        outline.push(mlp.and(1, mixer).weight(&[2, hidden]), Some(memory));
    }
    Ok(outline.decoder(positions))
}

fn delta_net(config: &Config, hidden: u64) -> Result<(Parts, Memory), Error> {
    let [key_heads, key_width, heads, width, kernel] = config.sizes_or([
        ("linear_num_key_heads", 16),
        ("linear_key_head_dim", 128),
        ("linear_num_value_heads", 32),
        ("linear_value_head_dim", 128),
        ("linear_conv_kernel_dim", 4),
    ])?;
    let channels = 2 * key_heads * key_width + heads * width;
    let parts = Parts::default()
        .linear("linear_attn.in_proj_qkv", hidden, channels, false)
        .linear("linear_attn.in_proj_z", hidden, heads * width, false)
        .linear("linear_attn.out_proj", heads * width, hidden, false)
        .weight(&[2 * heads, hidden + 1])
        .weight(&[channels, kernel])
        .weight(&[width]);
    let is_wide = config.text("mamba_ssm_dtype")? == Some("float32");
    Ok((parts, Memory::State { channels, kernel, values: product(&[heads, key_width, width]), is_wide }))
}
