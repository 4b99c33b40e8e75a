//! What loading a description shows, whatever the job.

use super::description::Description;
use crate::choice::Head;
use crate::error::Error;
use crate::nn::{Footprint, Matrix, MatrixKind, Parameters};
use crate::tensor::{Chip, Device};

#[derive(Debug, Default)]
pub(super) struct Inventory {
    pub(super) params: u64,
    /// Without those of a tower.
    pub(super) layers: usize,
    pub(super) matrices: Vec<Matrix>,
    /// `None` if the model's cache is not known.
    pub(super) footprint: Option<Footprint>,
    pub(super) has_conv1d: bool,
    pub(super) has_adaptable_experts: bool,
}

/// Its weights as they are, on no card.
pub(super) fn load(description: &Description, head: Head) -> Parameters {
    let device = Device::new(Chip::A100);
    let options = description.frozen(head, description.classes);
    device.without_memory(|| description.architecture.load_on(&device, &options)).1
}

impl Inventory {
    /// Refuses layers that cannot be made.
    pub(super) fn take(description: &Description, head: Head) -> Result<Self, Error> {
        let parameters = load(description, head);
        if parameters.has_invalid_size {
            let problem = "a layer has a size of 0 or above 2²⁴, or groups that do not divide its channels";
            return Err(Error::NotDescribed(problem.into()));
        }
        Ok(Self {
            params: parameters.count(),
            layers: parameters.layers - parameters.tower_layers,
            has_adaptable_experts: parameters.has_adaptable_experts,
            has_conv1d: parameters.has_conv1d,
            matrices: parameters.matrices,
            footprint: Some(parameters.footprint),
        })
    }

    pub(super) fn has_experts(&self) -> bool {
        self.matrices.iter().any(|matrix| matrix.kind == MatrixKind::Experts)
    }
}
