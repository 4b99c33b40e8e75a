//! A model on one card, with no wrapper.

use super::Wrapper;
use crate::nn::{LayerHooks, Parameters};
use crate::tensor::Tensor;

pub(super) struct Unwrapped {
    pub(super) trainable: Vec<Tensor>,
}

impl Unwrapped {
    pub(super) fn new(parameters: &Parameters) -> Self {
        Self { trainable: parameters.trainable().map(|parameter| parameter.whole.clone()).collect() }
    }
}

impl LayerHooks for Unwrapped {}

impl Wrapper for Unwrapped {
    fn optimized(&self) -> Vec<Tensor> {
        let used: Vec<Tensor> =
            self.trainable.iter().filter(|weight| weight.grad().is_some()).cloned().collect();
        if used.is_empty() { self.trainable.clone() } else { used }
    }

    fn step(&self, update: &dyn Fn(&[Tensor])) {
        update(&self.optimized());
        self.trainable.iter().for_each(Tensor::zero_grad);
    }
}
