//! Models with their weights files, or known by those alone.

use std::io::Read;
use std::sync::Arc;

use super::outline::Outline;
use super::{Config, Description, Input, Model, Packing, Positions, text};
use crate::gap::printable;
use crate::{Error, Precision, Weights};

impl Model {
    /// A model of which only the weights are at hand. It can be [served](crate::Mode::Serve). A GGUF says what its
    /// cache is like; safetensors do not.
    ///
    /// # Errors
    /// If parts of a split GGUF are missing.
    pub fn from_weights(weights: Weights) -> Result<Self, Error> {
        let stated = weights.stated()?;
        let positions =
            stated.as_ref().and_then(|it| it.context).map_or(Positions::Relative, Positions::Rotary);
        let (family, footprint, caveat) = stated
            .map_or(("unknown".to_owned(), None, None), |it| (it.architecture, it.footprint, it.caveat));
        let description = Description { footprint, ..Outline::default().decoder(positions) };
        let model = Self { has_config: false, ..Self::described("", description) };
        Ok(model.of_family(&family).with_caveats(caveat.into_iter().collect()).with_weights(weights))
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
        if self.packing.is_some() {
            return Ok(self);
        }
        let file = Config::new(text::read_object(reader)?);
        let section = if file.get("quantization").is_some() { file.part("quantization")? } else { file };
        let packing = Packing::from_section(&section, "modelopt", &self)?;
        Ok(Self { packing: Some(Arc::new(packing)), ..self })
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

    pub(crate) fn packing(&self) -> Option<&Packing> {
        self.packing.as_deref()
    }

    pub(crate) fn context_limit(&self) -> Option<u64> {
        match self.description.input {
            Input::Tokens(Positions::Learned(most) | Positions::Rotary(most)) => Some(most),
            _ => None,
        }
    }
}
