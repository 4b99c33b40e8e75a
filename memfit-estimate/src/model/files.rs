//! Models with their weights files, or known by those alone.

use std::io::Read;
use std::sync::Arc;

use super::Model;
use super::config::Config;
use super::gguf::{Projector, stated};
use super::inventory::Inventory;
use super::outline::Outline;
use super::positions::Positions;
use super::processor::Processor;
use super::quantization::QuantizationConfig;
use crate::choice::Precision;
use crate::error::Error;
use crate::gap::printable;
use crate::nn::Matrix;
use crate::plan::Plan;
use crate::text;
use crate::weights::Weights;

impl Model {
    /// A model of which only the weights are at hand. It can be [served](crate::Mode::Serve). A GGUF says what its
    /// cache is like; safetensors do not.
    ///
    /// # Errors
    /// If parts of a split GGUF are missing.
    pub fn from_weights(weights: Weights) -> Result<Self, Error> {
        let stated = stated::read(&weights)?.unwrap_or_default();
        let positions = stated.context_length.map_or(Positions::Relative, Positions::Rotary);
        let inventory = Inventory { footprint: stated.footprint, ..Inventory::default() };
        let family = printable(stated.architecture.as_deref().unwrap_or("unknown"));
        let model = Self::new(&family, Outline::default().decoder(positions), inventory);
        let caveats = Vec::from_iter(stated.caveat);
        Ok(Self { has_config: false, stated_depth: stated.depth, caveats, ..model }.with_weights(weights))
    }

    /// This GGUF with the `mmproj` file that llama.cpp loads beside it, to read images or sound.
    #[must_use]
    pub fn with_projector(self, weights: &Weights) -> Self {
        Self { projector: Some(Projector::read(weights)), ..self }
    }

    pub(crate) fn projector(&self) -> Option<Projector> {
        self.projector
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

    /// What its `files` take once they are loaded. An unquantized checkpoint is cast to the job's precision.
    pub(crate) fn files_as_loaded(&self, files: &Weights, plan: &Plan) -> u64 {
        let is_cast = files.precision().is_some_and(|own| own != plan.precision) && !self.is_quantized();
        if is_cast { files.cast_to(plan.precision.weight_bytes()) } else { files.bytes() }
    }

    /// The type that the checkpoint's floats are stored in, if it says.
    pub fn stored_precision(&self) -> Option<Precision> {
        self.stored_as
    }

    /// Whether it was described from a config, and not from its weights alone.
    pub(crate) fn has_config(&self) -> bool {
        self.has_config
    }

    /// Whether its weights are a GGUF.
    pub fn is_gguf(&self) -> bool {
        self.weights().is_some_and(Weights::is_gguf)
    }

    /// Whether its config or a file beside it says that its checkpoint is quantized.
    pub(crate) fn is_quantized(&self) -> bool {
        self.quantization.is_some() || self.profile().is_some_and(|profile| profile.quantization.is_some())
    }

    /// The method that its checkpoint is quantized by, such as `gptq`.
    pub(crate) fn quantization_method(&self) -> Option<&str> {
        self.quantization.as_deref().map(QuantizationConfig::method)
    }

    /// Whether vLLM has no kernels for its checkpoint on an older card.
    pub(crate) fn needs_ampere(&self) -> bool {
        self.quantization.as_deref().is_some_and(QuantizationConfig::needs_ampere)
    }

    /// Each quantized matrix whose inputs share their scales in groups, with the size of those.
    pub(crate) fn quantized_groups(&self) -> impl Iterator<Item = (&Matrix, u64)> {
        let group_of = |path| self.quantization.as_ref()?.group_of(path);
        self.inventory.matrices.iter().filter_map(move |matrix| Some((matrix, group_of(&matrix.path)?)))
    }

    /// Whether its checkpoint has vLLM keep the cache in fp8.
    pub(crate) fn asks_for_fp8_cache(&self) -> bool {
        self.quantization.as_deref().is_some_and(QuantizationConfig::asks_for_fp8_cache)
    }

    pub(crate) fn context_limit(&self) -> Option<u64> {
        match self.description.text? {
            Positions::Learned(most) | Positions::Rotary(most) => Some(most),
            Positions::Relative => None,
        }
    }
}
