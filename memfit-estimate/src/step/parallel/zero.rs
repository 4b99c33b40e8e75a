//! DeepSpeed's ZeRO stages 1 and 2, after `runtime/zero/stage_1_and_2.py` of release 0.20.
//!
//! Each card has a share of an fp32 copy of the trained weights, and the optimizer's state for that. Stage 2 also
//! lets go of each gradient once it is reduced, unless a part of it is in the card's share.

use std::cell::RefCell;

use super::{Wrapper, hidden_size_squared, share_on_host};
use crate::choice::Parallel;
use crate::nn::{LayerHooks, Parameter, Parameters};
use crate::plan::Training;
use crate::script::Kind;
use crate::tensor::{DType, Device, Tensor};

pub(super) struct Zero {
    device: Device,
    shards_gradients: bool,
    units: Vec<Vec<Parameter>>,
    /// The type that is computed with.
    dtype: DType,
    sizes: Sizes,
    /// The fp32 copy, unless the host has it.
    master: Option<Tensor>,
    buckets: RefCell<Vec<Tensor>>,
    /// The gradients that this card keeps: those of the running pass, and the sum of the earlier ones.
    own: RefCell<Option<Tensor>>,
    accumulated: RefCell<Option<Tensor>>,
}

/// Counts of values.
struct Sizes {
    share: u64,
    /// All weights that reach into the share, on the card where those are the most.
    own: u64,
    /// Those on the last card, whose gradients come first and so are held the longest.
    of_last_card: u64,
    largest: u64,
    bucket: u64,
    buckets: u64,
    /// What a bucket really holds.
    filled: u64,
}

impl Zero {
    pub(super) fn new(device: &Device, training: &Training, gpus: u64, parameters: &Parameters) -> Self {
        let counts: Vec<u64> = parameters.trainable().map(|parameter| parameter.whole.numel()).collect();
        let share = parameters.trainable_count().div_ceil(gpus);
        let reaching =
            |values: u64, &count: &u64| if values < share { values.saturating_add(count) } else { values };
        let bucket =
            training.zero_sizes.reduce_bucket_size.unwrap_or_else(|| hidden_size_squared(parameters));
        let of_last_card = counts.iter().rev().fold(0, reaching);
        let sizes = Sizes {
            share,
            // The first and the last card have the largest weights: the embeddings and the head.
            own: counts.iter().fold(0, reaching).max(of_last_card),
            of_last_card,
            largest: counts.iter().copied().max().unwrap_or(0),
            bucket,
            buckets: if training.zero_sizes.overlap_comm { 2 } else { 1 },
            filled: bucket.min(parameters.trainable_count()),
        };
        let master = || Tensor::empty(device, &[share], DType::F32).labelled(Kind::OptimizerState);
        Self {
            device: device.clone(),
            shards_gradients: training.parallel == Some(Parallel::Zero2),
            units: parameters.by_unit(),
            dtype: parameters.trainable().next().map_or(DType::F32, |parameter| parameter.whole.dtype()),
            sizes,
            master: (!training.offload_optimizer).then(master),
            buckets: RefCell::default(),
            own: None.into(),
            accumulated: None.into(),
        }
    }

    fn gradients(&self, count: u64) -> Tensor {
        Tensor::empty(&self.device, &[count], self.dtype).labelled(Kind::Gradients)
    }

    /// Copies of the card's own gradients, unless those go to the host.
    fn own_gradients(&self, count: u64) -> Option<Tensor> {
        self.master.as_ref().map(|_| self.gradients(count))
    }

    fn make_buckets(&self) {
        let mut buckets = self.buckets.borrow_mut();
        if buckets.is_empty() {
            buckets.extend((0..self.sizes.buckets).map(|_| self.gradients(self.sizes.bucket)));
        }
    }

    fn zero_grad(&self, unit: usize) {
        self.units[unit].iter().for_each(|parameter| parameter.whole.zero_grad());
    }

    /// Reduces the last bucket, and adds the card's own gradients to those of earlier micro-batches.
    fn finish_reducing(&self) {
        drop(self.gradients(self.sizes.filled));
        let copy = self.own_gradients(self.sizes.own);
        (0..self.units.len()).for_each(|unit| self.zero_grad(unit));
        self.own.take();
        self.buckets.take();
        let mut accumulated = self.accumulated.borrow_mut();
        *accumulated = accumulated.take().or(copy);
    }
}

impl LayerHooks for Zero {
    fn before_backward(&self, unit: usize) {
        // The buckets come with the first gradient, which is after the loss's own backward pass.
        if unit > 0 {
            self.make_buckets();
        }
    }

    fn after_backward(&self, unit: usize) {
        if unit == 0 {
            self.make_buckets();
        }
        if !self.shards_gradients {
            return;
        }
        if unit == 0 {
            return self.finish_reducing();
        }
        self.zero_grad(0);
        self.zero_grad(unit);
        let mut own = self.own.borrow_mut();
        *own = own.take().or_else(|| self.own_gradients(self.sizes.of_last_card));
    }
}

impl Wrapper for Zero {
    fn follows_layers(&self) -> bool {
        true
    }

    fn synchronize(&self) {
        if !self.shards_gradients {
            self.finish_reducing();
        }
    }

    fn optimized(&self) -> Vec<Tensor> {
        Vec::from_iter(self.master.clone())
    }

    fn step(&self, update: &dyn Fn(&[Tensor])) {
        let _accumulated = self.accumulated.take();
        let Some(master) = &self.master else { return };
        // The norm for clipping is taken in fp64, of one gradient at a time.
        drop(Tensor::empty(&self.device, &[self.sizes.largest.min(self.sizes.share)], DType::I64));
        let _in_fp32 =
            self.gradients(self.sizes.share).then(|flat| flat.to(DType::F32)).labelled(Kind::Gradients);
        update(std::slice::from_ref(master));
    }

    fn offloaded(&self) -> Option<Tensor> {
        self.master.is_none().then(|| share_on_host(&self.device, self.sizes.share))
    }
}
