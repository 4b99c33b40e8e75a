//! Language models with a tower for images in front.

use std::sync::Arc;

use super::{gemma2, gemma4, llama, moe, qwen, qwen3_5};
use crate::choice::Head;
use crate::error::Error;
use crate::model::config::Config;
use crate::model::decoder::{Decoder, Tower};
use crate::model::description::Description;
use crate::model::processor::Processor;
use crate::model::towers::{Gemma4Tower, Pixtral, QwenGeneration, QwenTower, Siglip};

fn describe(text: Decoder, (tower, processor): (impl Tower + 'static, Option<Processor>)) -> Description {
    Description {
        base_model_prefix: "model.language_model",
        heads: vec![Head::ImageTextToText, Head::CausalLm, Head::None],
        processor,
        encoder: tower.encoder(),
        ..Decoder { tower: Some(Arc::new(tower)), ..text }.describe()
    }
}

/// transformers has this head for few of these families.
fn with_classifier(mut description: Description) -> Description {
    description.heads.push(Head::TextClassification);
    description
}

pub(super) fn gemma3(config: &Config) -> Result<Description, Error> {
    let text = gemma2::gemma3_decoder(&config.text_part()?)?;
    let tower = Siglip::read(config, text.sizes.hidden_size)?;
    // With a tower, the logits are never capped.
    let text = Decoder { images_are_bidirectional: [true; 2], final_logit_softcapping: false, ..text };
    Ok(with_classifier(describe(text, tower)))
}

pub(super) fn gemma4(config: &Config) -> Result<Description, Error> {
    let text = gemma4::decoder(&config.text_part()?)?;
    let tower = Gemma4Tower::read(config, text.sizes.hidden_size)?;
    Ok(describe(text, tower))
}

pub(super) fn mistral3(config: &Config) -> Result<Description, Error> {
    let text_config = config.text_part()?;
    let text = match config.part("text_config")?.text("model_type")? {
        None | Some("mistral") => llama::mistral_decoder(&text_config)?,
        Some("ministral3") => llama::ministral3_decoder(&text_config)?,
        Some(other) => return Err(Error::unknown_family(other, Vec::new())),
    };
    let tower = Pixtral::read(config, text.sizes.hidden_size)?;
    Ok(describe(text, tower))
}

pub(super) fn qwen2_vl(config: &Config) -> Result<Description, Error> {
    with_qwen_tower(config, qwen::qwen2_decoder, QwenGeneration::V2)
}

pub(super) fn qwen2_5_vl(config: &Config) -> Result<Description, Error> {
    with_qwen_tower(config, qwen::qwen2_decoder, QwenGeneration::V2_5)
}

pub(super) fn qwen3_vl(config: &Config) -> Result<Description, Error> {
    with_qwen_tower(config, qwen::qwen3_decoder, QwenGeneration::V3)
}

pub(super) fn qwen3_vl_moe(config: &Config) -> Result<Description, Error> {
    with_qwen_tower(config, |text| moe::qwen3_moe_decoder(text, false), QwenGeneration::V3)
}

pub(super) fn qwen3_5(config: &Config) -> Result<Description, Error> {
    with_qwen_tower(config, qwen3_5::dense_decoder, QwenGeneration::V3_5).map(with_classifier)
}

pub(super) fn qwen3_5_moe(config: &Config) -> Result<Description, Error> {
    with_qwen_tower(config, qwen3_5::moe_decoder, QwenGeneration::V3_5)
}

fn with_qwen_tower(
    config: &Config,
    decoder: fn(&Config) -> Result<Decoder, Error>,
    generation: QwenGeneration,
) -> Result<Description, Error> {
    let text = Decoder { has_multimodal_rope: true, ..decoder(&config.text_part()?)? };
    let tower = QwenTower::read(&config.part("vision_config")?, generation, text.sizes.hidden_size)?;
    Ok(describe(text, tower))
}
