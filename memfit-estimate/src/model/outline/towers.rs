//! A language model with outlined encoders for images or sound in front. Only text goes through it.

use super::parts::Parts;
use crate::choice::Head;
use crate::model::description::Description;
use crate::nn::{Architecture, Linear, Network, Pass, Scope, Transformer};
use crate::tensor::Tensor;

/// Puts the `text` model at the path `language_model`, behind `towers` that are each given with their path.
pub(in crate::model) fn with_towers(
    text: Description,
    language_model: &'static str,
    towers: Vec<(&'static str, Parts)>,
) -> Description {
    Description {
        architecture: Box::new(Multimodal { towers, text: text.architecture }),
        base_model_prefix: language_model,
        is_outline: true,
        heads: vec![Head::CausalLm],
        ..text
    }
}

#[derive(Debug)]
struct Multimodal {
    towers: Vec<(&'static str, Parts)>,
    text: Box<dyn Architecture>,
}

struct TextOnly {
    _towers: Vec<Linear>,
    text: Box<dyn Network>,
}

impl Architecture for Multimodal {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        Box::new(TextOnly {
            _towers: self.towers.iter().flat_map(|(path, parts)| parts.load(&scope.tower(path))).collect(),
            text: self.text.load(scope),
        })
    }
}

impl Network for TextOnly {
    fn forward(&self, pass: &Pass) -> Vec<Tensor> {
        self.text.forward(pass)
    }

    fn as_transformer(&self) -> Option<&dyn Transformer> {
        self.text.as_transformer()
    }
}
