//! Matrix products, with cuBLAS's workspace: `Linear.cpp`, `LinearAlgebra.cpp` and `cuda/Blas.cpp`.

use crate::tensor::autograd::Op;
use crate::tensor::layout::Layout;
use crate::tensor::{Device, Tensor};

/// cuBLASLt's workspace, for a product with a bias.
const BIASED_WORKSPACE: u64 = 1 << 20;

impl Device {
    /// A product into memory that the caller has already.
    pub(super) fn mm_in_place(&self) {
        self.borrow_workspace(&[self.chip.cublas_workspace()]);
    }
}

impl Tensor {
    /// `F.linear`, with a weight of `[outputs, inputs]`.
    pub(crate) fn linear(&self, weight: &Self, bias: Option<&Self>) -> Self {
        let bias = bias.map(Self::autocast_down);
        let weight = weight.autocast_down();
        let input = self.autocast_down();
        match bias {
            // The order of the two views is the order in which their gradients are handled.
            Some(bias) if input.shape().len() > 2 => {
                input.flatten_rows().mm(&weight.t(), Some(&bias)).unflatten_rows(&input)
            }
            _ => input.matmul_2d(&weight.t(), bias.as_ref()),
        }
    }

    /// `torch.addmm` over the rows of this tensor, with a weight of `[inputs, outputs]`.
    pub(crate) fn addmm(&self, weight: &Self, bias: Option<&Self>) -> Self {
        let rows = self.flatten_rows();
        let weight = weight.autocast_down();
        let rows = rows.autocast_down();
        rows.mm(&weight, bias.map(Self::autocast_down).as_ref()).unflatten_rows(self)
    }

    /// `grouped_mm`: each of these rows times one expert's matrix, which has so many `outputs`. Autocast has no say.
    ///
    /// Before Ampere, transformers' `_grouped_mm_fallback` runs instead, which computes both gradients in any case.
    pub(crate) fn grouped_mm(&self, weights: &Self, outputs: u64) -> Self {
        let is_fallback = self.device().chip.predates_ampere();
        let input = self.to(weights.dtype);
        let mut op = Op::new([&input, weights]);
        let [for_input, for_weights] = op.needs();
        if for_weights || is_fallback {
            op.save(&input);
        }
        let grouped_mm = |like: &Self, shape: &[u64]| {
            let result = like.new_empty(shape);
            like.device().borrow_workspace(&[like.device().chip.cublas_workspace()]);
            result
        };
        op.save(weights);
        let input_layout = input.layout.clone();
        let weights_layout = weights.layout.clone();
        op.finish(grouped_mm(&input, &[input.rows(), outputs]), move |grad, _| {
            if is_fallback {
                let of_input = grad.new_empty(input_layout.shape());
                let of_weights = grouped_mm(grad, weights_layout.shape());
                return [for_input.then_some(of_input), for_weights.then_some(of_weights)];
            }
            let of_weights = for_weights.then(|| grouped_mm(grad, weights_layout.shape()));
            [for_input.then(|| grouped_mm(grad, input_layout.shape())), of_weights]
        })
    }

    /// `torch.linalg.solve_triangular` of these square matrices, for the right-hand sides `other`.
    pub(crate) fn solve_triangular(&self, other: &Self) -> Self {
        let mut op = Op::new([self, other]);
        op.save(self);
        let solution = other.new_empty(other.shape());
        op.save(&solution);
        op.finish(solution, |grad, saved| {
            let of_other = grad.new_empty(grad.shape());
            let product = saved[0].new_empty(saved[0].shape());
            grad.device().mm_in_place();
            [Some(product.then(Self::neg).then(Self::empty_like)), Some(of_other)]
        })
    }

    /// `torch.baddbmm` onto this frozen weight, of two thin factors.
    pub(crate) fn baddbmm(&self, up: &Self, down: &Self) -> Self {
        let mut op = Op::new([up, down]);
        op.save(up);
        op.save(down);
        let sum = self.empty_like();
        self.device().borrow_workspace(&[self.device().chip.cublas_workspace()]);
        op.finish(sum, |_, saved| [0, 1].map(|which| Some(saved[which].empty_like())))
    }

    /// `torch.matmul` of two `[batch, heads, rows, columns]` tensors. Folding the batch and the heads
    /// into one dimension copies an operand that was transposed between them.
    pub(crate) fn matmul(&self, other: &Self) -> Self {
        let right = other.autocast_down();
        let left = self.autocast_down();
        let [batch, heads, rows, inner] = left.dims();
        let left_stack = left.reshape(&[batch * heads, rows, inner]);
        let right_stack = right.reshape(&[batch * heads, inner, right.columns()]);
        left_stack.mm(&right_stack, None).reshape(&[batch, heads, rows, right.columns()])
    }

    /// The product of this tensor's rows with a matrix, as it is: autocast has no say.
    pub(crate) fn matmul_2d(&self, matrix: &Self, bias: Option<&Self>) -> Self {
        if self.shape().len() == 2 {
            return self.mm(matrix, bias);
        }
        self.flatten_rows().mm(matrix, bias).unflatten_rows(self)
    }

    /// `mm`, `bmm` or `addmm`. Each factor is saved only if the other needs a gradient.
    pub(crate) fn mm(&self, right: &Self, bias: Option<&Self>) -> Self {
        let mut op = Op::with_optional([bias, Some(self), Some(right)]);
        let [_, for_left, for_right] = op.needs();
        if for_right {
            op.save(self);
        }
        if for_left {
            op.save(right);
        }
        let output = self.with_columns(right.columns());
        let biased = bias.is_some();
        call_blas(&[self, right], biased && right.shape().iter().all(|&size| size > 1));

        let [left, right] = [self.layout.clone(), right.layout.clone()];
        op.finish(output, move |grad, saved| {
            let of_left = || for_left.then(|| grad.factor_gradient(&left, &saved[saved.len() - 1]));
            let of_right = || for_right.then(|| grad.factor_gradient(&right, &saved[0]));
            if biased {
                [Some(grad.clone()), of_left(), of_right()]
            } else {
                let of_right = of_right();
                [None, of_left(), of_right]
            }
        })
    }

    /// The gradient of one factor, from this gradient of the product and the other factor.
    /// A transposed matrix gets a transposed gradient, so that a weight's needs no copy.
    fn factor_gradient(&self, factor: &Layout, other: &Self) -> Self {
        let gradient = match (factor.shape(), factor.strides()) {
            (&[rows, columns], &[1, stride]) if stride == rows => self.new_empty(&[columns, rows]).t(),
            (shape, _) => self.new_empty(shape),
        };
        call_blas(&[self, other], false);
        gradient
    }
}

/// What a call holds while it runs: a workspace, and a copy of each operand that cuBLAS cannot read
/// because neither its rows nor its columns are contiguous.
fn call_blas(operands: &[&Tensor; 2], biased: bool) {
    let _copies = operands.map(|operand| {
        let shape = operand.shape();
        let strides = operand.layout.strides();
        let last = operand.last_dim();
        let readable = |inner: usize, outer: usize| {
            (strides[inner] == 1 || shape[inner] == 1)
                && (strides[outer] >= shape[inner] || shape[outer] == 1)
        };
        (!readable(last, last - 1) && !readable(last - 1, last)).then(|| operand.new_empty(shape))
    });
    let device = operands[0].device();
    device.borrow_workspace(&[if biased { BIASED_WORKSPACE } else { device.chip.cublas_workspace() }]);
}
