//! The weights of encoders for images and sound, from the `modeling_*.py` of each family.
//!
//! These are counted and never run, so several matrices with the same input may stand as one.

use crate::arithmetic::product;
use crate::error::Error;
use crate::model::config::Config;
use crate::model::outline::Parts;

/// The name of each of their linear layers.
const LINEAR: &str = "linear";

fn linears(bias: bool, sizes: &[[u64; 2]]) -> Parts {
    sizes
        .iter()
        .fold(Parts::default(), |parts, &[inputs, outputs]| parts.linear(LINEAR, inputs, outputs, bias))
}

/// Attention's four projections, and an MLP.
fn attention_and_mlp(hidden_size: u64, intermediate_size: u64) -> Parts {
    linears(
        true,
        &[[hidden_size, 4 * hidden_size], [hidden_size, intermediate_size], [intermediate_size, hidden_size]],
    )
}

/// A layer as in ViT, with its two layer norms.
fn layer(hidden_size: u64, intermediate_size: u64) -> Parts {
    attention_and_mlp(hidden_size, intermediate_size).weight(&[4, hidden_size])
}

pub(crate) fn siglip(config: &Config, text_size: u64) -> Result<Parts, Error> {
    let vision = config.part("vision_config")?;
    let [hidden_size, intermediate_size, image, patch] = vision.sizes_or([
        ("hidden_size", 768),
        ("intermediate_size", 3072),
        ("image_size", 224),
        ("patch_size", 16),
    ])?;
    let rows = 3 * patch * patch + 1 + (image / patch).pow(2) + 2 + text_size + 1;
    // The pooling head is a layer with a query of its own in place of one norm.
    let head = attention_and_mlp(hidden_size, intermediate_size).weight(&[3, hidden_size]);
    let parts = Parts::default()
        .weight(&[rows, hidden_size])
        .and(vision.layers_or("num_hidden_layers", 12)?, &layer(hidden_size, intermediate_size));
    Ok(parts.and(vision.flag("vision_use_head", true)?.into(), &head))
}

pub(crate) fn gemma4_vision(config: &Config, text_size: u64) -> Result<Parts, Error> {
    if config.get("vision_config").is_none() {
        return Ok(Parts::default());
    }
    let vision = config.part("vision_config")?;
    let [hidden_size, intermediate_size, heads, kv_heads, head, patch, positions] = vision.sizes_or([
        ("hidden_size", 768),
        ("intermediate_size", 3072),
        ("num_attention_heads", 12),
        ("num_key_value_heads", 12),
        ("head_dim", 64),
        ("patch_size", 16),
        ("position_embedding_size", 10_240),
    ])?;
    let block =
        linears(false, &[[hidden_size, 2 * (heads + kv_heads) * head], [hidden_size, 3 * intermediate_size]])
            .weight(&[4 * hidden_size + 2 * head]);
    Ok(Parts::default()
        .weight(&[2 * positions + 3 * patch * patch + text_size, hidden_size])
        .and(vision.layers_or("num_hidden_layers", 16)?, &block))
}

pub(crate) fn gemma4_audio(config: &Config, text_size: u64) -> Result<Parts, Error> {
    if config.get("audio_config").is_none() {
        return Ok(Parts::default());
    }
    let audio = config.part("audio_config")?;
    let [hidden_size, heads, kernel, output] = audio.sizes_or([
        ("hidden_size", 1024),
        ("num_attention_heads", 8),
        ("conv_kernel_size", 5),
        ("output_proj_dims", 1536),
    ])?;
    let channels = audio
        .get("subsampling_conv_channels")
        .map(|_| audio.sizes("subsampling_conv_channels"))
        .transpose()?;
    let [first, second] = channels.and_then(|channels| channels.try_into().ok()).unwrap_or([128, 32]);
    // Two MLPs of four times the width, five projections for attention, and three around a convolution.
    let block = linears(false, &[[hidden_size, 24 * hidden_size]])
        .weight(&[9 + kernel, hidden_size])
        .weight(&[hidden_size / heads]);
    let ends = linears(false, &[[first / 4 * second, hidden_size], [output, text_size]]).linear(
        LINEAR,
        hidden_size,
        output,
        true,
    );
    Ok(ends
        .weight(&[10 * first + second * (9 * first + 1)])
        .and(audio.layers_or("num_hidden_layers", 12)?, &block))
}

pub(crate) fn llama4_vision(config: &Config, text_size: u64) -> Result<Parts, Error> {
    let vision = config.part("vision_config")?;
    let [hidden_size, intermediate_size, image, patch, first, second, output] = vision.sizes_or([
        ("hidden_size", 768),
        ("intermediate_size", 5632),
        ("image_size", 448),
        ("patch_size", 14),
        ("projector_input_dim", 4096),
        ("projector_output_dim", 4096),
        ("vision_output_dim", 7680),
    ])?;
    let rows = 3 * patch * patch + (image / patch).pow(2) + 6;
    let ends = linears(false, &[[intermediate_size, first], [second, second], [output, text_size]])
        .weight(&[rows, hidden_size]);
    Ok(ends.and(vision.layers_or("num_hidden_layers", 34)?, &layer(hidden_size, intermediate_size)))
}

/// The width of a square of patches, and the MLP that merges it into one token.
fn qwen_merger(vision: &Config, hidden_size: u64, output: u64) -> Result<(u64, Parts), Error> {
    let side = vision.optional_size("spatial_merge_size")?.unwrap_or(2);
    let merged = product(&[side, side, hidden_size]);
    Ok((merged, linears(true, &[[merged, merged], [merged, output]])))
}

/// The patches' embedding, and the last merger.
fn qwen_ends(vision: &Config, hidden_size: u64, output: u64, patch: u64) -> Result<Parts, Error> {
    let [patch, frames] = vision.sizes_or([("patch_size", patch), ("temporal_patch_size", 2)])?;
    Ok(qwen_merger(vision, hidden_size, output)?.1.weight(&[hidden_size, 3, frames, patch, patch]))
}

pub(crate) fn qwen2_vision(vision: &Config) -> Result<Parts, Error> {
    let [hidden_size, mlp_ratio, output] =
        vision.sizes_or([("embed_dim", 1280), ("mlp_ratio", 4), ("hidden_size", 3584)])?;
    let ends = qwen_ends(vision, hidden_size, output, 14)?.weight(&[2, hidden_size]);
    Ok(ends.and(vision.layers_or("depth", 32)?, &layer(hidden_size, mlp_ratio * hidden_size)))
}

pub(crate) fn qwen2_5_vision(vision: &Config) -> Result<Parts, Error> {
    let [hidden_size, intermediate_size, output] =
        vision.sizes_or([("hidden_size", 3584), ("intermediate_size", 3420), ("out_hidden_size", 3584)])?;
    let block = linears(
        true,
        &[
            [hidden_size, 4 * hidden_size],
            [hidden_size, 2 * intermediate_size],
            [intermediate_size, hidden_size],
        ],
    )
    .weight(&[2, hidden_size]);
    let ends = qwen_ends(vision, hidden_size, output, 14)?.weight(&[hidden_size]);
    Ok(ends.and(vision.layers_or("depth", 32)?, &block))
}

/// Some of its layers feed the text model too, each through a merger.
pub(crate) fn qwen3_vision(vision: &Config) -> Result<Parts, Error> {
    const FIELD: &str = "deepstack_visual_indexes";
    let mergers = if vision.get(FIELD).is_some() { vision.length(FIELD).unwrap_or(0) } else { 3 };
    qwen3_with_deepstack(vision, mergers as usize)
}

pub(crate) fn qwen3_5_vision(vision: &Config) -> Result<Parts, Error> {
    qwen3_with_deepstack(vision, 0)
}

fn qwen3_with_deepstack(vision: &Config, mergers: usize) -> Result<Parts, Error> {
    let [hidden_size, intermediate_size, output, positions] = vision.sizes_or([
        ("hidden_size", 1152),
        ("intermediate_size", 4304),
        ("out_hidden_size", 3584),
        ("num_position_embeddings", 2304),
    ])?;
    let (merged, merger) = qwen_merger(vision, hidden_size, output)?;
    let depth = vision.layers_or("depth", 27)?;
    let ends = qwen_ends(vision, hidden_size, output, 16)?.weight(&[positions + 3, hidden_size]);
    Ok(ends
        .and(depth, &layer(hidden_size, intermediate_size))
        .and(depth.min(mergers), &merger.weight(&[2, merged])))
}
