//! The simulated card: the modes that code runs under, and what it has written down.

use std::cell::Cell;

use super::Device;
use super::kernel::AttentionKernel;
use crate::allocator::Stream;
use crate::script::{Kind, Trace};

impl Device {
    /// Runs `f`, counting the tensors that it makes as `kind`.
    pub(crate) fn making<T>(&self, kind: Kind, f: impl FnOnce() -> T) -> T {
        scoped(&self.kind, kind, f)
    }

    /// Runs `f` with its modules in `train()` mode, or in `eval()` mode.
    pub(crate) fn with_training<T>(&self, training: bool, f: impl FnOnce() -> T) -> T {
        scoped(&self.training, training, f)
    }

    pub(crate) fn set_grouped_kernel(&self, is_there: bool) {
        self.has_grouped_kernel.set(is_there);
    }

    pub(crate) fn is_training(&self) -> bool {
        self.training.get()
    }

    pub(crate) fn on_stream<T>(&self, stream: Stream, f: impl FnOnce() -> T) -> T {
        scoped(&self.stream, stream, f)
    }

    /// Runs `f` for its shapes alone.
    pub(crate) fn without_memory<T>(&self, f: impl FnOnce() -> T) -> T {
        scoped(&self.skipping, true, f)
    }

    /// Returns `holds`. If it does not, PyTorch would raise an error, and `problem` says what is wrong with the image.
    pub(crate) fn require(&self, holds: bool, problem: &'static str) -> bool {
        if !holds && self.shape_error.get().is_none() {
            self.shape_error.set(Some(problem));
        }
        holds
    }

    pub(crate) fn shape_error(&self) -> Option<&'static str> {
        self.shape_error.get()
    }

    /// Marks this place in the trace. Returns how many events come before it.
    pub(crate) fn position(&self) -> usize {
        self.trace.borrow_mut().close()
    }

    /// Whether more than `limit` bytes have been live at once.
    pub(crate) fn has_exceeded(&self, limit: u64) -> bool {
        self.trace.borrow().exceeds(limit)
    }

    /// Takes all that was recorded.
    pub(crate) fn finish(&self) -> Trace {
        self.is_finished.set(true);
        self.trace.take()
    }

    pub(super) fn note_kernel(&self, kernel: AttentionKernel) {
        let mut kernels = self.attention_kernels.borrow_mut();
        if !kernels.contains(&kernel) {
            kernels.push(kernel);
        }
    }

    /// The kernels that attention has used so far.
    pub(crate) fn attention_kernels(&self) -> Vec<AttentionKernel> {
        self.attention_kernels.borrow().clone()
    }
}

/// Runs `f` with `cell` set to `value`.
pub(super) fn scoped<V, T>(cell: &Cell<V>, value: V, f: impl FnOnce() -> T) -> T {
    let outer = cell.replace(value);
    let result = f();
    cell.set(outer);
    result
}
