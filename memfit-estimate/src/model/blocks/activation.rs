//! Activation functions, by their names in a config (`activations.py`).

use crate::error::Error;
use crate::gap::{Gap, Part, config_field};
use crate::model::caveat::When;
use crate::model::config::Config;
use crate::tensor::{Scalar, Tensor};

/// Functions that cost the same are one variant. Those that transformers writes out in Python save
/// several tensors, where one kernel saves one.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Activation {
    SavingInput,
    SavingOutput,
    NewGelu,
    FastGelu,
    QuickGelu,
    SquaredRelu,
}

const NAMES: &[(&str, Activation)] = &[
    ("silu", Activation::SavingInput),
    ("swish", Activation::SavingInput),
    ("gelu", Activation::SavingInput),
    ("gelu_pytorch_tanh", Activation::SavingInput),
    ("mish", Activation::SavingInput),
    ("leaky_relu", Activation::SavingInput),
    ("relu6", Activation::SavingInput),
    ("hardswish", Activation::SavingInput),
    ("relu", Activation::SavingOutput),
    ("tanh", Activation::SavingOutput),
    ("sigmoid", Activation::SavingOutput),
    ("gelu_new", Activation::NewGelu),
    ("gelu_accurate", Activation::NewGelu),
    ("gelu_fast", Activation::FastGelu),
    ("quick_gelu", Activation::QuickGelu),
    ("relu2", Activation::SquaredRelu),
];
/// transformers' other functions. They are counted as one kernel, and all but `linear` take at least that.
const UNDESCRIBED: [&str; 8] =
    ["gelu_10", "gelu_python", "gelu_python_tanh", "laplace", "linear", "prelu", "sqrtsoftplus", "xielu"];

impl Activation {
    pub(in crate::model) fn read(config: &Config, field: &'static str, default: &str) -> Result<Self, Error> {
        Self::named(config, field, config.text(field)?.unwrap_or(default))
    }

    pub(in crate::model) fn named(config: &Config, field: &'static str, name: &str) -> Result<Self, Error> {
        if UNDESCRIBED.contains(&name) {
            let what = format!("{name}, in {}", config_field(field));
            let gap = if name == "linear" { Gap::less(what, Part::Activations) } else { Gap::more(what) };
            config.not_modelled(gap, When::InTransformers);
            return Ok(Self::SavingInput);
        }
        let found = NAMES.iter().find(|&&(known, _)| known == name);
        found
            .map(|&(_, activation)| activation)
            .ok_or_else(|| Error::unknown(field, name, NAMES.iter().map(|row| row.0)))
    }

    pub(crate) fn apply(self, x: &Tensor) -> Tensor {
        match self {
            Self::SavingInput => x.activation_saving_input(),
            Self::SavingOutput => x.activation_saving_output(),
            Self::NewGelu => x * Scalar * (((x + x.pow() * Scalar) * Scalar).then(Tensor::tanh) + Scalar),
            Self::FastGelu => {
                x * Scalar * ((x * Scalar * (x * Scalar * x + Scalar)).then(Tensor::tanh) + Scalar)
            }
            Self::QuickGelu => x * (x * Scalar).then(Tensor::activation_saving_output),
            Self::SquaredRelu => x.activation_saving_output().pow(),
        }
    }
}
