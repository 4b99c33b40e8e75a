//! Vector norms, and the other operators that hand-written losses are made of.
//!
//! After `FunctionsManual.cpp` and `Loss.cpp`.

use crate::tensor::autograd::Op;
use crate::tensor::{DType, Scalar, Tensor};

impl Tensor {
    /// The result of a reduction, off the tape. Only one that keeps the last dimension has a staging buffer to speak of.
    fn reduced(&self, shape: &[u64]) -> Self {
        if shape.last() > Some(&1) { self.sum_to(shape) } else { self.new_empty(shape) }
    }

    /// The sum over the dimensions that are 1 in `shape`, or over all if it is empty. Its gradient is a view.
    pub(crate) fn sum_keeping(&self, shape: &[u64]) -> Self {
        let before = self.layout.clone();
        Op::new([self]).finish(self.reduced(shape), move |grad, _| [Some(grad.expand(before.shape()))])
    }

    /// The Euclidean norm over the dimensions that are 1 in `shape`, which autocast takes in 32 bits.
    pub(crate) fn vector_norm(&self, shape: &[u64]) -> Self {
        let input = self.autocast_up();
        let mut op = Op::new([&input]);
        op.save(&input);
        let norm = input.reduced(shape);
        op.save(&norm);
        op.finish(norm, |grad, saved| [Some(grad * saved[0].empty_like())])
    }

    /// `F.normalize` over the last dimension.
    pub(crate) fn normalize(&self) -> Self {
        let norm = self.vector_norm(self.layout.narrow(self.last_dim(), 1).shape());
        self.div(&norm.then(Self::clamp).expand(self.shape()))
    }

    pub(crate) fn div(&self, divisor: &Self) -> Self {
        let mut op = Op::new([self, divisor]);
        let [for_self, for_divisor] = op.needs();
        op.save(divisor);
        if for_divisor {
            op.save(self);
        }
        op.finish(self.broadcast_with(divisor), move |grad, saved| {
            let divisor = &saved[0];
            let of_divisor = for_divisor.then(|| {
                let quotient = saved[1].broadcast_with(divisor);
                let twice_divided = quotient.broadcast_with(divisor);
                grad.neg() * &twice_divided
            });
            [for_self.then(|| grad.broadcast_with(divisor)), of_divisor]
        })
    }

    /// `torch.clamp` between numbers.
    pub(crate) fn clamp(&self) -> Self {
        let mut op = Op::new([self]);
        op.save(self);
        op.finish(self.empty_like(), |grad, saved| {
            let is_inside = saved[0].empty_like_as(DType::Bool);
            [Some(is_inside.broadcast_with(grad))]
        })
    }

    /// The logarithm, which autocast takes in 32 bits.
    pub(crate) fn log(&self) -> Self {
        self.autocast_up().activation_saving_input()
    }

    /// To the power of a tensor of one element, which is trained.
    pub(crate) fn pow_tensor(&self, exponent: &Self) -> Self {
        let base = self.autocast_up();
        let mut op = Op::new([&base, exponent]);
        op.save(&base);
        let power = base.empty_like();
        op.save(&power);
        let [for_base, _] = op.needs();
        op.finish(power, move |grad, saved| {
            let of_exponent = {
                let logarithm = saved[0].empty_like();
                let product = &saved[1] * &logarithm;
                grad * product.empty_like()
            };
            let of_base = for_base.then(|| {
                let lower_power = saved[0].empty_like();
                let derivative = &lower_power * Scalar;
                (grad * &derivative).then(Self::empty_like)
            });
            [of_base, Some(of_exponent)]
        })
    }

    /// `F.binary_cross_entropy_with_logits`, which autocast runs in 32 bits.
    pub(crate) fn binary_cross_entropy_with_logits(&self, target: &Self) -> Self {
        let input = self.autocast_up();
        let mut op = Op::new([&input]);
        op.save(&input);
        op.save(target);
        let _log_sigmoid = input.empty_like();
        let _each_loss = target.empty_like();
        op.finish(input.new_empty(&[]), |_, saved| [Some(saved[0].empty_like().then(Self::empty_like))])
    }

    /// `argsort` of a few long rows. The kernel sorts all entries at once, each with its row and its place
    /// (`segmented_sort_pairs_by_full_sort` in `cuda/SortStable.cu`).
    pub(crate) fn argsort(&self) -> Self {
        let _sorted = self.new_empty(self.shape());
        let indices = Self::empty(self.device(), self.shape(), DType::I64);
        let [_places, _sorted_places] = [indices.empty_like(), indices.empty_like()];
        let _keys = self.new_empty(self.shape());
        self.device().borrow_workspace(&[self.bytes().saturating_add(indices.bytes())]);
        indices
    }

    /// `torch.cat` of any number of tensors.
    pub(crate) fn cat_all(parts: &[Self], dim: usize) -> Self {
        let size = parts.iter().map(|part| part.shape()[dim]).sum();
        let all = parts[0].new_empty(parts[0].layout.narrow(dim, size).shape());
        parts.iter().fold(all, |all, part| {
            let size = part.shape()[dim];
            Op::new([&all, part])
                .finish(all.clone(), move |grad, _| [Some(grad.clone()), Some(grad.slice(dim, size))])
        })
    }
}
