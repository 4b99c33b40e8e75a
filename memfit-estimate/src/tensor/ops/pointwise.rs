//! Arithmetic and activation functions, element by element.

use std::ops::{Add, Mul};

use crate::tensor::Tensor;
use crate::tensor::autograd::Op;
use crate::tensor::layout::Layout;

/// A Python number in a formula. Its value makes no difference to memory.
#[derive(Clone, Copy)]
pub(crate) struct Scalar;

impl Tensor {
    /// The result of a pointwise operator on two tensors, off the tape.
    pub(crate) fn broadcast_with(&self, other: &Self) -> Self {
        Self::with_layout(
            self.device(),
            Layout::shared_pointwise([&self.layout, &other.layout]),
            self.dtype.promote(other.dtype),
        )
    }

    fn plus(&self, other: &Self) -> Self {
        Op::new([self, other])
            .finish(self.broadcast_with(other), |grad, _| [Some(grad.clone()), Some(grad.clone())])
    }

    /// Each factor is saved only if the other needs a gradient.
    fn times(&self, other: &Self) -> Self {
        let mut op = Op::new([self, other]);
        let [for_self, for_other] = op.needs();
        if for_other {
            op.save(self);
        }
        if for_self {
            op.save(other);
        }
        op.finish(self.broadcast_with(other), move |grad, saved| {
            let of_other = for_other.then(|| grad * &saved[0]);
            let of_self = for_self.then(|| grad * &saved[saved.len() - 1]);
            [of_self, of_other]
        })
    }

    fn plus_scalar(&self, _: &Scalar) -> Self {
        self.copied_into(self.empty_like())
    }

    fn times_scalar(&self, _: &Scalar) -> Self {
        Op::new([self]).finish(self.empty_like(), |grad, _| [Some(grad.empty_like())])
    }

    pub(crate) fn neg(&self) -> Self {
        self * Scalar
    }

    /// To the power of a number.
    pub(crate) fn pow(&self) -> Self {
        let base = self.autocast_up();
        let mut op = Op::new([&base]);
        op.save(&base);
        op.finish(base.empty_like(), |grad, saved| {
            let lower_power = saved[0].empty_like();
            [Some(grad * (&lower_power * Scalar))]
        })
    }

    pub(crate) fn rsqrt(&self) -> Self {
        self.autocast_up().saving_output(|grad, output| {
            let cube = output.empty_like();
            grad * Scalar * cube
        })
    }

    /// A one-kernel function whose derivative needs its input: SiLU, GELU, Mish.
    pub(crate) fn activation_saving_input(&self) -> Self {
        let mut op = Op::new([self]);
        op.save(self);
        op.finish(self.empty_like(), |grad, saved| [Some(grad.broadcast_with(&saved[0]))])
    }

    /// A one-kernel function whose derivative needs its output: ReLU, tanh, sigmoid.
    pub(crate) fn activation_saving_output(&self) -> Self {
        self.saving_output(Self::broadcast_with)
    }

    pub(crate) fn tanh(&self) -> Self {
        self.activation_saving_output()
    }

    fn saving_output(&self, backward: fn(&Self, &Self) -> Self) -> Self {
        let mut op = Op::new([self]);
        let output = self.empty_like();
        op.save(&output);
        op.finish(output, move |grad, saved| [Some(backward(grad, &saved[0]))])
    }

    /// `self - other`. Going back, the second gradient is negated.
    pub(crate) fn minus(&self, other: &Self) -> Self {
        let op = Op::new([self, other]);
        let [_, for_other] = op.needs();
        op.finish(self.broadcast_with(other), move |grad, _| {
            [Some(grad.clone()), for_other.then(|| grad.neg())]
        })
    }

    /// The exponential, which autocast takes in 32 bits.
    pub(crate) fn exp(&self) -> Self {
        self.autocast_up().activation_saving_output()
    }

    pub(crate) fn sigmoid(&self) -> Self {
        self.activation_saving_output()
    }
}

/// Implements an operator for owned and borrowed operands. An owned one is freed once it is used.
macro_rules! operator {
    ($trait:ident::$name:ident($($right:ty),+) = $method:ident) => {
        $(
            impl $trait<$right> for Tensor {
                type Output = Tensor;

                fn $name(self, right: $right) -> Tensor {
                    self.$method(std::borrow::Borrow::borrow(&right))
                }
            }

            impl $trait<$right> for &Tensor {
                type Output = Tensor;

                fn $name(self, right: $right) -> Tensor {
                    self.$method(std::borrow::Borrow::borrow(&right))
                }
            }
        )+
    };
}

operator!(Add::add(Tensor, &Tensor) = plus);
operator!(Mul::mul(Tensor, &Tensor) = times);
operator!(Add::add(Scalar) = plus_scalar);
operator!(Mul::mul(Scalar) = times_scalar);
