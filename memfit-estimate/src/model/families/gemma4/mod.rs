//! Gemma 4's text model (`modeling_gemma4.py`): wider heads in its global layers, late layers that read earlier ones'
//! keys and values, embeddings for each layer, and experts beside the MLP.

mod attention;
mod moe;

use self::attention::{Attention, KeysAndValues};
use self::moe::MlpWithExperts;
use crate::error::Error;
use crate::gap::{Gap, Part, config_field};
use crate::model::blocks::{Activation, Heads, RmsNormKind};
use crate::model::caveat::When;
use crate::model::config::{Config, ends_period};
use crate::model::decoder::{Decoder, Defaults, Experts, GatedMlp, Layer, Norms, PerLayerInputs, Sizes};
use crate::model::description::Description;
use crate::nn::Span;

const DEFAULTS: Defaults = Defaults {
    vocab_size: 262_144,
    max_position_embeddings: 131_072,
    num_attention_heads: 8,
    num_key_value_heads: Some(4),
    head_dim: Some(256),
    tie_word_embeddings: true,
};

pub(super) fn text(config: &Config) -> Result<Description, Error> {
    decoder(config).map(Decoder::describe)
}

pub(super) fn decoder(config: &Config) -> Result<Decoder, Error> {
    let sizes = Sizes::read(config, &DEFAULTS)?;
    let activation = Activation::read(config, "hidden_activation", "gelu_pytorch_tanh")?;
    let bidirectional = config.get("use_bidirectional_attention").and_then(|tokens| tokens.as_str());
    let attentions = attentions(config, sizes, bidirectional == Some("all"))?;
    let per_layer_inputs = match config.count_or("hidden_size_per_layer_input", 256)? {
        0 => None,
        size => {
            let vocab_size = config.size_or("vocab_size_per_layer_input", DEFAULTS.vocab_size)?;
            Some(PerLayerInputs { vocab_size, size, activation })
        }
    };
    let experts = experts(config, sizes, activation)?;
    let is_double_wide = config.flag("use_double_wide_mlp", false)?;

    let layer = |index: usize| {
        let attention = attentions[index];
        let times = if is_double_wide && attention.keys_and_values == KeysAndValues::Reused { 2 } else { 1 };
        let mlp = GatedMlp::of(sizes.hidden_size, times * sizes.intermediate_size, activation);
        let blocks = match experts {
            None => Layer { norms: Norms::BEFORE_AND_AFTER, ..Layer::new(attention, mlp) },
            Some(experts) => Layer {
                norms: Norms { before_feed_forward: None, ..Norms::BEFORE_AND_AFTER },
                ..Layer::new(attention, MlpWithExperts { mlp, experts })
            },
        };
        Layer { per_layer_input: per_layer_inputs, scales_output: true, ..blocks }
    };
    Ok(Decoder {
        norm: RmsNormKind::ScaleInFp32,
        scale_embeddings: true,
        always_makes_full_mask: true,
        final_logit_softcapping: config.has_number("final_logit_softcapping", false)?,
        per_layer_inputs,
        first_shared_layer: attentions.iter().position(|it| it.keys_and_values == KeysAndValues::Reused),
        images_are_bidirectional: [false, bidirectional == Some("vision")],
        ..Decoder::new(sizes, layer)
    })
}

fn experts(config: &Config, sizes: Sizes, activation: Activation) -> Result<Option<Experts>, Error> {
    if !config.flag("enable_moe_block", false)? {
        return Ok(None);
    }
    let counts = Experts::checked_counts(config.size("num_experts")?, config, "top_k_experts", 8)?;
    let experts = Experts::new(sizes.hidden_size, config.size("moe_intermediate_size")?, counts, activation);
    Ok(Some(Experts { are_adaptable: false, ..experts }))
}

fn attentions(config: &Config, sizes: Sizes, is_bidirectional: bool) -> Result<Vec<Attention>, Error> {
    let window = config.size_or("sliding_window", 512)?;
    let sliding = Attention {
        hidden_size: sizes.hidden_size,
        heads: sizes.heads,
        span: Span::Sliding(if is_bidirectional { window / 2 + 1 } else { window }),
        keys_are_values: false,
        keys_and_values: KeysAndValues::Own,
        bias: config.flag("attention_bias", false)?,
        dropout: config.share("attention_dropout", 0.0)?,
    };
    let keys_are_values = config.flag("attention_k_eq_v", false)?;
    let heads = global_heads(config, sizes.heads, keys_are_values)?;
    let global = Attention { heads, span: Span::Full, keys_are_values, ..sliding };

    let mut slides = config.layers_of_type("sliding_attention", |layer| !ends_period(layer, 6))?;
    slides[sizes.num_hidden_layers - 1] = false;
    let first_shared = slides.len().saturating_sub(config.count_or("num_kv_shared_layers", 0)? as usize);
    let (own, shared) = slides.split_at(first_shared);
    if shared.iter().any(|kind| !own.contains(kind)) {
        let problem = "leaves a type of layer with no keys and values to read; lower it".to_owned();
        return Err(Error::Config { field: "num_kv_shared_layers", problem });
    }
    let attention = |(index, &is_sliding): (usize, &bool)| {
        let keys_and_values = match own.get(index + 1..) {
            None => KeysAndValues::Reused,
            Some(later) if shared.contains(&is_sliding) && !later.contains(&is_sliding) => {
                KeysAndValues::Stored
            }
            Some(_) => KeysAndValues::Own,
        };
        Attention { keys_and_values, ..if is_sliding { sliding } else { global } }
    };
    Ok(slides.iter().enumerate().map(attention).collect())
}

/// Newer configs give the same sizes once for each global layer.
fn global_heads(config: &Config, sliding: Heads, keys_are_values: bool) -> Result<Heads, Error> {
    let mut first = None;
    for layer in config.part("per_layer_config")?.parts().filter_map(|(_, layer)| layer) {
        let heads = Heads {
            num_kv_heads: layer.optional_size("num_key_value_heads")?.unwrap_or(sliding.num_kv_heads),
            head_dim: layer.optional_size("head_dim")?.unwrap_or(sliding.head_dim),
            ..sliding
        };
        if *first.get_or_insert(heads) != heads || layer.unread().next().is_some() {
            config
                .not_modelled(Gap::either(config_field("per_layer_config"), Part::Everything), When::Always);
        }
    }
    let heads = match (first, config.optional_size("num_global_key_value_heads")?) {
        (Some(heads), _) => heads,
        (None, count) => Heads {
            num_kv_heads: count.filter(|_| keys_are_values).unwrap_or(sliding.num_kv_heads),
            head_dim: config.size_or("global_head_dim", 512)?,
            ..sliding
        },
    };
    heads.checked("num_global_key_value_heads", "global_head_dim")
}
