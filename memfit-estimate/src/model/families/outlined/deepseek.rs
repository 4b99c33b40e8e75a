//! DeepSeek V2 and V3 (`modeling_deepseek_v3.py`): latent attention, and routed experts beside shared ones.

use super::common::start;
use crate::error::Error;
use crate::model::config::Config;
use crate::model::decoder::Defaults;
use crate::model::description::Description;
use crate::model::outline::Parts;
use crate::nn::CacheLayer;

struct Family {
    defaults: Defaults,
    first_k_dense_replace: u64,
    n_routed_experts: u64,
    n_shared_experts: u64,
}

const V2: Family = Family {
    defaults: Defaults {
        vocab_size: 102_400,
        max_position_embeddings: 2048,
        num_attention_heads: 32,
        num_key_value_heads: None,
        head_dim: None,
        tie_word_embeddings: false,
    },
    first_k_dense_replace: 0,
    n_routed_experts: 64,
    n_shared_experts: 2,
};
const V3: Family = Family {
    defaults: Defaults {
        vocab_size: 129_280,
        max_position_embeddings: 4096,
        num_attention_heads: 128,
        ..V2.defaults
    },
    first_k_dense_replace: 3,
    n_routed_experts: 256,
    n_shared_experts: 1,
};

pub(crate) fn v2(config: &Config) -> Result<Description, Error> {
    let config = &config.with_aliases(&[("num_experts", "n_routed_experts")]);
    read(config, &V2, config.flag("mlp_bias", false)?)
}

pub(crate) fn v3(config: &Config) -> Result<Description, Error> {
    read(&config.with_aliases(&[("num_local_experts", "n_routed_experts")]), &V3, false)
}

fn read(config: &Config, family: &Family, mlp_bias: bool) -> Result<Description, Error> {
    let hidden_size = config.size("hidden_size")?;
    let intermediate_size = config.size("intermediate_size")?;
    let (attention, cache) = latent_attention(config, family, hidden_size)?;

    let routed = config.size_or("n_routed_experts", family.n_routed_experts)?;
    let expert_size = config.size("moe_intermediate_size")?;
    let dense_layers = config.count_or("first_k_dense_replace", family.first_k_dense_replace)?;
    let shared = config.count_or("n_shared_experts", family.n_shared_experts)?;
    let dense = Parts::gated_mlp(hidden_size, intermediate_size, mlp_bias);
    let sparse = Parts::routed_experts(routed, hidden_size, expert_size)
        .module("shared_experts", Parts::gated_mlp(hidden_size, shared * expert_size, mlp_bias));

    let (mut outline, positions) = start(config, &family.defaults, intermediate_size)?;
    for index in 0..config.layers("num_hidden_layers")? as u64 {
        let mlp = if index < dense_layers { &dense } else { &sparse };
        let layer = Parts::default().module("self_attn", attention.clone()).module("mlp", mlp.clone());
        outline.layers.push((layer, Some(cache)));
    }
    Ok(outline.decoder(positions))
}

/// With the layer's two norms.
fn latent_attention(
    config: &Config,
    family: &Family,
    hidden_size: u64,
) -> Result<(Parts, CacheLayer), Error> {
    let heads = config.size_or("num_attention_heads", family.defaults.num_attention_heads)?;
    let [kv_lora_rank, rope_dim, nope_dim, v_head_dim] = config.sizes_or([
        ("kv_lora_rank", 512),
        ("qk_rope_head_dim", 64),
        ("qk_nope_head_dim", 128),
        ("v_head_dim", 128),
    ])?;
    let query_size = heads * (rope_dim + nope_dim);
    let bias = config.flag("attention_bias", false)?;
    let queries = match config.nullable_size("q_lora_rank", 1536)? {
        Some(rank) => Parts::default()
            .linear("q_a_proj", hidden_size, rank, bias)
            .weight(&[rank])
            .linear("q_b_proj", rank, query_size, false),
        None => Parts::default().linear("q_proj", hidden_size, query_size, false),
    };
    let parts = queries
        .linear("kv_a_proj_with_mqa", hidden_size, kv_lora_rank + rope_dim, bias)
        .linear("kv_b_proj", kv_lora_rank, heads * (nope_dim + v_head_dim), false)
        .linear("o_proj", heads * v_head_dim, hidden_size, bias)
        .weight(&[kv_lora_rank + 2 * hidden_size]);
    Ok((parts, CacheLayer::Latent { dim: kv_lora_rank + rope_dim }))
}
