//! Language models with encoders for images or sound in front. Those towers are outlined.

use super::outlined::{gemma4, qwen3_next, towers, windowed};
use super::{gemma2, moe, qwen};
use crate::error::Error;
use crate::model::config::Config;
use crate::model::description::Description;
use crate::model::outline::{Parts, with_towers};

const LANGUAGE_MODEL: &str = "model.language_model";

type Text = fn(&Config) -> Result<Description, Error>;

pub(super) fn gemma3(config: &Config) -> Result<Description, Error> {
    let text = config.text_part()?;
    let description = gemma2::gemma3_text(&text)?;
    let vision = towers::siglip(config, text.size("hidden_size")?)?;
    Ok(with_towers(description, LANGUAGE_MODEL, vec![("model.vision_tower", vision)]))
}

pub(super) fn gemma4(config: &Config) -> Result<Description, Error> {
    let text = config.text_part()?;
    let description = gemma4::text(&text)?;
    let hidden_size = text.size("hidden_size")?;
    let vision = ("model.vision_tower", towers::gemma4_vision(config, hidden_size)?);
    let audio = ("model.audio_tower", towers::gemma4_audio(config, hidden_size)?);
    Ok(with_towers(description, LANGUAGE_MODEL, vec![vision, audio]))
}

pub(super) fn llama4(config: &Config) -> Result<Description, Error> {
    let text = config.text_part()?;
    let description = windowed::llama4_text(&text)?;
    let vision = towers::llama4_vision(config, text.size("hidden_size")?)?;
    Ok(with_towers(description, "language_model.model", vec![("vision_model", vision)]))
}

pub(super) fn qwen2_vl(config: &Config) -> Result<Description, Error> {
    qwen_vl(config, qwen::qwen2, towers::qwen2_vision)
}

pub(super) fn qwen2_5_vl(config: &Config) -> Result<Description, Error> {
    qwen_vl(config, qwen::qwen2, towers::qwen2_5_vision)
}

pub(super) fn qwen3_vl(config: &Config) -> Result<Description, Error> {
    qwen_vl(config, qwen::qwen3, towers::qwen3_vision)
}

pub(super) fn qwen3_vl_moe(config: &Config) -> Result<Description, Error> {
    qwen_vl(config, moe::qwen3_moe, towers::qwen3_vision)
}

pub(super) fn qwen3_5(config: &Config) -> Result<Description, Error> {
    qwen_vl(config, qwen3_next::qwen3_5, towers::qwen3_5_vision)
}

pub(super) fn qwen3_5_moe(config: &Config) -> Result<Description, Error> {
    qwen_vl(config, qwen3_next::qwen3_5_moe, towers::qwen3_5_vision)
}

/// `visual` gets the vision section of the config.
fn qwen_vl(
    config: &Config,
    text: Text,
    visual: fn(&Config) -> Result<Parts, Error>,
) -> Result<Description, Error> {
    let description = text(&config.text_part()?)?;
    let visual = visual(&config.part("vision_config")?)?;
    Ok(with_towers(description, LANGUAGE_MODEL, vec![("model.visual", visual)]))
}
