//! Operators that pick or place rows by a tensor of indices: `TensorAdvancedIndexing.cpp` and `cuda/Indexing.cu`.

use crate::tensor::autograd::Op;
use crate::tensor::layout::Layout;
use crate::tensor::{DType, Tensor};

impl Tensor {
    /// `self[indices]` for a matrix. Going back, the indices are sorted so that equal ones can be summed.
    pub(crate) fn index_rows(&self, indices: &Self) -> Self {
        let mut op = Op::new([self]);
        op.save(indices);
        let count = indices.numel();
        let whole = self.layout.clone();
        op.finish(self.new_empty(&[count, self.columns()]), move |grad, _| {
            let gradient = grad.new_empty(whole.shape());
            let _contiguous = grad.contiguous();
            let indices = || grad.device().workspace(&[count, DType::I64.bytes()]);
            let _linear_indices = indices();
            let _sorted_indices = indices();
            let _original_indices = indices();
            let _range = indices();
            [Some(gradient)]
        })
    }

    /// `self[mask]`, for a mask that may keep every row.
    pub(crate) fn masked_rows(&self) -> Self {
        Op::new([self]).finish(self.empty_like(), |grad, _| [Some(grad.empty_like().then(Self::empty_like))])
    }

    /// These rows in the order of a permutation, by `index_copy_`.
    pub(crate) fn index_copy(&self, indices: &Self) -> Self {
        let mut op = Op::new([self]);
        op.save(indices);
        op.save(self);
        op.finish(self.empty_like(), |grad, _| [Some(grad.new_empty(grad.shape()))])
    }

    /// The `count` largest of each row, and their indices.
    pub(crate) fn topk(&self, count: u64) -> (Self, Self) {
        let mut op = Op::new([self]);
        let [values, indices] =
            [self.dtype, DType::I64].map(|dtype| Self::empty(self.device(), &[self.rows(), count], dtype));
        op.save(&indices);
        let whole = self.layout.clone();
        (op.finish(values, move |grad, _| [Some(grad.new_empty(whole.shape()))]), indices)
    }

    /// `torch.where(mask, self, scalar)`.
    pub(crate) fn masked_fill(&self, mask: &Self) -> Self {
        let mut op = Op::new([self]);
        op.save(mask);
        let layout = Layout::shared_pointwise([&mask.layout, &self.layout]);
        op.finish(Self::with_layout(self.device(), layout, self.dtype), |grad, _| [Some(grad.empty_like())])
    }

    /// `masked_scatter` of the rows of `source`. The kernel counts its way through the mask, element by element.
    pub(crate) fn masked_scatter(&self, source: &Self) -> Self {
        let op = Op::new([self, source]);
        let [for_self, for_source] = op.needs();
        let output = self.empty_like();
        {
            let _prefix_sums = self.empty_like_as(DType::I64);
            let _mask = self.empty_like_as(DType::Bool);
        }
        let shape = source.layout.clone();
        op.finish(output, move |grad, _| {
            let of_self = for_self.then(|| grad.empty_like());
            let of_source = for_source.then(|| {
                let _positions = Self::empty(grad.device(), &[shape.numel(), 3], DType::I64);
                grad.new_empty(shape.shape())
            });
            [of_self, of_source]
        })
    }

    /// The largest of each row, as `max` with `keepdim`. Its gradient has the rows' full size.
    pub(crate) fn max_last_dim(&self) -> Self {
        let mut op = Op::new([self]);
        let largest = self.with_columns(1);
        op.save(&largest.empty_like_as(DType::I64));
        let whole = self.layout.clone();
        op.finish(largest, move |grad, _| [Some(grad.new_empty(whole.shape()))])
    }
}
