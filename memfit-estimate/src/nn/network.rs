//! The two sides of a model: its description, and its forward pass.

use std::cell::RefCell;

use super::options::LoadOptions;
use super::parameters::Parameters;
use super::pass::Pass;
use super::scope::Scope;
use crate::script::Kind;
use crate::tensor::{DType, Device, Tensor};

/// A layer with its weights on the card. As in Python, its input lives until it returns.
pub(crate) type Module = Box<dyn Fn(&Tensor) -> Tensor>;

/// A model's description, from which its weights can be made.
pub(crate) trait Architecture: std::fmt::Debug + Send + Sync {
    /// Makes the weights, in the order in which `model.cuda()` would move them.
    fn load(&self, scope: &Scope) -> Box<dyn Network>;
}

impl dyn Architecture {
    /// Puts the model on `device`.
    pub(crate) fn load_on(&self, device: &Device, options: &LoadOptions) -> (Box<dyn Network>, Parameters) {
        let parameters = RefCell::default();
        let network = device.making(Kind::Weights, || self.load(&Scope::root(device, options, &parameters)));
        let mut parameters: Parameters = parameters.into_inner();
        for [_as_loaded, weight] in parameters.uncast.drain(..) {
            device.making(Kind::Weights, || weight.materialize());
        }
        (network, parameters)
    }
}

/// A model with its weights on the card.
pub(crate) trait Network {
    /// The output of each head.
    fn forward(&self, pass: &Pass) -> Vec<Tensor>;

    fn as_transformer(&self) -> Option<&dyn Transformer> {
        None
    }

    fn as_lightning_module(&self) -> Option<&dyn LightningModule> {
        None
    }
}

/// A network that has its own batch and loss.
pub(crate) trait LightningModule {
    /// All that a batch of images like these puts on the card.
    fn batch(&self, images: &Tensor) -> Vec<Tensor>;

    /// The loss on such a batch, for weights of `dtype`.
    fn training_step(&self, batch: &[Tensor], dtype: DType) -> Tensor;
}

/// A network whose head can be run on some of the tokens alone.
pub(crate) trait Transformer {
    /// The encoder, if there is one before the decoder.
    fn encode(&self, _pass: &Pass) -> Option<Tensor> {
        None
    }

    /// The forward pass up to the head.
    fn hidden_states(&self, pass: &Pass) -> Tensor;

    /// The head.
    fn logits(&self, hidden_states: &Tensor) -> Tensor;
}

impl<T: Transformer> Network for T {
    fn forward(&self, pass: &Pass) -> Vec<Tensor> {
        pass.set_encoder_output(self.encode(pass));
        let hidden_states = self.hidden_states(pass);
        pass.set_last_hidden_state(&hidden_states);
        vec![self.logits(&hidden_states)]
    }

    fn as_transformer(&self) -> Option<&dyn Transformer> {
        Some(self)
    }
}
