//! The fields that transformers reads in the config of any family: `configuration_utils.py`, `cache_utils.py` and
//! `generation/configuration_utils.py`.

use super::caveat::When;
use super::class;
use super::config::Config;
use super::description::Description;
use super::inventory::Inventory;
use super::positions::Positions;
use crate::choice::Attention;
use crate::error::Error;
use crate::gap::{Gap, Part, config_field, printable};
use crate::suggest::plain;

/// Applies them to what a `family` has made of the config, or notes that they are not modelled.
pub(super) fn apply(
    config: &Config,
    family: &str,
    description: &mut Description,
    inventory: &Inventory,
) -> Result<(), Error> {
    let text = config.text_part()?;
    note_remote_code(config, family)?;
    class::note_foreign(config, family, description)?;
    note_layers(&text, inventory)?;
    stretch_positions(&text, family, description)?;
    note_generation(config)?;
    if description.is_transformer {
        description.attention = attention(config, description);
        // Only eager attention has weights to return.
        config.more_if_true("output_attentions", When::Attention(Attention::Eager))?;
        if config.flag("gradient_checkpointing", false)? {
            let gap = Gap::less(config_field("gradient_checkpointing"), Part::Activations);
            config.not_modelled(gap, When::TrainingWithoutCheckpointing);
        }
    }
    if inventory.has_experts() && !description.is_outline {
        text.more_if_true("output_router_logits", When::InTransformers)?;
        if config.get("experts_implementation").is_some_and(|name| name != "grouped_mm" && name != "auto") {
            let gap = Gap::either(config_field("experts_implementation"), Part::Activations);
            config.not_modelled(gap, When::InTransformers);
        }
    }
    // `generate` keeps those of every step. A convolutional network's are saved for its backward pass anyway.
    let when = if description.is_transformer { When::Generating } else { When::NotTraining };
    config.more_if_true("output_hidden_states", when)?;
    description.output_hidden_states = config.flag("output_hidden_states", false)?;
    Ok(())
}

pub(super) fn stretch_positions(
    text: &Config,
    family: &str,
    description: &mut Description,
) -> Result<(), Error> {
    match description.text.map(|positions| positions.scaled(text)).transpose()? {
        // Gemma 3 states its length after scaling, and vLLM scales its table once more.
        Some(Positions::Rotary(rows)) if family.starts_with("gemma3") => description.rope_rows = Some(rows),
        stretched => description.text = stretched,
    }
    Ok(())
}

/// The attention that the config asks for. transformers ignores the same field with an underscore in front.
fn attention(config: &Config, description: &Description) -> Option<Attention> {
    const FIELD: &str = "attn_implementation";
    let gap = Gap::either(config_field(FIELD), Part::Activations);
    match config.get(FIELD)?.as_str() {
        Some("eager") => Some(Attention::Eager),
        Some("sdpa") => None,
        Some("flash_attention_2") if description.has_flash => {
            config.not_modelled(gap, When::FlashInFp32);
            Some(Attention::Flash)
        }
        _ => {
            config.not_modelled(gap, When::InTransformers);
            None
        }
    }
}

/// A repository may bring code of its own. In a `modeling` file and under the family's own class names, that is the
/// code from before transformers took the family in. Anything else is another network.
pub(super) fn note_remote_code(config: &Config, family: &str) -> Result<(), Error> {
    let map = config.part("auto_map")?;
    let family = plain(family.trim_end_matches("_text"));
    let is_the_familys = |path: &str| {
        let (file, class) = path.rsplit_once('.').unwrap_or_default();
        let is_a_head = |rest: &str| {
            ["for", "model", "lmhead", "text", "encoder"].iter().any(|head| rest.starts_with(head))
        };
        file.contains("modeling") && plain(class).strip_prefix(&family).is_some_and(is_a_head)
    };
    let models = map.names().into_iter().filter(|name| name.starts_with("AutoModel"));
    let mut paths = models.filter_map(|name| map.get(name)?.as_str());
    if let Some(path) = paths.find(|path| !is_the_familys(path)) {
        let what = format!("the code that {} names ({})", config_field("auto_map"), printable(path));
        config.not_modelled(Gap::either(what, Part::Everything), When::Always);
    }
    Ok(())
}

/// Some fields shape the layers or their cache even in a family whose own code never looks at them.
fn note_layers(config: &Config, inventory: &Inventory) -> Result<(), Error> {
    let is_unread = |field: &str| config.unread().any(|name| name == field);
    if is_unread("per_layer_config") {
        config.not_modelled(Gap::either(config_field("per_layer_config"), Part::Everything), When::Always);
    }
    let mut layers = inventory.footprint.iter().flat_map(|footprint| &footprint.layers);
    if is_unread("layer_types") {
        let are_all_full =
            config.texts("layer_types")?.iter().flatten().all(|&kind| kind == "full_attention");
        if !are_all_full || layers.any(|layer| layer.span().window().is_some()) {
            config
                .not_modelled(Gap::either(config_field("layer_types"), Part::Cache), When::CachingBeyond(0));
        }
    } else if is_unread("sliding_window")
        && !["use_sliding_window", "layer_types"].iter().any(|field| config.was_asked_for(field))
        && let Some(window) = config.get("sliding_window").and_then(|size| size.as_u64())
    {
        config.not_modelled(
            Gap::less(config_field("sliding_window"), Part::Cache),
            When::CachingBeyond(window),
        );
    }
    Ok(())
}

/// Older configs hold the settings of `generate`, which is modelled as greedy and with a growing cache.
pub(super) fn note_generation(config: &Config) -> Result<(), Error> {
    for field in ["num_beams", "num_return_sequences"] {
        if config.count_or(field, 1)? > 1 {
            config.not_modelled(Gap::more(config_field(field)), When::Generating);
        }
    }
    // `generate` takes "hybrid" to mean its default.
    if config.text("cache_implementation")?.is_some_and(|name| !["dynamic", "hybrid"].contains(&name)) {
        config.not_modelled(Gap::either(config_field("cache_implementation"), Part::Cache), When::Generating);
    }
    Ok(())
}
