//! Falcon and StarCoder 2: layer norms, and an MLP with no gate.

use super::start;
use crate::Error;
use crate::model::blocks::Heads;
use crate::model::llama_like::Defaults;
use crate::model::outline::Parts;
use crate::model::{Config, Description, Memory, Span};

const FALCON: Defaults =
    Defaults { vocabulary: 65_024, positions: 2048, heads: 71, kv_heads: None, head_width: None, tied: true };
const STARCODER2: Defaults =
    Defaults { vocabulary: 49_152, positions: 4096, heads: 24, kv_heads: Some(2), ..FALCON };

pub(crate) fn falcon(config: &Config) -> Result<Description, Error> {
    let config = &config.with_aliases(&[("n_embed", "hidden_size")]);
    let (hidden, is_new) = (config.size("hidden_size")?, config.flag("new_decoder_architecture", false)?);
    let mut heads =
        Heads::dividing(hidden, config.size_or("num_attention_heads", FALCON.heads)?, "num_attention_heads")?;
    if is_new {
        heads.kv_count = config.size_or("num_kv_heads", heads.count)?;
    } else if config.flag("multi_query", true)? {
        heads.kv_count = 1;
    }
    let side_by_side = config.count_or("num_ln_in_parallel_attn", 1 + u64::from(is_new))?;
    let norms = if config.flag("parallel_attn", true)? { side_by_side } else { 2 };
    let (inner, bias) =
        (config.optional_size("ffn_hidden_size")?.unwrap_or(4 * hidden), config.flag("bias", false)?);
    let layer =
        Parts::default().attention(hidden, heads, bias).mlp(hidden, inner, bias).weight(&[2 * norms, hidden]);
    repeat(config, &FALCON, inner, &layer, Memory::keys(heads, Span::Whole))
}

pub(crate) fn starcoder2(config: &Config) -> Result<Description, Error> {
    let (hidden, inner, bias) =
        (config.size("hidden_size")?, config.size("intermediate_size")?, config.flag("use_bias", true)?);
    let heads = STARCODER2.read_heads(config, hidden)?;
    let layer = Parts::default().attention(hidden, heads, bias).mlp(hidden, inner, bias).weight(&[4, hidden]);
    let span = config.optional_size("sliding_window")?.map_or(Span::Whole, Span::Window);
    repeat(config, &STARCODER2, inner, &layer, Memory::keys(heads, span))
}

fn repeat(
    config: &Config,
    defaults: &Defaults,
    inner: u64,
    layer: &Parts,
    memory: Memory,
) -> Result<Description, Error> {
    let (mut outline, positions) = start(config, defaults, inner)?;
    // The last norm has a bias.
    outline.rest = outline.rest.weight(&[outline.footprint.hidden]);
    (0..config.layers("num_hidden_layers")?).for_each(|_| outline.push(layer.clone(), Some(memory)));
    Ok(outline.decoder(positions))
}
