//! Models with their weights files, or known by those alone.

use std::io::Read;
use std::sync::Arc;

use super::config::Config;
use super::inventory::Inventory;
use super::outline::Outline;
use super::positions::Positions;
use super::processor::Processor;
use super::quantization::QuantizationConfig;
use super::{Model, gguf};
use crate::choice::Precision;
use crate::error::Error;
use crate::gap::printable;
use crate::text;
use crate::weights::Weights;

impl Model {
    /// A model of which only the weights are at hand. It can be [served](crate::Mode::Serve). A GGUF says what its
    /// cache is like; safetensors do not.
    ///
    /// # Errors
    /// If parts of a split GGUF are missing.
    pub fn from_weights(weights: Weights) -> Result<Self, Error> {
        let stated = gguf::read(&weights)?.unwrap_or_default();
        let positions = stated.context_length.map_or(Positions::Relative, Positions::Rotary);
        let inventory = Inventory { footprint: stated.footprint, ..Inventory::default() };
        let family = printable(stated.architecture.as_deref().unwrap_or("unknown"));
        let model = Self::new(&family, Outline::default().decoder(positions), inventory);
        Ok(Self { has_config: false, caveats: Vec::from_iter(stated.caveat), ..model }.with_weights(weights))
    }

    /// Names the family of a model that is known only by its weights.
    #[must_use]
    pub fn of_family(self, family: &str) -> Self {
        Self { family: printable(family), ..self }
    }

    /// This model with the size of its real files, which serving then counts.
    #[must_use]
    pub fn with_weights(self, weights: Weights) -> Self {
        Self { stored_as: weights.precision().or(self.stored_as), weights: Some(Arc::new(weights)), ..self }
    }

    /// This model with the `hf_quant_config.json` that ModelOpt writes beside a config. As in vLLM, a config's own
    /// `quantization_config` comes first.
    ///
    /// # Errors
    /// If it cannot be read, or is no JSON object.
    pub fn with_quantization_file(self, reader: impl Read) -> Result<Self, Error> {
        if self.is_quantized() {
            return Ok(self);
        }
        let file = Config::new(text::read_object(reader)?);
        let section = if file.get("quantization").is_some() { file.part("quantization")? } else { file };
        let quantization = QuantizationConfig::new(
            &section,
            "modelopt",
            &self.description,
            &self.inventory,
            self.stored_as,
        )?;
        Ok(Self { quantization: Some(Arc::new(quantization)), ..self })
    }

    /// This model with the `preprocessor_config.json` or `processor_config.json` beside its config, which may limit
    /// the size of images.
    ///
    /// # Errors
    /// If it cannot be read, or is no JSON object.
    pub fn with_processor_file(self, reader: impl Read) -> Result<Self, Error> {
        let Some(processor) = self.processor else { return Ok(self) };
        Ok(Self { processor: Some(processor.with_config(&Config::new(text::read_object(reader)?))?), ..self })
    }

    /// Whether it takes images among its tokens.
    pub fn has_tower(&self) -> bool {
        self.processor.is_some() || self.profile().is_some_and(|profile| profile.tower_image.is_some())
    }

    pub(crate) fn processor(&self) -> Option<Processor> {
        self.processor
    }

    /// The files' headers, if they were read.
    pub fn weights(&self) -> Option<&Weights> {
        self.weights.as_deref()
    }

    /// The type that the checkpoint's floats are stored in, if it says.
    pub fn stored_precision(&self) -> Option<Precision> {
        self.stored_as
    }

    /// Whether it was described from a config, and not from its weights alone.
    pub(crate) fn has_config(&self) -> bool {
        self.has_config
    }

    pub(crate) fn is_gguf(&self) -> bool {
        self.weights().is_some_and(Weights::is_gguf)
    }

    /// Whether its config or a file beside it says that its checkpoint is quantized.
    pub(crate) fn is_quantized(&self) -> bool {
        self.quantization.is_some() || self.profile().is_some_and(|profile| profile.quantization.is_some())
    }

    pub(crate) fn context_limit(&self) -> Option<u64> {
        match self.description.text? {
            Positions::Learned(most) | Positions::Rotary(most) => Some(most),
            Positions::Relative => None,
        }
    }
}
