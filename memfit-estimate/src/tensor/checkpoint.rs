//! Activation checkpointing, after `torch/utils/checkpoint.py`.
//!
//! With `use_reentrant=False`, the first run saves nothing. When the backward pass first needs a saved tensor, the
//! function runs again, but only as far as its last save. The reentrant kind runs it again to its end, and has a
//! backward pass of its own for it.

use std::rc::Rc;

use super::Tensor;
use super::autograd::Op;
use super::recompute::{Frame, Saving};
use crate::plan::Checkpointing;
use crate::script::Kind;

/// Runs `f` without keeping what it saves. `input`, and all that `f` captures, is kept instead.
pub(crate) fn checkpoint(
    how: Checkpointing,
    input: &Tensor,
    f: impl Fn(&Tensor) -> Tensor + 'static,
) -> Tensor {
    let device = input.device();
    let frame = Rc::new(Frame::new(input, how.offloads, Box::new(f)));
    if !how.is_reentrant {
        return frame.run(input, Saving::FirstRun(frame.clone()));
    }
    let output = device.no_grad(|| (frame.function)(input));
    Op::new([input]).finish(output, move |grad, _| {
        let input = frame.input_on_card().trainable();
        frame.as_in_first_run(|| (frame.function)(&input)).backward_from(grad);
        if how.keeps_inputs {
            input.device().tape.leaves.borrow_mut().push(input.clone());
        }
        [input.grad().map(|grad| grad.labelled(Kind::Temporaries))]
    })
}
