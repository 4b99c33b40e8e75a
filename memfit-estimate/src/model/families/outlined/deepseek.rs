//! DeepSeek V2 and V3: latent attention, and experts beside shared ones.

use super::start;
use crate::Error;
use crate::model::llama_like::Defaults;
use crate::model::outline::Parts;
use crate::model::{Config, Description, Memory};

const V2: Defaults = Defaults {
    vocabulary: 102_400,
    positions: 2048,
    heads: 32,
    kv_heads: None,
    head_width: None,
    tied: false,
};
const V3: Defaults = Defaults { vocabulary: 129_280, positions: 4096, heads: 128, ..V2 };

pub(crate) fn v2(config: &Config) -> Result<Description, Error> {
    let config = &config.with_aliases(&[("num_experts", "n_routed_experts")]);
    read(config, &V2, [0, 64, 2], config.flag("mlp_bias", false)?)
}

pub(crate) fn v3(config: &Config) -> Result<Description, Error> {
    read(&config.with_aliases(&[("num_local_experts", "n_routed_experts")]), &V3, [3, 256, 1], false)
}

fn read(
    config: &Config,
    defaults: &Defaults,
    [dense, routed, shared]: [u64; 3],
    mlp_bias: bool,
) -> Result<Description, Error> {
    let (hidden, inner) = (config.size("hidden_size")?, config.size("intermediate_size")?);
    let (heads, latent) =
        (config.size_or("num_attention_heads", defaults.heads)?, config.size_or("kv_lora_rank", 512)?);
    let [turned, unturned, value] =
        config.sizes_or([("qk_rope_head_dim", 64), ("qk_nope_head_dim", 128), ("v_head_dim", 128)])?;
    let (queries, bias) = (heads * (turned + unturned), config.flag("attention_bias", false)?);
    let attention = match config.nullable_size("q_lora_rank", 1536)? {
        Some(rank) => Parts::default()
            .linear("self_attn.q_a_proj", hidden, rank, bias)
            .weight(&[rank])
            .linear("self_attn.q_b_proj", rank, queries, false),
        None => Parts::default().linear("self_attn.q_proj", hidden, queries, false),
    };
    let attention = attention
        .linear("self_attn.kv_a_proj_with_mqa", hidden, latent + turned, bias)
        .linear("self_attn.kv_b_proj", latent, heads * (unturned + value), false)
        .linear("self_attn.o_proj", heads * value, hidden, bias)
        .weight(&[latent + 2 * hidden]);

    let (routed, narrow) =
        (config.size_or("n_routed_experts", routed)?, config.size("moe_intermediate_size")?);
    let (dense, shared) =
        (config.count_or("first_k_dense_replace", dense)?, config.count_or("n_shared_experts", shared)?);
    let (mut outline, positions) = start(config, defaults, inner)?;
    for layer in 0..config.layers("num_hidden_layers")? as u64 {
        let parts = if layer < dense {
            attention.clone().gated_mlp(hidden, inner, mlp_bias)
        } else {
            attention.clone().experts(routed, hidden, narrow).shared_expert(hidden, shared * narrow, mlp_bias)
        };
        outline.push(parts, Some(Memory::Latent(latent + turned)));
    }
    Ok(outline.decoder(positions))
}
