//! DeBERTa v2 and v3, and ModernBERT.

use crate::gap::config_field;
use crate::model::blocks::Heads;
use crate::model::outline::{Outline, Parts};
use crate::model::{Config, Description, Positions, When};
use crate::{Error, Gap, Head, Part};

fn sizes(config: &Config, vocabulary: u64) -> Result<[u64; 3], Error> {
    Ok([
        config.size_or("vocab_size", vocabulary)?,
        config.size("hidden_size")?,
        config.size("intermediate_size")?,
    ])
}

/// How the heads share the width makes no difference to the weights.
fn attention(hidden: u64, bias: bool) -> Parts {
    Parts::default().attention(hidden, Heads { count: 1, kv_count: 1, width: hidden }, bias)
}

pub(crate) fn deberta_v2(config: &Config) -> Result<Description, Error> {
    let sizes @ [vocabulary, hidden, inner] = sizes(config, 128_100)?;
    if config.optional_size("embedding_size")?.is_some_and(|size| size != hidden) {
        config.not_modelled(Gap::either(config_field("embedding_size"), Part::Everything), When::Always);
    }
    let (positions, is_absolute) =
        (config.size_or("max_position_embeddings", 512)?, config.flag("position_biased_input", true)?);
    let mentions =
        |field, word| config.get(field).is_some_and(|value| value.to_string().to_lowercase().contains(word));
    let mut layer = attention(hidden, true).mlp(hidden, inner, true).weight(&[4, hidden]);
    let mut rows = 2 + config.count_or("type_vocab_size", 0)? + if is_absolute { positions } else { 0 };
    rows += if mentions("norm_rel_ebd", "layer_norm") { 2 } else { 0 };
    if config.flag("relative_attention", false)? {
        let reach = [config.count_or("position_buckets", 0)?, config.count_or("max_relative_positions", 0)?];
        rows += 2 * reach.into_iter().find(|&reach| reach > 0).unwrap_or(positions);
        let is_shared = config.flag("share_att_key", false)?;
        for (kind, name) in [("c2p", "pos_key_proj"), ("p2c", "pos_query_proj")] {
            layer = layer.when(!is_shared && mentions("pos_att_type", kind), |parts| {
                parts.linear(name, hidden, hidden, true)
            });
        }
    }
    if let kernel @ 1.. = config.count_or("conv_kernel_size", 0)? {
        rows += kernel * hidden / config.optional_size("conv_groups")?.unwrap_or(1) + 3;
    }
    let dense = Parts::default().linear("dense", hidden, hidden, true);
    let mut outline = Outline::new(
        sizes,
        config.flag("tie_word_embeddings", true)?,
        Parts::default().weight(&[rows, hidden]),
    );
    outline.layers = vec![layer; config.layers("num_hidden_layers")?];
    outline.heads = vec![
        (Head::None, Parts::default()),
        (Head::MaskedLm, dense.clone().weight(&[2 * hidden + vocabulary])),
        (Head::TextClassification, dense),
        (Head::QuestionAnswering, Parts::default()),
    ];
    Ok(outline.encoder(if is_absolute {
        Positions::Learned(positions)
    } else {
        Positions::Rotary(positions)
    }))
}

pub(crate) fn modernbert(config: &Config) -> Result<Description, Error> {
    let sizes @ [vocabulary, hidden, inner] = sizes(config, 50_368)?;
    let (norm, bias) =
        (hidden * (1 + u64::from(config.flag("norm_bias", false)?)), config.flag("mlp_bias", false)?);
    let layer = attention(hidden, config.flag("attention_bias", false)?)
        .gated_mlp(hidden, inner, bias)
        .weight(&[2, norm]);
    // There are norms after the embeddings and at the end, but the first layer has one fewer.
    let mut outline =
        Outline::new(sizes, config.flag("tie_word_embeddings", true)?, Parts::default().weight(&[norm]));
    outline.layers = vec![layer; config.layers("num_hidden_layers")?];
    let dense = Parts::default()
        .linear("head.dense", hidden, hidden, config.flag("classifier_bias", false)?)
        .weight(&[norm]);
    outline.heads = vec![
        (
            Head::MaskedLm,
            dense.clone().when(config.flag("decoder_bias", true)?, |parts| parts.weight(&[vocabulary])),
        ),
        (Head::TextClassification, dense.clone()),
        (Head::QuestionAnswering, dense),
        (Head::None, Parts::default()),
    ];
    Ok(outline.encoder(Positions::Rotary(config.size_or("max_position_embeddings", 8192)?)))
}
