//! Two linear layers with an activation between them.

use super::activation::Activation;
use crate::nn::Linear;
use crate::tensor::Tensor;

pub(crate) struct Mlp {
    pub(crate) fc1: Linear,
    pub(crate) activation: Activation,
    pub(crate) fc2: Linear,
}

impl Mlp {
    pub(crate) fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_consuming(x.clone())
    }

    /// The same, for a caller that lets go of the input once the first layer has read it.
    pub(crate) fn forward_consuming(&self, mut x: Tensor) -> Tensor {
        x = self.fc1.forward(&x);
        x = self.activation.apply(&x);
        self.fc2.forward(&x)
    }
}
