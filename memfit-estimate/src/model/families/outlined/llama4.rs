//! Llama 4 (`modeling_llama4.py`): experts, layers that see only a chunk, and a tower.

use super::common::start;
use crate::error::Error;
use crate::model::config::{Config, ends_period};
use crate::model::decoder::Defaults;
use crate::model::description::Description;
use crate::model::outline::{Parts, with_tower};
use crate::nn::{ActiveExperts, Span};

const LLAMA4: Defaults = Defaults {
    vocab_size: 202_048,
    max_position_embeddings: 131_072,
    num_attention_heads: 40,
    num_key_value_heads: Some(8),
    head_dim: Some(128),
    tie_word_embeddings: false,
};

pub(crate) fn llama4(config: &Config) -> Result<Description, Error> {
    let text = config.text_part()?;
    let description = llama4_text(&text)?;
    let tower = tower(&config.part("vision_config")?, text.size("hidden_size")?)?;
    Ok(with_tower(description, "language_model.model", ("vision_model", tower)))
}

/// It is counted and never run, so several matrices with the same input stand as one.
fn tower(vision: &Config, text_size: u64) -> Result<Parts, Error> {
    let [hidden_size, intermediate_size, image, patch, first, second, output] = vision.sizes_or([
        ("hidden_size", 768),
        ("intermediate_size", 5632),
        ("image_size", 448),
        ("patch_size", 14),
        ("projector_input_dim", 4096),
        ("projector_output_dim", 4096),
        ("vision_output_dim", 7680),
    ])?;
    let linears = |bias, sizes: [[u64; 2]; 3]| {
        sizes
            .iter()
            .fold(Parts::default(), |parts, &[inputs, outputs]| parts.linear("linear", inputs, outputs, bias))
    };
    let attention_and_mlp =
        [[hidden_size, 4 * hidden_size], [hidden_size, intermediate_size], [intermediate_size, hidden_size]];
    let layer = linears(true, attention_and_mlp).weight(&[4, hidden_size]);
    let rows = 3 * patch * patch + (image / patch).pow(2) + 6;
    let ends = linears(false, [[intermediate_size, first], [second, second], [output, text_size]]);
    Ok(ends.weight(&[rows, hidden_size]).and(vision.layers_or("num_hidden_layers", 34)?, &layer))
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
    outline.experts = Some(ActiveExperts { top_k: 1, intermediate_size: expert_size });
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
