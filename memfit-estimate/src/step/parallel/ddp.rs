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
    buckets: RefCell<Vec<Tensor>>,
}

impl Ddp {
    /// Until it has seen the order of the gradients, it has one bucket for all.
    pub(super) fn new(device: &Device, model: Unwrapped) -> Self {
        let all = bucket(device, sum(model.trainable.iter().map(Tensor::bytes)));
        Self { device: device.clone(), model, buckets: RefCell::new(vec![all]) }
    }
}

fn bucket(device: &Device, bytes: u64) -> Tensor {
    Tensor::empty(device, &[bytes], DType::U8).labelled(Kind::Gradients)
}

impl LayerHooks for Ddp {}

impl Wrapper for Ddp {
    fn settle(&self) {
        let mut weights: Vec<&Tensor> = self.model.trainable.iter().rev().collect();
        weights.sort_by_key(|weight| weight.gradient_time());
        let mut buckets = self.buckets.borrow_mut();
        buckets.clear();
        let mut bytes = 0u64;
        for weight in weights {
            bytes = bytes.saturating_add(weight.bytes());
            let capacity = if buckets.is_empty() { FIRST_BUCKET } else { BUCKET };
            if bytes >= capacity {
                buckets.push(bucket(&self.device, std::mem::take(&mut bytes)));
            }
        }
        buckets.push(bucket(&self.device, bytes));
    }

    fn optimized(&self) -> Vec<Tensor> {
        self.model.optimized()
    }

    fn step(&self, update: &dyn Fn(&[Tensor])) {
        self.model.step(update);
    }
}
