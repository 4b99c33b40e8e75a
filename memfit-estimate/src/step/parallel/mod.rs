//! How training lays weights, gradients and optimizer state over several cards. All is for one of them.

mod ddp;
mod fsdp;
mod unwrapped;
mod zero;
mod zero3;

use std::rc::Rc;

use self::ddp::Ddp;
use self::fsdp::Fsdp;
use self::unwrapped::Unwrapped;
use self::zero::Zero;
use self::zero3::Zero3;
use crate::arithmetic::sum;
use crate::choice::{Head, Parallel};
use crate::nn::{LayerHooks, Parameters};
use crate::plan::{Plan, Training};
use crate::script::Kind;
use crate::tensor::{DType, Device, Tensor};

/// What a wrapper around the model does in a step.
pub(super) trait Wrapper: LayerHooks {
    /// Whether it wants to hear of each layer, and not only of the whole model.
    fn follows_layers(&self) -> bool {
        false
    }
    /// Lets go of the weights that it gathered for a forward pass with no backward pass.
    fn release(&self) {}
    /// Reduces the gradients that the micro-batches of a step have left whole.
    fn synchronize(&self) {}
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
    plan: &Plan,
    parameters: &Parameters,
) -> Rc<dyn Wrapper> {
    let unwrapped = || Unwrapped::new(parameters);
    let Some(training) = training else { return Rc::new(unwrapped()) };
    let gpus = plan.gpus;
    match training.parallel {
        // A plan has tensor parallelism only in serving.
        None | Some(Parallel::Tensor | Parallel::Layer) => Rc::new(unwrapped()),
        Some(Parallel::Ddp) => {
            // A tower or a pooler may get no gradients, and DDP would wait for them.
            let finds_unused = parameters.tower_layers > 0 || plan.head == Head::None;
            Rc::new(Ddp::new(device, unwrapped(), finds_unused))
        }
        Some(Parallel::Fsdp | Parallel::Fsdp1) => Rc::new(Fsdp::new(device, training, gpus, parameters)),
        Some(Parallel::Zero1 | Parallel::Zero2) => Rc::new(Zero::new(device, training, gpus, parameters)),
        Some(Parallel::Zero3) => Rc::new(Zero3::new(device, training, gpus, parameters)),
    }
}

/// A quantized model is loaded whole on each card, and only then sharded.
fn load_whole_for_a_moment(device: &Device, parameters: &Parameters) {
    if parameters.all.iter().any(|parameter| parameter.shard.dtype() == DType::U8) {
        let on_card = parameters.all.iter().filter(|parameter| parameter.shard.takes_memory());
        let rest = parameters.bytes().saturating_sub(sum(on_card.map(|parameter| parameter.shard.bytes())));
        let _whole = Tensor::empty(device, &[rest], DType::U8).labelled(Kind::Weights);
    }
}

/// The fp32 share of the trained weights that a card updates in the host's memory.
fn share_on_host(device: &Device, values: u64) -> Tensor {
    device.without_memory(|| Tensor::empty(device, &[values], DType::F32))
}

/// What transformers writes for a bucket that is `"auto"`.
fn hidden_size_squared(parameters: &Parameters) -> u64 {
    parameters.footprint.hidden_size.saturating_pow(2)
}
