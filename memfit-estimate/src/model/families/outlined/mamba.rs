//! Mamba, and Nemotron-H, each of whose layers is one of Mamba 2, attention, an MLP or experts.

use super::start;
use crate::Error;
use crate::model::llama_like::Defaults;
use crate::model::outline::{Outline, Parts};
use crate::model::{Config, Description, Memory, Positions, Span};
use crate::step::{EXPERTS_DOWN, EXPERTS_UP};
use crate::tensor::product;

const NEMOTRON: Defaults = Defaults {
    vocabulary: 131_072,
    positions: 4096,
    heads: 32,
    kv_heads: Some(8),
    head_width: Some(128),
    tied: false,
};

pub(crate) fn mamba(config: &Config) -> Result<Description, Error> {
    let hidden = config.size("hidden_size")?;
    let [vocabulary, expand, state, kernel] =
        config.sizes_or([("vocab_size", 50_280), ("expand", 2), ("state_size", 16), ("conv_kernel", 4)])?;
    let is_automatic = config.get("time_step_rank").is_none_or(|rank| rank == "auto");
    let rank = if is_automatic { hidden.div_ceil(16) } else { config.size("time_step_rank")? };
    let (inner, bias) = (
        config.optional_size("intermediate_size")?.unwrap_or(expand * hidden),
        config.flag("use_bias", false)?,
    );
    let layer = Parts::default()
        .linear("mixer.in_proj", hidden, 2 * inner, bias)
        .linear("mixer.x_proj", inner, rank + 2 * state, false)
        .linear("mixer.dt_proj", rank, inner, true)
        .linear("mixer.out_proj", inner, hidden, bias)
        .weight(&[inner, state + 1 + kernel + u64::from(config.flag("use_conv_bias", true)?)])
        .weight(&[hidden]);
    let memory = Memory::State { channels: inner, kernel, values: product(&[inner, state]), is_wide: false };
    let mut outline = Outline::new(
        [vocabulary, hidden, inner],
        config.flag("tie_word_embeddings", true)?,
        Parts::default().weight(&[hidden]),
    );
    (0..config.layers("num_hidden_layers")?).for_each(|_| outline.push(layer.clone(), Some(memory)));
    Ok(outline.decoder(Positions::Relative))
}

pub(crate) fn nemotron_h(config: &Config) -> Result<Description, Error> {
    let config = &config.with_aliases(&[
        ("mamba_n_groups", "n_groups"),
        ("mamba_d_conv", "conv_kernel"),
        ("mamba_conv_bias", "use_conv_bias"),
        ("layer_types", "layers_block_type"),
        ("num_local_experts", "n_routed_experts"),
    ]);
    let (hidden, inner, bias) =
        (config.size("hidden_size")?, config.size("intermediate_size")?, config.flag("mlp_bias", false)?);
    let heads = NEMOTRON.read_heads(config, hidden)?;
    let kinds: Vec<&str> = match (config.text("hybrid_override_pattern")?, config.texts("layers_block_type")?)
    {
        (Some(pattern), None) => pattern.split_inclusive(|_| true).collect(),
        (_, kinds) => kinds.ok_or_else(|| config.missing("hybrid_override_pattern"))?,
    };
    Config::check_depth("hybrid_override_pattern", kinds.len())?;
    let (mut outline, positions) = start(config, &NEMOTRON, inner)?;
    for kind in kinds {
        let (parts, memory) = match kind {
            "M" | "mamba" | "linear_attention" => mamba2(config, hidden)?,
            "*" | "attention" | "full_attention" => {
                (Parts::default().attention(hidden, heads, false), Some(Memory::keys(heads, Span::Whole)))
            }
            "-" | "mlp" => (Parts::default().mlp(hidden, inner, bias), None),
            "E" | "moe" => (experts(config, hidden, bias)?, None),
            _ => return Err(Error::unknown("kind of layer", kind, ["M", "*", "-", "E"])),
        };
        outline.push(parts.weight(&[hidden]), memory);
    }
    Ok(outline.decoder(positions))
}

fn mamba2(config: &Config, hidden: u64) -> Result<(Parts, Option<Memory>), Error> {
    let [heads, width, groups, state, kernel] = config.sizes_or([
        ("mamba_num_heads", 128),
        ("mamba_head_dim", 64),
        ("n_groups", 8),
        ("ssm_state_size", 128),
        ("conv_kernel", 4),
    ])?;
    let (inner, bias) = (heads * width, config.flag("use_bias", false)?);
    let channels = inner + 2 * groups * state;
    let parts = Parts::default()
        .linear("mixer.in_proj", hidden, inner + channels + heads, bias)
        .linear("mixer.out_proj", inner, hidden, bias)
        .weight(&[channels, kernel + u64::from(config.flag("use_conv_bias", true)?)])
        .weight(&[3 * heads + inner]);
    Ok((parts, Some(Memory::State { channels, kernel, values: product(&[inner, state]), is_wide: true })))
}

/// They have no gate, and may work on a narrower copy of their input.
fn experts(config: &Config, hidden: u64, bias: bool) -> Result<Parts, Error> {
    let [count, narrow, shared] = config.sizes_or([
        ("n_routed_experts", 8),
        ("moe_intermediate_size", 7688),
        ("moe_shared_expert_intermediate_size", 7688),
    ])?;
    let latent = config.optional_size("moe_latent_size")?;
    let width = latent.unwrap_or(hidden);
    let parts = Parts::default().weight(&[count, hidden]).stack(EXPERTS_UP, count, width, narrow).stack(
        EXPERTS_DOWN,
        count,
        narrow,
        width,
    );
    Ok(parts.mlp(hidden, shared, bias).when(latent.is_some(), |parts| parts.mlp(hidden, width, bias)))
}
