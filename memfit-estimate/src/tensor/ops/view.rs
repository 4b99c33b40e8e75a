//! Operators that rearrange a tensor. Views are free going forward, but often not going back.
//!
//! After `TensorShape.cpp`.

use std::rc::Rc;

use crate::tensor::autograd::Op;
use crate::tensor::layout::Layout;
use crate::tensor::{DType, Tensor};

impl Tensor {
    /// The same memory under another layout, off the tape.
    pub(super) fn alias(&self, layout: impl Into<Rc<Layout>>) -> Self {
        Self {
            storage: self.storage.clone(),
            layout: layout.into(),
            dtype: self.dtype,
            is_view: true,
            origin: None,
        }
    }

    /// A view if the strides allow it, and otherwise a copy.
    pub(crate) fn reshape(&self, shape: &[u64]) -> Self {
        let before = self.layout.clone();
        let output = self.reshaped(Rc::new(Layout::contiguous(shape)));
        Op::new([self]).finish(output, move |grad, _| [Some(grad.reshaped(Layout::standard_like(before)))])
    }

    /// The same off the tape, for the `standard` layout of the new shape.
    fn reshaped(&self, standard: Rc<Layout>) -> Self {
        if self.layout.is_contiguous() {
            return self.alias(standard);
        }
        match self.layout.view(standard.shape()) {
            Some(layout) => self.alias(layout),
            None => Self::with_layout(self.device(), standard, self.dtype),
        }
    }

    /// This tensor as a matrix, with all dimensions but the last as its rows.
    pub(crate) fn flatten_rows(&self) -> Self {
        self.reshape(&[self.rows(), self.columns()])
    }

    /// Undoes [`Self::flatten_rows`] of `like`, keeping this tensor's width.
    pub(crate) fn unflatten_rows(&self, like: &Self) -> Self {
        self.reshape(like.layout.narrow(like.last_dim(), self.columns()).shape())
    }

    pub(crate) fn transpose(&self, a: usize, b: usize) -> Self {
        let output = self.alias(self.layout.transpose(a, b));
        Op::new([self]).finish(output, move |grad, _| [Some(grad.transpose(a, b))])
    }

    pub(crate) fn permute(&self, order: &[usize]) -> Self {
        let back: Vec<usize> =
            (0..order.len()).filter_map(|dim| order.iter().position(|&from| from == dim)).collect();
        Op::new([self])
            .finish(self.alias(self.layout.permute(order)), move |grad, _| [Some(grad.permute(&back))])
    }

    /// Swaps the last two dimensions.
    pub(crate) fn t(&self) -> Self {
        let output = self.alias(self.layout.transpose(self.last_dim() - 1, self.last_dim()));
        Op::new([self]).finish(output, |grad, _| [Some(grad.t())])
    }

    pub(crate) fn expand(&self, shape: &[u64]) -> Self {
        Op::new([self]).finish(self.alias(self.layout.expand(shape)), |grad, _| [Some(grad.clone())])
    }

    /// `size` entries of a dimension. The gradient is a tensor of the full size, mostly zeros.
    pub(crate) fn slice(&self, dim: usize, size: u64) -> Self {
        if size == self.shape()[dim] { self.clone() } else { self.part(self.layout.narrow(dim, size)) }
    }

    /// One entry of a dimension, without that dimension.
    pub(crate) fn select(&self, dim: usize) -> Self {
        self.part(self.layout.select(dim))
    }

    pub(crate) fn every_other(&self, dim: usize) -> Self {
        self.part(self.layout.every_other(dim))
    }

    fn part(&self, layout: Layout) -> Self {
        let whole = self.layout.clone();
        Op::new([self]).finish(self.alias(layout), move |grad, _| [Some(grad.new_empty(whole.shape()))])
    }

    /// Equal parts of the last dimension. Their gradients are joined in one go.
    pub(crate) fn chunk<const PARTS: usize>(&self) -> [Self; PARTS] {
        self.split_columns([self.columns() / PARTS as u64; PARTS])
    }

    /// Parts of the first dimension, of `size` each but for the last.
    pub(crate) fn split(&self, size: u64) -> Vec<Self> {
        let all = self.shape()[0];
        let sizes: Vec<u64> = (0..all.div_ceil(size)).map(|part| size.min(all - part * size)).collect();
        self.split_sizes(0, &sizes)
    }

    /// `torch.cat` of `earlier` entries of a dimension, which need no gradient, and this tensor.
    pub(crate) fn cat_after(&self, earlier: u64, dim: usize) -> Self {
        let size = self.shape()[dim];
        let output = self.new_empty(self.layout.narrow(dim, earlier.saturating_add(size)).shape());
        Op::new([self]).finish(output, move |grad, _| [Some(grad.alias(grad.layout.narrow(dim, size)))])
    }

    /// `torch.cat`. Images keep their channels last only if all have them so.
    pub(crate) fn cat<const N: usize>(parts: &[&Self; N], dim: usize) -> Self {
        let first = parts[0];
        let sizes = parts.map(|part| part.shape()[dim]);
        let joined = first.layout.narrow(dim, sizes.iter().sum());
        let layout = match joined.shape().try_into() {
            Ok(shape) => Layout::image(shape, parts.iter().all(|part| part.layout.has_channels_last())),
            Err(_) => Layout::contiguous(joined.shape()),
        };
        let output = Self::with_layout(first.device(), layout, first.dtype.promote(parts[N - 1].dtype));
        Op::new(*parts)
            .finish(output, move |grad, _| sizes.map(|size| Some(grad.alias(grad.layout.narrow(dim, size)))))
    }

    /// A copy whose last dimension is padded to `width`.
    pub(crate) fn pad(&self, width: u64) -> Self {
        self.pad_to(self.layout.narrow(self.last_dim(), width).shape())
    }

    /// `F.pad`, which copies even if there is nothing to add.
    pub(crate) fn pad_to(&self, shape: &[u64]) -> Self {
        let before = self.layout.clone();
        let resized =
            |x: &Self, shape: &[u64]| if x.shape() == shape { x.empty_like() } else { x.new_empty(shape) };
        Op::new([self]).finish(resized(self, shape), move |grad, _| [Some(resized(grad, before.shape()))])
    }

    pub(crate) fn contiguous(&self) -> Self {
        if self.layout.is_contiguous() {
            return self.clone();
        }
        self.copied_into(self.new_empty(self.shape()))
    }

    /// Python's `clone()`.
    pub(crate) fn copy(&self) -> Self {
        self.copied_into(self.empty_like())
    }

    /// A copy in another type, or this very tensor if it has that type.
    pub(crate) fn to(&self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self.clone();
        }
        self.copied_into(self.empty_like_as(dtype))
    }

    /// Finishes an operator whose gradient passes through unchanged.
    pub(super) fn copied_into(&self, output: Self) -> Self {
        Op::new([self]).finish(output, |grad, _| [Some(grad.clone())])
    }

    /// Repeats each head of `[batch, heads, tokens, head_dim]`, for grouped-query attention.
    pub(crate) fn repeat_kv(&self, times: u64) -> Self {
        if times == 1 {
            return self.clone();
        }
        let [batch, heads, tokens, head_dim] = self.dims();
        self.reshape(&[batch, heads, 1, tokens, head_dim])
            .expand(&[batch, heads, times, tokens, head_dim])
            .reshape(&[batch, heads * times, tokens, head_dim])
    }

    /// `torch.split` into parts of these `sizes`. Their gradients are joined in one go.
    pub(crate) fn split_sizes(&self, dim: usize, sizes: &[u64]) -> Vec<Self> {
        let whole = self.layout.clone();
        let parts: Vec<Self> = sizes.iter().map(|&size| self.alias(whole.narrow(dim, size))).collect();
        Op::new([self]).finish_many(parts, move |grads, _| [Some(grads[0].new_empty(whole.shape()))])
    }

    /// The same for the last dimension, into a known number of parts.
    pub(crate) fn split_columns<const PARTS: usize>(&self, sizes: [u64; PARTS]) -> [Self; PARTS] {
        let parts = self.split_sizes(self.last_dim(), &sizes);
        std::array::from_fn(|part| parts[part].clone())
    }

    /// `to(dtype, memory_format=torch.contiguous_format)`, which copies nothing that has the type already.
    pub(crate) fn to_contiguous(&self, dtype: DType) -> Self {
        if dtype == self.dtype {
            return self.clone();
        }
        self.copied_into(Self::empty(self.device(), self.shape(), dtype))
    }
}
