//! DeBERTa v2 and v3 (`modeling_deberta_v2.py`).

use crate::choice::Head;
use crate::error::Error;
use crate::gap::{Gap, Part, config_field};
use crate::model::caveat::When;
use crate::model::config::Config;
use crate::model::description::Description;
use crate::model::outline::{Outline, Parts};
use crate::model::positions::Positions;

fn start(config: &Config) -> Result<Outline, Error> {
    Ok(Outline {
        vocab_size: config.size_or("vocab_size", 128_100)?,
        hidden_size: config.size("hidden_size")?,
        intermediate_size: config.size("intermediate_size")?,
        tie_word_embeddings: config.flag("tie_word_embeddings", true)?,
        ..Outline::default()
    })
}

pub(crate) fn deberta_v2(config: &Config) -> Result<Description, Error> {
    let mut outline = start(config)?;
    let Outline { vocab_size, hidden_size, intermediate_size, .. } = outline;
    if config.optional_size("embedding_size")?.is_some_and(|size| size != hidden_size) {
        config.not_modelled(Gap::either(config_field("embedding_size"), Part::Everything), When::Always);
    }
    let max_positions = config.size_or("max_position_embeddings", 512)?;
    let is_absolute = config.flag("position_biased_input", true)?;
    let mentions =
        |field, word| config.get(field).is_some_and(|value| value.to_string().to_lowercase().contains(word));
    let square = |parts: Parts, name| parts.linear(name, hidden_size, hidden_size, true);

    let projections = [
        "attention.self.query_proj",
        "attention.self.key_proj",
        "attention.self.value_proj",
        "attention.output.dense",
    ];
    let mut layer = projections
        .into_iter()
        .fold(Parts::default(), square)
        .and(1, &Parts::mlp(["intermediate.dense", "output.dense"], hidden_size, intermediate_size, true))
        .weight(&[4, hidden_size]);

    // The tables and norms outside the layers, in rows of the hidden size.
    let mut rows = 2 + config.count_or("type_vocab_size", 0)?;
    rows += if is_absolute { max_positions } else { 0 };
    rows += if mentions("norm_rel_ebd", "layer_norm") { 2 } else { 0 };
    if config.flag("relative_attention", false)? {
        let reach = [config.count_or("position_buckets", 0)?, config.count_or("max_relative_positions", 0)?];
        rows += 2 * reach.into_iter().find(|&reach| reach > 0).unwrap_or(max_positions);
        let shares_keys = config.flag("share_att_key", false)?;
        for (kind, name) in [("c2p", "attention.self.pos_key_proj"), ("p2c", "attention.self.pos_query_proj")]
        {
            layer = layer.when(!shares_keys && mentions("pos_att_type", kind), |parts| square(parts, name));
        }
    }
    if let kernel @ 1.. = config.count_or("conv_kernel_size", 0)? {
        rows += kernel * hidden_size / config.optional_size("conv_groups")?.unwrap_or(1) + 3;
    }

    outline.rest = Parts::default().weight(&[rows, hidden_size]);
    outline.layers_name = "encoder.layer";
    outline.layers = vec![(layer, None); config.layers("num_hidden_layers")?];
    let transform = square(Parts::default(), "cls.predictions.transform.dense");
    outline.heads = vec![
        (Head::None, Parts::default()),
        (Head::MaskedLm, transform.weight(&[2 * hidden_size + vocab_size])),
        (Head::TextClassification, square(Parts::default(), "pooler.dense")),
        (Head::QuestionAnswering, Parts::default()),
    ];
    let positions =
        if is_absolute { Positions::Learned(max_positions) } else { Positions::Rotary(max_positions) };
    Ok(Description { base_model_prefix: "deberta", ..outline.encoder(positions) })
}
