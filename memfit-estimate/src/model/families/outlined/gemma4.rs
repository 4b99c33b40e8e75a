//! Gemma 4's text model: wider heads in its global layers, and late layers that read earlier ones' cache.

use super::{ends_period, start};
use crate::gap::config_field;
use crate::model::blocks::Heads;
use crate::model::llama_like::Defaults;
use crate::model::outline::Parts;
use crate::model::{Config, Description, Memory, Span, When};
use crate::{Error, Gap, Part};

const DEFAULTS: Defaults = Defaults {
    vocabulary: 262_144,
    positions: 131_072,
    heads: 8,
    kv_heads: Some(4),
    head_width: Some(256),
    tied: true,
};

pub(crate) fn text(config: &Config) -> Result<Description, Error> {
    let (hidden, inner) = (config.size("hidden_size")?, config.size("intermediate_size")?);
    let (local, window) = (DEFAULTS.read_heads(config, hidden)?, config.size_or("sliding_window", 512)?);
    let is_bidirectional = config.get("use_bidirectional_attention").is_some_and(|tokens| tokens == "all");
    let window = Span::Window(if is_bidirectional { window / 2 + 1 } else { window });
    let (keys_are_values, bias) =
        (config.flag("attention_k_eq_v", false)?, config.flag("attention_bias", false)?);
    let global = global_heads(config, local, keys_are_values)?;
    let mut slides = config.layers_of_type("sliding_attention", |layer| !ends_period(layer, 6))?;
    let count = slides.len() as u64;
    slides[count as usize - 1] = false;

    // Each layer may get a small embedding of its own.
    let own = config.count_or("hidden_size_per_layer_input", 256)?;
    let mut common = Parts::default().weight(&[4, hidden]).when(own > 0, |parts| {
        parts
            .linear("per_layer_input_gate", hidden, own, false)
            .linear("per_layer_projection", own, hidden, false)
            .weight(&[hidden])
    });
    if config.flag("enable_moe_block", false)? {
        let experts = config.size("num_experts")?;
        common = common
            .experts(experts, hidden, config.size("moe_intermediate_size")?)
            .weight(&[4 * hidden + experts]);
    }
    let (mut outline, positions) = start(config, &DEFAULTS, inner)?;
    if own > 0 {
        let rows = config.size_or("vocab_size_per_layer_input", DEFAULTS.vocabulary)? + hidden;
        outline.rest = outline.rest.weight(&[rows, count, own]).weight(&[own]);
    }

    let first_shared = count.saturating_sub(config.count_or("num_kv_shared_layers", 0)?);
    let shared_inner = if config.flag("use_double_wide_mlp", false)? { 2 * inner } else { inner };
    for (layer, slides) in (0..).zip(slides) {
        let (heads, span) = if slides { (local, window) } else { (global, Span::Whole) };
        let (queries, keys, has_cache) =
            (heads.count * heads.width, heads.kv_count * heads.width, layer < first_shared);
        let parts = common
            .clone()
            .linear("self_attn.q_proj", hidden, queries, bias)
            .linear("self_attn.o_proj", queries, hidden, bias)
            .weight(&[heads.width])
            .when(has_cache, |parts| {
                parts.linear("self_attn.k_proj", hidden, keys, bias).weight(&[heads.width])
            })
            .when(has_cache && (slides || !keys_are_values), |parts| {
                parts.linear("self_attn.v_proj", hidden, keys, bias)
            })
            .gated_mlp(hidden, if has_cache { inner } else { shared_inner }, false);
        outline.push(parts, has_cache.then_some(Memory::keys(heads, span)));
    }
    Ok(outline.decoder(positions))
}

/// Newer configs give the same sizes once for each global layer.
fn global_heads(config: &Config, local: Heads, keys_are_values: bool) -> Result<Heads, Error> {
    let mut first = None;
    for own in config.part("per_layer_config")?.parts().filter_map(|(_, own)| own) {
        let kv_count = own.optional_size("num_key_value_heads")?.unwrap_or(local.kv_count);
        let width = own.optional_size("head_dim")?.unwrap_or(local.width);
        if *first.get_or_insert((kv_count, width)) != (kv_count, width) || own.unread().next().is_some() {
            config
                .not_modelled(Gap::either(config_field("per_layer_config"), Part::Everything), When::Always);
        }
    }
    if let Some((kv_count, width)) = first {
        return Ok(Heads { kv_count, width, ..local });
    }
    let kv_count = config.optional_size("num_global_key_value_heads")?.filter(|_| keys_are_values);
    Ok(Heads {
        kv_count: kv_count.unwrap_or(local.kv_count),
        width: config.size_or("global_head_dim", 512)?,
        ..local
    })
}
