//! `DistributedDataParallel` with its defaults: a second copy of the gradients, in buckets. After
//! `torch/csrc/distributed/c10d/reducer.cpp`.

use std::cell::RefCell;

use super::Wrapper;
use super::unwrapped::Unwrapped;
use crate::arithmetic::sum;
use crate::nn::LayerHooks;
use crate::script::Kind;
use crate::tensor::{DType, Device, Tensor};

const FIRST_BUCKET: u64 = 1 << 20;
const BUCKET: u64 = 25 << 20;

pub(super) struct Ddp {
    device: Device,
    model: Unwrapped,
    finds_unused: bool,
    buckets: RefCell<Vec<Tensor>>,
}

impl Ddp {
    /// Until it has seen the order of the gradients, it has one bucket for all. With `find_unused_parameters` it
    /// takes them to come in reverse, and keeps to that.
    pub(super) fn new(device: &Device, model: Unwrapped, finds_unused: bool) -> Self {
        let sizes = match finds_unused {
            true => bucket_sizes(model.trainable.iter()),
            false => vec![sum(model.trainable.iter().map(Tensor::bytes))],
        };
        let buckets = sizes.into_iter().rev().map(|bytes| bucket(device, bytes)).collect();
        Self { device: device.clone(), model, finds_unused, buckets: RefCell::new(buckets) }
    }
}

fn bucket_sizes<'a>(weights: impl Iterator<Item = &'a Tensor>) -> Vec<u64> {
    let mut sizes = Vec::new();
    let mut bytes = 0u64;
    for weight in weights {
        bytes = bytes.saturating_add(weight.bytes());
        if bytes >= if sizes.is_empty() { FIRST_BUCKET } else { BUCKET } {
            sizes.push(std::mem::take(&mut bytes));
        }
    }
    sizes.push(bytes);
    sizes
}

fn bucket(device: &Device, bytes: u64) -> Tensor {
    Tensor::empty(device, &[bytes], DType::U8).labelled(Kind::Gradients)
}

impl LayerHooks for Ddp {}

impl Wrapper for Ddp {
    fn settle(&self) {
        if self.finds_unused {
            return;
        }
        let mut weights: Vec<&Tensor> = self.model.trainable.iter().rev().collect();
        weights.sort_by_key(|weight| weight.gradient_time());
        let mut buckets = self.buckets.borrow_mut();
        buckets.clear();
        buckets
            .extend(bucket_sizes(weights.into_iter()).into_iter().map(|bytes| bucket(&self.device, bytes)));
    }

    fn optimized(&self) -> Vec<Tensor> {
        self.model.optimized()
    }

    fn step(&self, update: &dyn Fn(&[Tensor])) {
        self.model.step(update);
    }
}
