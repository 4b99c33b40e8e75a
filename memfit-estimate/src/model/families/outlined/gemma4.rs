//! Gemma 4's text model (`modeling_gemma4.py`): wider heads in its global layers, and late layers that read earlier
//! ones' cache.

use super::common::start;
use crate::error::Error;
use crate::gap::{Gap, Part, config_field};
use crate::model::blocks::Heads;
use crate::model::caveat::When;
use crate::model::config::{Config, ends_period};
use crate::model::decoder::Defaults;
use crate::model::description::Description;
use crate::model::outline::Parts;
use crate::nn::Span;

const DEFAULTS: Defaults = Defaults {
    vocab_size: 262_144,
    max_position_embeddings: 131_072,
    num_attention_heads: 8,
    num_key_value_heads: Some(4),
    head_dim: Some(256),
    tie_word_embeddings: true,
};

pub(crate) fn text(config: &Config) -> Result<Description, Error> {
    let hidden_size = config.size("hidden_size")?;
    let intermediate_size = config.size("intermediate_size")?;
    let sliding_heads = DEFAULTS.read_heads(config, hidden_size)?;
    let window = config.size_or("sliding_window", 512)?;
    let is_bidirectional = config.get("use_bidirectional_attention").is_some_and(|tokens| tokens == "all");
    let sliding = Span::Sliding(if is_bidirectional { window / 2 + 1 } else { window });
    let keys_are_values = config.flag("attention_k_eq_v", false)?;
    let bias = config.flag("attention_bias", false)?;
    let global_heads = global_heads(config, sliding_heads, keys_are_values)?;
    let mut slides = config.layers_of_type("sliding_attention", |layer| !ends_period(layer, 6))?;
    let num_layers = slides.len() as u64;
    slides[num_layers as usize - 1] = false;

    // Each layer may get a small embedding of its own.
    let per_layer_size = config.count_or("hidden_size_per_layer_input", 256)?;
    let mut common = Parts::default().weight(&[4, hidden_size]).when(per_layer_size > 0, |parts| {
        parts
            .linear("per_layer_input_gate", hidden_size, per_layer_size, false)
            .linear("per_layer_projection", per_layer_size, hidden_size, false)
            .weight(&[hidden_size])
    });
    if config.flag("enable_moe_block", false)? {
        let num_experts = config.size("num_experts")?;
        let experts = Parts::routed_experts(num_experts, hidden_size, config.size("moe_intermediate_size")?);
        common = common.and(1, &experts).weight(&[4 * hidden_size + num_experts]);
    }
    let (mut outline, positions) = start(config, &DEFAULTS, intermediate_size)?;
    if per_layer_size > 0 {
        let rows = config.size_or("vocab_size_per_layer_input", DEFAULTS.vocab_size)? + hidden_size;
        outline.rest = outline.rest.weight(&[rows, num_layers, per_layer_size]).weight(&[per_layer_size]);
    }

    let first_shared = num_layers.saturating_sub(config.count_or("num_kv_shared_layers", 0)?);
    let is_double_wide = config.flag("use_double_wide_mlp", false)?;
    for (index, slides) in (0..).zip(slides) {
        let heads = if slides { sliding_heads } else { global_heads };
        let span = if slides { sliding } else { Span::Full };
        let has_keys = index < first_shared;
        let has_values = has_keys && (slides || !keys_are_values);
        let attention = Parts::default()
            .linear("q_proj", hidden_size, heads.query_size(), bias)
            .linear("o_proj", heads.query_size(), hidden_size, bias)
            .weight(&[heads.head_dim])
            .when(has_keys, |parts| {
                parts.linear("k_proj", hidden_size, heads.kv_size(), bias).weight(&[heads.head_dim])
            })
            .when(has_values, |parts| parts.linear("v_proj", hidden_size, heads.kv_size(), bias));
        let mlp_size = if !has_keys && is_double_wide { 2 * intermediate_size } else { intermediate_size };
        let mlp = Parts::gated_mlp(hidden_size, mlp_size, false);
        let layer = common.clone().module("self_attn", attention).module("mlp", mlp);
        outline.layers.push((layer, has_keys.then_some(heads.cache_layer(span))));
    }
    Ok(outline.decoder(positions))
}

/// Newer configs give the same sizes once for each global layer.
fn global_heads(config: &Config, sliding: Heads, keys_are_values: bool) -> Result<Heads, Error> {
    let mut first = None;
    for layer in config.part("per_layer_config")?.parts().filter_map(|(_, layer)| layer) {
        let heads = Heads {
            num_kv_heads: layer.optional_size("num_key_value_heads")?.unwrap_or(sliding.num_kv_heads),
            head_dim: layer.optional_size("head_dim")?.unwrap_or(sliding.head_dim),
            ..sliding
        };
        if *first.get_or_insert(heads) != heads || layer.unread().next().is_some() {
            config
                .not_modelled(Gap::either(config_field("per_layer_config"), Part::Everything), When::Always);
        }
    }
    if let Some(heads) = first {
        return Ok(heads);
    }
    let num_kv_heads = match config.optional_size("num_global_key_value_heads")? {
        Some(count) if keys_are_values => count,
        Some(_) | None => sliding.num_kv_heads,
    };
    Ok(Heads { num_kv_heads, head_dim: config.size_or("global_head_dim", 512)?, ..sliding })
}
