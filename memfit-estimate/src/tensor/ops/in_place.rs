//! Operators that write into their input. They take no memory, unless the backward pass needs what they overwrite.

use crate::tensor::Tensor;
use crate::tensor::autograd::Op;

impl Tensor {
    /// `+=`.
    pub(crate) fn add_in_place(&self, other: &Self) -> Self {
        Op::new([self, other]).finish(self.detach(), |grad, _| [Some(grad.clone()), Some(grad.clone())])
    }

    /// ReLU, whose derivative needs only its output.
    pub(crate) fn relu_in_place(&self) -> Self {
        let mut op = Op::new([self]);
        op.save(self);
        op.finish(self.detach(), |grad, saved| [Some(saved[0].broadcast_with(grad))])
    }

    /// ReLU6, SiLU or hard swish. Autograd keeps a copy of the input, so in training nothing is gained.
    pub(crate) fn activation_in_place(&self) -> Self {
        let mut op = Op::new([self]);
        if op.is_recorded() {
            op.save(&self.empty_like());
        }
        op.finish(self.detach(), |grad, saved| [Some(grad.broadcast_with(&saved[0]))])
    }

    /// Dropout, which here saves its noise in the input's type.
    pub(crate) fn dropout_in_place(&self) -> Self {
        let mut op = Op::new([self]);
        if self.device().is_training() {
            op.save(&self.empty_like());
        }
        op.finish(self.detach(), |grad, _| [Some(grad.empty_like())])
    }
}
