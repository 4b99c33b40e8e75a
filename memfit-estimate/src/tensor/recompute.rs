//! What an operator saves under checkpointing, and how the backward pass gets it back.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::{DType, Device, Tensor};
use crate::script::Kind;

/// One checkpointed call.
pub(super) struct Frame {
    pub(super) function: Box<dyn Fn(&Tensor) -> Tensor>,
    input: Tensor,
    is_offloaded: bool,
    autocast: Option<DType>,
    training: bool,
    saves: Cell<usize>,
    recomputed: RefCell<Vec<Option<Tensor>>>,
}

impl Frame {
    pub(super) fn new(input: &Tensor, is_offloaded: bool, function: Box<dyn Fn(&Tensor) -> Tensor>) -> Self {
        let device = input.device();
        Self {
            function,
            input: if is_offloaded { device.without_memory(|| input.moved()) } else { input.clone() },
            is_offloaded,
            autocast: device.autocast.dtype.get(),
            training: device.is_training(),
            saves: Cell::new(0),
            recomputed: RefCell::default(),
        }
    }

    pub(super) fn run(&self, input: &Tensor, saving: Saving) -> Tensor {
        let tape = &input.device().tape;
        let outer = tape.saving.replace(saving);
        let output = (self.function)(input);
        tape.saving.replace(outer);
        output
    }

    pub(super) fn input_on_card(&self) -> Tensor {
        if self.is_offloaded { self.input.moved().labelled(Kind::Activations) } else { self.input.clone() }
    }

    pub(super) fn as_in_first_run(&self, f: impl FnOnce() -> Tensor) -> Tensor {
        let device = self.input.device();
        let as_before = || device.with_training(self.training, || device.enable_grad(f));
        device.making(Kind::Activations, || device.with_autocast(self.autocast, as_before))
    }

    fn recompute(self: &Rc<Self>, device: &Device) {
        drop(self.as_in_first_run(|| self.run(&self.input_on_card(), Saving::SecondRun(self.clone()))));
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
