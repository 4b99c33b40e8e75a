//! A loop's variable, whose tensors outlive the round that made them.

use super::{Device, Tensor};
use crate::script::Event;

/// A Python variable that is assigned in each round of a loop.
///
/// A round is simulated once and played many times, so Rust cannot hold the last round's tensors. The script's
/// player holds their blocks instead, until the next round assigns the variable.
pub(crate) struct Variable {
    device: Device,
    number: u8,
}

impl Variable {
    pub(crate) fn new(device: &Device) -> Self {
        Self { device: device.clone(), number: device.variables.replace(device.variables.get() + 1) }
    }

    /// Frees what the last round left here, and keeps these tensors, which this round must have made.
    pub(crate) fn assign(&self, tensors: impl IntoIterator<Item = Tensor>) {
        self.device.record(Event::Release { variable: self.number });
        self.extend(tensors);
    }

    /// Keeps more tensors, which the variable's value has come to refer to.
    pub(crate) fn extend(&self, tensors: impl IntoIterator<Item = Tensor>) {
        for tensor in tensors {
            tensor.storage.hand_to(self.number);
        }
    }
}
