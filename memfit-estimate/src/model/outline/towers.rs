//! A language model with an outlined encoder for images in front. Only text goes through it.

use super::parts::Parts;
use crate::choice::Head;
use crate::model::description::Description;
use crate::nn::{Architecture, Linear, Network, Pass, Scope, Transformer};
use crate::tensor::Tensor;

/// Puts the `text` model at the path `language_model`, behind a `tower` that is given with its path.
pub(in crate::model) fn with_tower(
    text: Description,
    language_model: &'static str,
    tower: (&'static str, Parts),
) -> Description {
    Description {
        architecture: Box::new(Multimodal { tower, text: text.architecture }),
        base_model_prefix: language_model,
        is_outline: true,
        heads: vec![Head::ImageTextToText, Head::CausalLm],
        ..text
    }
}

#[derive(Debug)]
struct Multimodal {
    tower: (&'static str, Parts),
    text: Box<dyn Architecture>,
}

struct TextOnly {
    _tower: Vec<Linear>,
    text: Box<dyn Network>,
}

impl Architecture for Multimodal {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        Box::new(TextOnly {
            _tower: self.tower.1.load(&scope.tower(self.tower.0)),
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
