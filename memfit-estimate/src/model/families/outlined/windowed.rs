//! gpt-oss and Llama 4's text model: experts, and layers that see only a window or a chunk.

use super::{ends_period, start};
use crate::Error;
use crate::model::llama_like::Defaults;
use crate::model::outline::Parts;
use crate::model::{Config, Description, Memory, Span};

const GPT_OSS: Defaults = Defaults {
    vocabulary: 201_088,
    positions: 131_072,
    heads: 64,
    kv_heads: Some(8),
    head_width: Some(64),
    tied: false,
};
const LLAMA4: Defaults = Defaults { vocabulary: 202_048, heads: 40, head_width: Some(128), ..GPT_OSS };

pub(crate) fn gpt_oss(config: &Config) -> Result<Description, Error> {
    let config = &config.with_aliases(&[("num_experts", "num_local_experts")]);
    let (hidden, inner) = (config.size("hidden_size")?, config.size("intermediate_size")?);
    let [experts, active, window] =
        config.sizes_or([("num_local_experts", 128), ("num_experts_per_tok", 4), ("sliding_window", 128)])?;
    let heads = GPT_OSS.read_heads(config, hidden)?;
    let layer = Parts::default()
        .attention(hidden, heads, config.flag("attention_bias", true)?)
        .experts(experts, hidden, inner)
        // The biases of the router and the experts, a sink for each head, and two norms.
        .weight(&[experts, 1 + 2 * inner + hidden])
        .weight(&[heads.count + 2 * hidden]);
    let (mut outline, positions) = start(config, &GPT_OSS, active * inner)?;
    for slides in config.layers_of_type("sliding_attention", |layer| !ends_period(layer, 2))? {
        outline.push(
            layer.clone(),
            Some(Memory::keys(heads, if slides { Span::Window(window) } else { Span::Whole })),
        );
    }
    Ok(outline.decoder(positions))
}

pub(crate) fn llama4_text(config: &Config) -> Result<Description, Error> {
    let (hidden, narrow) = (config.size("hidden_size")?, config.size("intermediate_size")?);
    let [experts, wide] = config.sizes_or([("num_local_experts", 16), ("intermediate_size_mlp", 16_384)])?;
    let [step, period] = [("interleave_moe_layer_step", 1), ("no_rope_layer_interval", 4)]
        .map(|(field, default)| config.optional_size(field).map(|size| size.unwrap_or(default)));
    let (step, period, listed, turned) =
        (step?, period?, config.indices("moe_layers")?, config.indices("no_rope_layers")?);
    let chunk = config.nullable_size("attention_chunk_size", 8192)?.map_or(Span::Whole, Span::Chunk);
    let heads = LLAMA4.read_heads(config, hidden)?;
    let attention =
        Parts::default().attention(hidden, heads, config.flag("attention_bias", false)?).weight(&[2, hidden]);

    let (mut outline, positions) = start(config, &LLAMA4, narrow)?;
    // In spite of its name, that list has a 1 for each layer with rotary positions. Those are the chunked ones.
    let is_chunked = |layer: usize| turned.get(layer).map_or(!ends_period(layer, period), |&flag| flag == 1);
    for (layer, chunked) in config.layers_of_type("chunked_attention", is_chunked)?.into_iter().enumerate() {
        let is_sparse = if config.get("moe_layers").is_some() {
            listed.contains(&layer)
        } else {
            ends_period(layer, step)
        };
        let parts = if is_sparse {
            attention.clone().experts(experts, hidden, narrow).shared_expert(hidden, narrow, false)
        } else {
            attention.clone().gated_mlp(hidden, wide, false)
        };
        let memory = Memory::keys(heads, if chunked { chunk } else { Span::Whole });
        outline.push(parts, Some(memory));
    }
    Ok(outline.decoder(positions))
}
