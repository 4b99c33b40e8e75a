//! DeepSeek V2 and V3 (`modeling_deepseek_v2.py`, `modeling_deepseek_v3.py`): latent attention, and routed experts
//! beside shared ones.

use crate::error::Error;
use crate::model::blocks::{Activation, RopeKind};
use crate::model::config::Config;
use crate::model::decoder::{
    Decoder, Defaults, Experts, GatedMlp, LatentAttention, Layer, Router, SharedExpert, Sizes,
};
use crate::model::description::Description;

struct Family {
    defaults: Defaults,
    first_k_dense_replace: u64,
    n_routed_experts: u64,
    n_shared_experts: u64,
    num_experts_per_tok: u64,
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
    num_experts_per_tok: 6,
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
    num_experts_per_tok: 8,
};

pub(super) fn v2(config: &Config) -> Result<Description, Error> {
    let config = &config.with_aliases(&[("num_experts", "n_routed_experts")]);
    read(config, &V2, RopeKind::Complex, config.flag("mlp_bias", false)?)
}

pub(super) fn v3(config: &Config) -> Result<Description, Error> {
    let rope = if config.flag("rope_interleave", true)? { RopeKind::Interleaved } else { RopeKind::Whole };
    read(&config.with_aliases(&[("num_local_experts", "n_routed_experts")]), &V3, rope, false)
}

fn read(config: &Config, family: &Family, rope: RopeKind, mlp_bias: bool) -> Result<Description, Error> {
    // Its heads do not share the hidden size, and `head_dim` is only that of RoPE.
    let config = &config.with_aliases(&[("qk_rope_head_dim", "head_dim")]);
    let sizes = Sizes::read(config, &Defaults { head_dim: Some(64), ..family.defaults })?;
    let [kv_lora_rank, qk_nope_head_dim, v_head_dim] =
        config.sizes_or([("kv_lora_rank", 512), ("qk_nope_head_dim", 128), ("v_head_dim", 128)])?;
    let attention = LatentAttention {
        hidden_size: sizes.hidden_size,
        num_heads: sizes.heads.num_heads,
        q_lora_rank: config.nullable_size("q_lora_rank", 1536)?,
        kv_lora_rank,
        qk_nope_head_dim,
        qk_rope_head_dim: sizes.heads.head_dim,
        v_head_dim,
        bias: config.flag("attention_bias", false)?,
        rope,
        dropout: config.share("attention_dropout", 0.0)?,
    };

    let activation = Activation::read(config, "hidden_act", "silu")?;
    let mlp = |size| GatedMlp { bias: mlp_bias, ..GatedMlp::of(sizes.hidden_size, size, activation) };
    let expert_size = config.size("moe_intermediate_size")?;
    let routed = config.size_or("n_routed_experts", family.n_routed_experts)?;
    let counts = Experts::checked_counts(routed, config, "num_experts_per_tok", family.num_experts_per_tok)?;
    let shared = config.count_or("n_shared_experts", family.n_shared_experts)?;
    let experts = Experts {
        router: Router::Fp32Weight,
        shared: (shared > 0).then(|| SharedExpert::Added(mlp(shared * expert_size))),
        ..Experts::new(sizes.hidden_size, expert_size, counts, activation)
    };
    let dense_layers = config.count_or("first_k_dense_replace", family.first_k_dense_replace)?;
    let layer = |index: usize| match (index as u64) < dense_layers {
        true => Layer::new(attention, mlp(sizes.intermediate_size)),
        false => Layer::new(attention, experts),
    };
    Ok(Decoder::new(sizes, layer).describe())
}
