//! Activation checkpointing, as `torch/utils/checkpoint.py` does it with `use_reentrant=False`.
//!
//! The first run saves nothing. When the backward pass first needs a saved tensor, the function runs
//! again, but only as far as its last save.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::{DType, Device, Tensor};
use crate::script::Kind;

/// Runs `f` without keeping what it saves. `input`, and all that `f` captures, is kept instead.
pub(crate) fn checkpoint(input: &Tensor, f: impl Fn(&Tensor) -> Tensor + 'static) -> Tensor {
    let device = input.device();
    let frame = Rc::new(Frame {
        function: Box::new(f),
        input: input.clone(),
        autocast: device.autocast.dtype.get(),
        training: device.is_training(),
        saves: Cell::new(0),
        recomputed: RefCell::default(),
    });
    frame.run(device, Saving::FirstRun(frame.clone()))
}

/// One call of [`checkpoint`].
pub(super) struct Frame {
    function: Box<dyn Fn(&Tensor) -> Tensor>,
    input: Tensor,
    autocast: Option<DType>,
    training: bool,
    saves: Cell<usize>,
    recomputed: RefCell<Vec<Option<Tensor>>>,
}

impl Frame {
    fn run(&self, device: &Device, saving: Saving) -> Tensor {
        let outer = device.tape.saving.replace(saving);
        let output = (self.function)(&self.input);
        device.tape.saving.replace(outer);
        output
    }

    fn recompute(self: &Rc<Self>, device: &Device) {
        let run = || self.run(device, Saving::SecondRun(self.clone()));
        let as_before = || device.with_training(self.training, || device.enable_grad(run));
        drop(device.making(Kind::Activations, || device.with_autocast(self.autocast, as_before)));
        device.skipping.set(false);
    }
}

/// What becomes of a tensor that an operator saves.
#[derive(Default)]
pub(super) enum Saving {
    #[default]
    Keep,
    FirstRun(Rc<Frame>),
    SecondRun(Rc<Frame>),
}

impl Saving {
    pub(super) fn is_second_run(&self) -> bool {
        matches!(self, Self::SecondRun(_))
    }

    /// What the operator's node holds in the tensor's stead. A second run makes no nodes.
    pub(super) fn save(&self, tensor: &Tensor) -> Option<Saved> {
        match self {
            Self::Keep => Some(Saved::Kept(tensor.clone())),
            Self::FirstRun(frame) => {
                Some(Saved::Later(frame.clone(), frame.saves.replace(frame.saves.get() + 1)))
            }
            Self::SecondRun(frame) => {
                let mut recomputed = frame.recomputed.borrow_mut();
                recomputed.push(Some(tensor.clone()));
                tensor.device().skipping.set(recomputed.len() >= frame.saves.get());
                None
            }
        }
    }
}

/// A tensor that the backward pass will need, or the means to get it.
pub(super) enum Saved {
    Kept(Tensor),
    Later(Rc<Frame>, usize),
}

impl Saved {
    /// The tensor. A recomputed one is handed over for good, so this works once.
    pub(super) fn unpack(&self, device: &Device) -> Option<Tensor> {
        match self {
            Self::Kept(tensor) => Some(tensor.clone()),
            Self::Later(frame, place) => {
                if frame.recomputed.borrow().is_empty() {
                    frame.recompute(device);
                }
                frame.recomputed.borrow_mut()[*place].take()
            }
        }
    }
}
