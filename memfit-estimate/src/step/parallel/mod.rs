//! How training lays weights, gradients and optimizer state over several cards. All is for one of them.

mod ddp;
mod fsdp;
mod unwrapped;
mod zero;

use std::rc::Rc;

use self::ddp::Ddp;
use self::fsdp::Fsdp;
use self::unwrapped::Unwrapped;
use self::zero::{Zero, ZeroStage};
use crate::choice::Parallel;
use crate::nn::{LayerHooks, Parameters};
use crate::plan::Training;
use crate::tensor::{Device, Tensor};

/// What a wrapper around the model does in a step.
pub(super) trait Wrapper: LayerHooks {
    /// Whether it wants to hear of each layer, and not only of the whole model.
    fn follows_layers(&self) -> bool {
        false
    }
    /// Once, after the first backward pass.
    fn settle(&self) {}
    /// The tensors that the optimizer keeps state for. Without gradients yet, all that may get one.
    fn optimized(&self) -> Vec<Tensor>;
    /// Runs `update` on those, and lets go of the gradients.
    fn step(&self, update: &dyn Fn(&[Tensor]));
    /// This card's share of the weights, if the optimizer works on it in the host's memory.
    fn offloaded(&self) -> Option<Tensor> {
        None
    }
}

/// A model that is not being trained has no wrapper.
pub(super) fn wrap(
    device: &Device,
    training: Option<&Training>,
    gpus: u64,
    parameters: &Parameters,
) -> Rc<dyn Wrapper> {
    let unwrapped = || Unwrapped::new(parameters);
    let Some(training) = training else { return Rc::new(unwrapped()) };
    let zero = |stage| Rc::new(Zero::new(device, stage, gpus, training.offload_optimizer, parameters));
    match training.parallel {
        // A plan has tensor parallelism only in serving.
        None | Some(Parallel::Tensor) => Rc::new(unwrapped()),
        Some(Parallel::Ddp) => Rc::new(Ddp::new(device, unwrapped())),
        Some(Parallel::Fsdp) => Rc::new(Fsdp::new(device, gpus, parameters)),
        Some(Parallel::Zero1) => zero(ZeroStage::OptimizerState),
        Some(Parallel::Zero2) => zero(ZeroStage::Gradients),
        Some(Parallel::Zero3) => zero(ZeroStage::Weights),
    }
}
