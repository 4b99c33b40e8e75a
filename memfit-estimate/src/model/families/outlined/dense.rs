//! Dense decoders: Falcon (`modeling_falcon.py`), StarCoder 2 (`modeling_starcoder2.py`) and GLM-4 (`modeling_glm4.py`).

use super::common::start;
use crate::error::Error;
use crate::model::blocks::Heads;
use crate::model::config::Config;
use crate::model::decoder::Defaults;
use crate::model::description::Description;
use crate::model::outline::Parts;
use crate::nn::Span;

const FALCON: Defaults = Defaults {
    vocab_size: 65_024,
    max_position_embeddings: 2048,
    num_attention_heads: 71,
    num_key_value_heads: None,
    head_dim: None,
    tie_word_embeddings: true,
};
const STARCODER2: Defaults = Defaults {
    vocab_size: 49_152,
    max_position_embeddings: 4096,
    num_attention_heads: 24,
    num_key_value_heads: Some(2),
    ..FALCON
};
const GLM4: Defaults = Defaults {
    vocab_size: 151_552,
    max_position_embeddings: 131_072,
    num_attention_heads: 32,
    num_key_value_heads: Some(2),
    head_dim: Some(128),
    tie_word_embeddings: false,
};

pub(crate) fn falcon(config: &Config) -> Result<Description, Error> {
    let config = &config.with_aliases(&[("n_embed", "hidden_size")]);
    let hidden_size = config.size("hidden_size")?;
    let is_new = config.flag("new_decoder_architecture", false)?;
    let num_heads = config.size_or("num_attention_heads", FALCON.num_attention_heads)?;
    let mut heads = Heads::dividing(hidden_size, num_heads, "num_attention_heads")?;
    if is_new {
        heads.num_kv_heads = config.size_or("num_kv_heads", num_heads)?;
    } else if config.flag("multi_query", true)? {
        heads.num_kv_heads = 1;
    }
    let parallel_norms = config.count_or("num_ln_in_parallel_attn", 1 + u64::from(is_new))?;
    let norms = if config.flag("parallel_attn", true)? { parallel_norms } else { 2 };
    let intermediate_size = config.optional_size("ffn_hidden_size")?.unwrap_or(4 * hidden_size);
    let bias = config.flag("bias", false)?;
    let layer = Parts::default()
        .linear("self_attention.query_key_value", hidden_size, heads.query_size() + 2 * heads.kv_size(), bias)
        .linear("self_attention.dense", hidden_size, hidden_size, bias)
        .module("mlp", Parts::mlp(["dense_h_to_4h", "dense_4h_to_h"], hidden_size, intermediate_size, bias))
        .weight(&[2 * norms, hidden_size]);

    let (mut outline, positions) = start(config, &FALCON, intermediate_size)?;
    // The last norm has a bias.
    outline.rest = outline.rest.weight(&[hidden_size]);
    outline.layers_name = "h";
    outline.layers = vec![(layer, Some(heads.cache_layer(Span::Full))); config.layers("num_hidden_layers")?];
    Ok(Description { base_model_prefix: "transformer", ..outline.decoder(positions) })
}

pub(crate) fn starcoder2(config: &Config) -> Result<Description, Error> {
    let hidden_size = config.size("hidden_size")?;
    let intermediate_size = config.size("intermediate_size")?;
    let bias = config.flag("use_bias", true)?;
    let heads = STARCODER2.read_heads(config, hidden_size)?;
    let span = Span::new(config.optional_size("sliding_window")?);
    let layer = Parts::default()
        .module("self_attn", Parts::attention(hidden_size, heads, bias))
        .module("mlp", Parts::mlp(["c_fc", "c_proj"], hidden_size, intermediate_size, bias))
        .weight(&[4, hidden_size]);

    let (mut outline, positions) = start(config, &STARCODER2, intermediate_size)?;
    // The last norm has a bias.
    outline.rest = outline.rest.weight(&[hidden_size]);
    outline.layers = vec![(layer, Some(heads.cache_layer(span))); config.layers("num_hidden_layers")?];
    Ok(outline.decoder(positions))
}

pub(crate) fn glm4(config: &Config) -> Result<Description, Error> {
    let hidden_size = config.size("hidden_size")?;
    let intermediate_size = config.size("intermediate_size")?;
    let bias = config.flag("attention_bias", true)?;
    let heads = GLM4.read_heads(config, hidden_size)?;
    let layer = Parts::default()
        .linear("self_attn.q_proj", hidden_size, heads.query_size(), bias)
        .linear("self_attn.k_proj", hidden_size, heads.kv_size(), bias)
        .linear("self_attn.v_proj", hidden_size, heads.kv_size(), bias)
        .linear("self_attn.o_proj", heads.query_size(), hidden_size, false)
        .linear("mlp.gate_up_proj", hidden_size, 2 * intermediate_size, false)
        .linear("mlp.down_proj", intermediate_size, hidden_size, false)
        .weight(&[4, hidden_size]);

    let (mut outline, positions) = start(config, &GLM4, intermediate_size)?;
    outline.layers = vec![(layer, Some(heads.cache_layer(Span::Full))); config.layers("num_hidden_layers")?];
    Ok(outline.decoder(positions))
}
