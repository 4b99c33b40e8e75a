//! gpt-oss (`modeling_gpt_oss.py`) and Llama 4's text model (`modeling_llama4.py`): experts, and layers that see only
//! a window or a chunk.

use super::common::start;
use crate::error::Error;
use crate::model::config::{Config, ends_period};
use crate::model::decoder::Defaults;
use crate::model::description::Description;
use crate::model::outline::Parts;
use crate::nn::Span;

const GPT_OSS: Defaults = Defaults {
    vocab_size: 201_088,
    max_position_embeddings: 131_072,
    num_attention_heads: 64,
    num_key_value_heads: Some(8),
    head_dim: Some(64),
    tie_word_embeddings: false,
};
const LLAMA4: Defaults =
    Defaults { vocab_size: 202_048, num_attention_heads: 40, head_dim: Some(128), ..GPT_OSS };

pub(crate) fn gpt_oss(config: &Config) -> Result<Description, Error> {
    let config = &config.with_aliases(&[("num_experts", "num_local_experts")]);
    let hidden_size = config.size("hidden_size")?;
    let expert_size = config.size("intermediate_size")?;
    let [num_experts, top_k, window] =
        config.sizes_or([("num_local_experts", 128), ("num_experts_per_tok", 4), ("sliding_window", 128)])?;
    let heads = GPT_OSS.read_heads(config, hidden_size)?;
    let layer = Parts::default()
        .module("self_attn", Parts::attention(hidden_size, heads, config.flag("attention_bias", true)?))
        .module("mlp", Parts::routed_experts(num_experts, hidden_size, expert_size))
        // The biases of the router and the experts, a sink for each head, and two norms.
        .weight(&[num_experts, 1 + 2 * expert_size + hidden_size])
        .weight(&[heads.num_heads + 2 * hidden_size]);
    let (mut outline, positions) = start(config, &GPT_OSS, top_k * expert_size)?;
    for span in config.spans(Some(window), |layer| !ends_period(layer, 2))? {
        outline.layers.push((layer.clone(), Some(heads.cache_layer(span))));
    }
    Ok(outline.decoder(positions))
}

pub(crate) fn llama4_text(config: &Config) -> Result<Description, Error> {
    let hidden_size = config.size("hidden_size")?;
    let expert_size = config.size("intermediate_size")?;
    let [num_experts, mlp_size] =
        config.sizes_or([("num_local_experts", 16), ("intermediate_size_mlp", 16_384)])?;
    let sparse_step = config.optional_size("interleave_moe_layer_step")?.unwrap_or(1);
    let moe_layers = config.indices("moe_layers")?;
    let no_rope_period = config.optional_size("no_rope_layer_interval")?.unwrap_or(4);
    // In spite of its name, this list has a 1 for each layer with RoPE. Those are the chunked ones.
    let uses_rope = config.indices("no_rope_layers")?;
    let chunked = config.nullable_size("attention_chunk_size", 8192)?.map_or(Span::Full, Span::Chunked);
    let heads = LLAMA4.read_heads(config, hidden_size)?;
    let attention = Parts::default()
        .module("self_attn", Parts::attention(hidden_size, heads, config.flag("attention_bias", false)?))
        .weight(&[2, hidden_size]);
    let dense = Parts::gated_mlp(hidden_size, mlp_size, false);
    let sparse = Parts::routed_experts(num_experts, hidden_size, expert_size)
        .module("shared_expert", Parts::gated_mlp(hidden_size, expert_size, false));

    let (mut outline, positions) = start(config, &LLAMA4, expert_size)?;
    let has_rope =
        |layer: usize| uses_rope.get(layer).map_or(!ends_period(layer, no_rope_period), |&flag| flag == 1);
    let lists_moe_layers = config.get("moe_layers").is_some();
    for (index, is_chunked) in config.layers_of_type("chunked_attention", has_rope)?.into_iter().enumerate() {
        let is_sparse =
            if lists_moe_layers { moe_layers.contains(&index) } else { ends_period(index, sparse_step) };
        let layer =
            attention.clone().module("feed_forward", if is_sparse { &sparse } else { &dense }.clone());
        let span = if is_chunked { chunked } else { Span::Full };
        outline.layers.push((layer, Some(heads.cache_layer(span))));
    }
    Ok(outline.decoder(positions))
}
