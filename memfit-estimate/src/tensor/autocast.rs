//! Automatic mixed precision: `torch.autocast` (`aten/src/ATen/autocast_mode.cpp`).

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use super::autograd::Origin;
use super::device::scoped;
use super::{DType, Device, Tensor};
use crate::script::Kind;

#[derive(Default)]
pub(super) struct Autocast {
    pub(super) dtype: Cell<Option<DType>>,
    /// The 16-bit copies of trainable tensors, by their storage. They last until the scope ends.
    copies: RefCell<BTreeMap<Option<u32>, Tensor>>,
}

impl Device {
    /// Runs `f` under `torch.autocast`, if there is a `dtype`. Scopes do not nest.
    pub(crate) fn with_autocast<T>(&self, dtype: Option<DType>, f: impl FnOnce() -> T) -> T {
        let result = scoped(&self.autocast.dtype, dtype, f);
        self.autocast.copies.take();
        result
    }

    /// Runs `f` with autocast switched off.
    pub(crate) fn without_autocast<T>(&self, f: impl FnOnce() -> T) -> T {
        scoped(&self.autocast.dtype, None, f)
    }

    pub(super) fn autocast_dtype(&self) -> Option<DType> {
        self.autocast.dtype.get()
    }

    pub(crate) fn is_autocasting(&self) -> bool {
        self.autocast.dtype.get().is_some()
    }
}

impl Tensor {
    /// This tensor as an operand of a matrix product, which autocast runs in 16 bits.
    ///
    /// PyTorch casts an operator's arguments from last to first, and so must callers.
    pub(super) fn autocast_down(&self) -> Self {
        let autocast = &self.device().autocast;
        let Some(dtype) = autocast.dtype.get().filter(|&dtype| dtype != self.dtype) else {
            return self.clone();
        };
        let cast = || self.device().making(self.kind_of_copy(), || self.to(dtype));
        match self.origin {
            // Only fp32 weights are cached.
            Some(Origin::Leaf(_)) if self.dtype != DType::F32 => cast(),
            Some(Origin::Leaf(_)) => {
                autocast.copies.borrow_mut().entry(self.storage.request.get()).or_insert_with(cast).clone()
            }
            _ => cast(),
        }
    }

    /// This tensor as an operand of an operator that autocast runs in 32 bits.
    pub(super) fn autocast_up(&self) -> Self {
        if self.device().is_autocasting() { self.to(DType::F32) } else { self.clone() }
    }

    /// A copy of a weight counts as a weight: it does not grow with the batch.
    fn kind_of_copy(&self) -> Kind {
        self.storage.kind().filter(|&kind| kind == Kind::Weights).unwrap_or(self.device().kind.get())
    }
}
