//! Mixtral and Qwen3-MoE: Mistral and Qwen 3 with experts in place of the MLP.

use crate::gap::config_field;
use crate::model::blocks::Routing;
use crate::model::llama_like::{Biases, Defaults, LlamaLike, Projections};
use crate::model::{Config, Description, When};
use crate::{Error, Gap};

const MIXTRAL: Defaults = Defaults {
    vocabulary: 32_000,
    positions: 131_072,
    heads: 32,
    kv_heads: Some(8),
    head_width: None,
    tied: false,
};
const QWEN3_MOE: Defaults = Defaults { vocabulary: 151_936, positions: 32_768, kv_heads: Some(4), ..MIXTRAL };

pub(super) fn mixtral(config: &Config) -> Result<Description, Error> {
    let model = LlamaLike::read(config, &MIXTRAL)?;
    if config.number("router_jitter_noise")? > Some(0.0) {
        config.not_modelled(Gap::more(config_field("router_jitter_noise")), When::Training);
    }
    let routing = Routing { is_mixtral: true, ..Routing::read(config, 8, 2, model.inner)? };
    let model = LlamaLike { routing: Some(routing), ..model };
    Ok(model.sliding_everywhere(config.optional_size("sliding_window")?).describe())
}

pub(super) fn qwen3_moe(config: &Config) -> Result<Description, Error> {
    let model = LlamaLike::read(config, &QWEN3_MOE)?;
    let (step, listed) =
        (config.optional_size("decoder_sparse_step")?.unwrap_or(1), config.indices("mlp_only_layers")?);
    let is_dense = |&layer: &usize| listed.contains(&layer) || !(layer as u64 + 1).is_multiple_of(step);
    let model = LlamaLike {
        biases: Biases::in_attention(config)?,
        projections: Projections::NormedHeads,
        routing: Some(Routing::read(config, 128, 8, config.size("moe_intermediate_size")?)?),
        dense_layers: (0..model.slides.len()).filter(is_dense).collect(),
        ..model
    };
    let window = if config.flag("use_sliding_window", false)? {
        config.nullable_size("sliding_window", 4096)?
    } else {
        None
    };
    Ok(model.sliding_everywhere(window).describe())
}
