//! Mamba (`modeling_mamba.py`), and Nemotron-H (`modeling_nemotron_h.py`), each of whose layers is one of Mamba 2,
//! attention, an MLP or experts.

use super::common::start;
use crate::arithmetic::product;
use crate::error::Error;
use crate::model::config::Config;
use crate::model::decoder::Defaults;
use crate::model::description::Description;
use crate::model::outline::{Outline, Parts};
use crate::model::positions::Positions;
use crate::nn::{CacheLayer, Span};

const NEMOTRON: Defaults = Defaults {
    vocab_size: 131_072,
    max_position_embeddings: 4096,
    num_attention_heads: 32,
    num_key_value_heads: Some(8),
    head_dim: Some(128),
    tie_word_embeddings: false,
};
const UNGATED: [&str; 2] = ["up_proj", "down_proj"];

pub(crate) fn mamba(config: &Config) -> Result<Description, Error> {
    let hidden_size = config.size("hidden_size")?;
    let [vocab_size, expand, state_size, conv_kernel] =
        config.sizes_or([("vocab_size", 50_280), ("expand", 2), ("state_size", 16), ("conv_kernel", 4)])?;
    let is_automatic = config.get("time_step_rank").is_none_or(|rank| rank == "auto");
    let time_step_rank =
        if is_automatic { hidden_size.div_ceil(16) } else { config.size("time_step_rank")? };
    let intermediate_size = config.optional_size("intermediate_size")?.unwrap_or(expand * hidden_size);
    let bias = config.flag("use_bias", false)?;
    let conv_bias = u64::from(config.flag("use_conv_bias", true)?);
    let layer = Parts::default()
        .linear("mixer.in_proj", hidden_size, 2 * intermediate_size, bias)
        .linear("mixer.x_proj", intermediate_size, time_step_rank + 2 * state_size, false)
        .linear("mixer.dt_proj", time_step_rank, intermediate_size, true)
        .linear("mixer.out_proj", intermediate_size, hidden_size, bias)
        // `A_log`, `D` and the convolution, and then the norm.
        .weight(&[intermediate_size, state_size + 1 + conv_kernel + conv_bias])
        .weight(&[hidden_size]);
    let cache = CacheLayer::State {
        conv_channels: intermediate_size,
        conv_kernel,
        state_size: product(&[intermediate_size, state_size]),
        asks_for_fp32: false,
    };
    let outline = Outline {
        vocab_size,
        hidden_size,
        intermediate_size,
        tie_word_embeddings: config.flag("tie_word_embeddings", true)?,
        rest: Parts::default().weight(&[hidden_size]),
        layers: vec![(layer, Some(cache)); config.layers("num_hidden_layers")?],
        ..Outline::default()
    };
    Ok(Description { base_model_prefix: "backbone", ..outline.decoder(Positions::Relative) })
}

pub(crate) fn nemotron_h(config: &Config) -> Result<Description, Error> {
    let config = &config.with_aliases(&[
        ("mamba_n_groups", "n_groups"),
        ("mamba_d_conv", "conv_kernel"),
        ("mamba_conv_bias", "use_conv_bias"),
        ("layer_types", "layers_block_type"),
        ("num_local_experts", "n_routed_experts"),
    ]);
    let hidden_size = config.size("hidden_size")?;
    let intermediate_size = config.size("intermediate_size")?;
    let mlp_bias = config.flag("mlp_bias", false)?;
    let heads = NEMOTRON.read_heads(config, hidden_size)?;
    let kinds: Vec<&str> = match (config.text("hybrid_override_pattern")?, config.texts("layers_block_type")?)
    {
        (Some(pattern), None) => pattern.split_inclusive(|_| true).collect(),
        (_, kinds) => kinds.ok_or_else(|| config.missing("hybrid_override_pattern"))?,
    };
    Config::check_depth("hybrid_override_pattern", kinds.len())?;
    let (mut outline, positions) = start(config, &NEMOTRON, intermediate_size)?;
    for kind in kinds {
        let (mixer, cache) = match kind {
            "M" | "mamba" | "linear_attention" => mamba2(config, hidden_size)?,
            "*" | "attention" | "full_attention" => {
                (Parts::attention(hidden_size, heads, false), Some(heads.cache_layer(Span::Full)))
            }
            "-" | "mlp" => (Parts::mlp(UNGATED, hidden_size, intermediate_size, mlp_bias), None),
            "E" | "moe" => (experts(config, hidden_size, mlp_bias)?, None),
            _ => return Err(Error::unknown("kind of layer", kind, ["M", "*", "-", "E"])),
        };
        outline.layers.push((Parts::default().module("mixer", mixer).weight(&[hidden_size]), cache));
    }
    Ok(Description { checkpoint_names: &[("model", &["model", "backbone"])], ..outline.decoder(positions) })
}

fn mamba2(config: &Config, hidden_size: u64) -> Result<(Parts, Option<CacheLayer>), Error> {
    let [num_heads, head_dim, n_groups, state_size, conv_kernel] = config.sizes_or([
        ("mamba_num_heads", 128),
        ("mamba_head_dim", 64),
        ("n_groups", 8),
        ("ssm_state_size", 128),
        ("conv_kernel", 4),
    ])?;
    let intermediate_size = num_heads * head_dim;
    let conv_channels = intermediate_size + 2 * n_groups * state_size;
    let bias = config.flag("use_bias", false)?;
    let parts = Parts::default()
        .linear("in_proj", hidden_size, intermediate_size + conv_channels + num_heads, bias)
        .linear("out_proj", intermediate_size, hidden_size, bias)
        .weight(&[conv_channels, conv_kernel + u64::from(config.flag("use_conv_bias", true)?)])
        // `dt_bias`, `A_log`, `D` and the gated norm.
        .weight(&[3 * num_heads + intermediate_size]);
    let state_size = product(&[intermediate_size, state_size]);
    Ok((parts, Some(CacheLayer::State { conv_channels, conv_kernel, state_size, asks_for_fp32: true })))
}

/// They have no gate, and may work on a narrower copy of their input.
fn experts(config: &Config, hidden_size: u64, bias: bool) -> Result<Parts, Error> {
    let [num_experts, expert_size, shared_size] = config.sizes_or([
        ("n_routed_experts", 8),
        ("moe_intermediate_size", 7688),
        ("moe_shared_expert_intermediate_size", 7688),
    ])?;
    let latent_size = config.optional_size("moe_latent_size")?;
    let input_size = latent_size.unwrap_or(hidden_size);
    let latent = Parts::mlp(["fc1_latent_proj", "fc2_latent_proj"], hidden_size, input_size, bias);
    Ok(Parts::default()
        .weight(&[num_experts, hidden_size])
        .experts("experts.up_proj", [num_experts, expert_size, input_size])
        .experts("experts.down_proj", [num_experts, input_size, expert_size])
        .module("shared_experts", Parts::mlp(UNGATED, hidden_size, shared_size, bias))
        .when(latent_size.is_some(), |parts| parts.and(1, &latent)))
}
