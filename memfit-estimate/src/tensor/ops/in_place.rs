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

    /// `*=` by a number.
    pub(crate) fn scale_in_place(&self) -> Self {
        Op::new([self]).finish(self.detach(), |grad, _| [Some(grad.empty_like())])
    }

    /// `self[...] = part`. Going back, `CopySlices` copies the whole gradient, and then that of the part.
    pub(crate) fn assign_part(&self, part: &Self) -> Self {
        let shape = part.layout.clone();
        Op::new([self, part]).finish(self.detach(), move |grad, _| {
            let of_whole = grad.new_empty(grad.shape());
            let of_part = grad.new_empty(shape.shape());
            let _zeros = of_part.empty_like();
            [Some(of_whole), Some(of_part)]
        })
    }

    /// This tensor, with `others` saved until its gradient is ready. It stands for operators that are skipped.
    pub(crate) fn saving(&self, others: impl IntoIterator<Item = Self>) -> Self {
        let mut op = Op::new([self]);
        others.into_iter().for_each(|other| op.save(&other));
        op.finish(self.detach(), |grad, _| [Some(grad.clone())])
    }

    /// This tensor, which `source` went into by operators that are not on the tape. So `source` gets a gradient.
    pub(crate) fn depending_on(&self, source: &Self) -> Self {
        if !source.needs_grad() {
            return self.clone();
        }
        let shape = source.layout.clone();
        let dtype = source.dtype;
        Op::new([self, source]).finish(self.detach(), move |grad, _| {
            [Some(grad.clone()), Some(Self::empty(grad.device(), shape.shape(), dtype))]
        })
    }
}
