//! Shapes and strides. Strides matter because they decide whether a reshape is a view or a copy.
//!
//! After `aten/src/ATen/TensorIterator.cpp` for pointwise results, and `computeStride` in `TensorUtils.cpp` for views.

use std::cmp::Ordering;
use std::rc::Rc;

use crate::arithmetic::product;

const MAX_RANK: usize = 6;

/// The dimensions of a channels-last image, innermost first.
const CHANNELS_LAST: [usize; 4] = [1, 3, 2, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    rank: usize,
    sizes: [u64; MAX_RANK],
    strides: [u64; MAX_RANK],
}

impl Layout {
    pub(super) fn contiguous(shape: &[u64]) -> Self {
        Self::dense(shape, (0..shape.len()).rev())
    }

    /// `[batch, channels, height, width]`, with the channels outermost or innermost.
    pub(super) fn image(shape: [u64; 4], channels_last: bool) -> Self {
        if channels_last { Self::dense(&shape, CHANNELS_LAST.into_iter()) } else { Self::contiguous(&shape) }
    }

    /// Whether PyTorch takes this for an image with its channels innermost. In doubt, it does not.
    pub(super) fn has_channels_last(&self) -> bool {
        let mut least = 0;
        self.rank == 4
            && self.strides[1] != 0
            && CHANNELS_LAST.into_iter().all(|dim| {
                let is_outside = self.strides[dim] >= least && !(dim == 0 && least == self.strides[1]);
                least = self.strides[dim].saturating_mul(self.sizes[dim]);
                is_outside
            })
    }

    /// A layout without gaps, whose dimensions lie in memory in the given order, innermost first.
    fn dense(shape: &[u64], order: impl Iterator<Item = usize>) -> Self {
        let mut layout = Self { rank: shape.len(), sizes: [1; MAX_RANK], strides: [0; MAX_RANK] };
        let mut stride = 1u64;
        for dim in order {
            layout.sizes[dim] = shape[dim];
            layout.strides[dim] = stride;
            stride = stride.saturating_mul(shape[dim].max(1));
        }
        layout
    }

    /// The layout of a pointwise operator's result: the operands' broadcast shape, with dimensions
    /// in the operands' order in memory. Where they disagree, the first one wins.
    pub(super) fn pointwise<const N: usize>(operands: [&Self; N]) -> Self {
        let rank = operands.iter().map(|operand| operand.rank).max().unwrap_or(0);
        let mut sizes = [1; MAX_RANK];
        for operand in operands {
            for (size, &own) in sizes[rank - operand.rank..].iter_mut().zip(operand.shape()) {
                if own != 1 {
                    *size = own;
                }
            }
        }
        let shape = &sizes[..rank];
        if operands.iter().all(|operand| operand.is_contiguous()) {
            return Self::contiguous(shape);
        }

        let operands = operands.map(|operand| operand.expand(shape));
        let compare = |inner: usize, outer: usize| {
            let mut verdicts =
                operands.iter().map(|operand| match (operand.strides[inner], operand.strides[outer]) {
                    (0, _) | (_, 0) => Ordering::Equal,
                    (a, b) if a == b && shape[inner] > shape[outer] => Ordering::Greater,
                    (a, b) => a.cmp(&b),
                });
            verdicts.find(|verdict| verdict.is_ne()).unwrap_or(Ordering::Equal)
        };
        // An insertion sort, because broadcast dimensions make the order a partial one.
        let mut order: [usize; MAX_RANK] = std::array::from_fn(|place| rank.saturating_sub(place + 1));
        for start in 1..rank {
            let mut moving = start;
            for place in (0..start).rev() {
                match compare(order[place], order[moving]) {
                    Ordering::Greater => order.swap(place, std::mem::replace(&mut moving, place)),
                    Ordering::Less => break,
                    Ordering::Equal => {}
                }
            }
        }
        Self::dense(shape, order[..rank].iter().copied())
    }

    /// The same, shared with the first operand in the usual case that it is that operand's.
    pub(super) fn shared_pointwise<const N: usize>(operands: [&Rc<Self>; N]) -> Rc<Self> {
        let first = operands[0];
        let is_alike = |other: &&Rc<Self>| Rc::ptr_eq(other, first) || other == &first;
        if first.has_standard_strides() && operands.iter().all(is_alike) {
            return first.clone();
        }
        Rc::new(Self::pointwise(operands.map(Rc::as_ref)))
    }

    /// The contiguous layout of the same shape, shared if it is that already.
    pub(super) fn standard_like(layout: Rc<Self>) -> Rc<Self> {
        if layout.has_standard_strides() { layout } else { Rc::new(Self::contiguous(layout.shape())) }
    }

    /// Whether it is [`Self::contiguous`] exactly, even in dimensions of size 1.
    fn has_standard_strides(&self) -> bool {
        let mut expected = 1u64;
        (0..self.rank).rev().all(|dim| {
            let is_standard = self.strides[dim] == expected;
            expected = expected.saturating_mul(self.sizes[dim].max(1));
            is_standard
        })
    }

    pub(super) fn shape(&self) -> &[u64] {
        &self.sizes[..self.rank]
    }

    pub(super) fn strides(&self) -> &[u64] {
        &self.strides[..self.rank]
    }

    pub(super) fn numel(&self) -> u64 {
        product(self.shape())
    }

    pub(super) fn is_contiguous(&self) -> bool {
        let mut expected = 1u64;
        (0..self.rank).rev().all(|dim| {
            let in_place = self.sizes[dim] == 1 || self.strides[dim] == expected;
            expected = expected.saturating_mul(self.sizes[dim]);
            in_place
        })
    }

    /// Whether the elements fill their memory with no gap and no overlap, in whichever order.
    pub(super) fn is_dense(&self) -> bool {
        self.is_contiguous() || self.same_order_as(&Self::pointwise([self]))
    }

    /// Whether two layouts of one shape put each element in the same place.
    pub(super) fn same_order_as(&self, other: &Self) -> bool {
        (0..self.rank).all(|dim| self.sizes[dim] == 1 || self.strides[dim] == other.strides[dim])
    }

    pub(super) fn transpose(mut self, a: usize, b: usize) -> Self {
        self.sizes.swap(a, b);
        self.strides.swap(a, b);
        self
    }

    pub(super) fn permute(&self, order: &[usize]) -> Self {
        let mut permuted = Self { rank: order.len(), ..Self::contiguous(&[]) };
        for (dim, &from) in order.iter().enumerate() {
            permuted.sizes[dim] = self.sizes[from];
            permuted.strides[dim] = self.strides[from];
        }
        permuted
    }

    /// Without one dimension.
    pub(super) fn select(&self, dim: usize) -> Self {
        self.permute(&(0..self.rank).filter(|&own| own != dim).collect::<Vec<_>>())
    }

    pub(super) fn every_other(mut self, dim: usize) -> Self {
        self.sizes[dim] /= 2;
        self.strides[dim] = self.strides[dim].saturating_mul(2);
        self
    }

    /// Part of one dimension. Where the part starts makes no difference to memory.
    pub(super) fn narrow(mut self, dim: usize, size: u64) -> Self {
        self.sizes[dim] = size;
        self
    }

    /// Broadcasts to `shape`, by giving the repeated dimensions a stride of 0.
    pub(super) fn expand(&self, shape: &[u64]) -> Self {
        let mut expanded = Self::contiguous(shape);
        let added = shape.len() - self.rank;
        for (dim, &size) in shape.iter().enumerate() {
            let own = dim.checked_sub(added).filter(|&own| self.sizes[own] == size);
            expanded.strides[dim] = own.map_or(0, |own| self.strides[own]);
        }
        expanded
    }

    /// The same elements in another shape, if strides alone can express it.
    pub(super) fn view(&self, shape: &[u64]) -> Option<Self> {
        debug_assert_eq!(self.numel(), product(shape));
        let mut view = Self::contiguous(shape);
        if self.is_contiguous() || self.numel() == 0 {
            return Some(view);
        }
        // Each run of dimensions that is evenly spaced in memory must become whole new dimensions.
        let mut old = (0..self.rank).rev().filter(|&dim| self.sizes[dim] != 1).peekable();
        let mut new = (0..shape.len()).rev().peekable();
        while let Some(innermost) = old.next() {
            let step = self.strides[innermost];
            let mut run = self.sizes[innermost];
            while let Some(dim) = old.next_if(|&dim| self.strides[dim] == run.saturating_mul(step)) {
                run = run.saturating_mul(self.sizes[dim]);
            }
            let mut covered = 1u64;
            while let Some(dim) = new.next_if(|&dim| covered < run || shape[dim] == 1) {
                view.strides[dim] = covered.saturating_mul(step);
                covered = covered.saturating_mul(shape[dim]);
            }
            if covered != run {
                return None;
            }
        }
        Some(view)
    }
}
