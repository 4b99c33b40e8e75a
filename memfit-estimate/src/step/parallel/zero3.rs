//! DeepSpeed's ZeRO stage 3, after `runtime/zero/stage3.py` and `partitioned_param_coordinator.py` of release 0.20.
//!
//! Weights are sharded too. DeepSpeed gathers them module by module; here a whole layer is gathered at once.

use std::cell::RefCell;

use super::{Wrapper, hidden_size_squared, load_whole_for_a_moment, share_on_host};
use crate::arithmetic::sum;
use crate::nn::{LayerHooks, Parameter, Parameters};
use crate::plan::Training;
use crate::script::Kind;
use crate::tensor::{DType, Device, Tensor};

/// More sub-groups than this are taken as larger ones.
const MOST_SUB_GROUPS: u64 = 1024;

pub(super) struct Zero3 {
    device: Device,
    gpus: u64,
    units: Vec<Vec<Parameter>>,
    /// The first layer whose weights are needed again so soon that they stay. It is 0 if the embeddings stay too.
    first_kept: usize,
    prefetch_bytes: u64,
    /// The values in this card's share of the trained weights.
    share: u64,
    /// The fp32 copy of that, in the pieces that are updated one at a time. Empty if the host has it.
    masters: Vec<Tensor>,
    /// The bucket, and the share of the gradients.
    _gradients: Vec<Tensor>,
    gathered: RefCell<Vec<Vec<Tensor>>>,
}

impl Zero3 {
    pub(super) fn new(device: &Device, training: &Training, gpus: u64, parameters: &Parameters) -> Self {
        load_whole_for_a_moment(device, parameters);
        let sizes = training.zero_sizes;
        let dtype = parameters.trainable().next().map_or(DType::F32, |parameter| parameter.whole.dtype());
        let share = parameters.trainable_count().div_ceil(gpus);
        let on_card = if training.offload_optimizer { 0 } else { share };
        let largest_shard =
            parameters.trainable().map(|parameter| parameter.shard.numel()).max().unwrap_or(1);
        let sub_group = sizes.sub_group_size.max(largest_shard).max(share.div_ceil(MOST_SUB_GROUPS));
        let master = |index| {
            let size = sub_group.min(on_card - index * sub_group);
            Tensor::empty(device, &[size], DType::F32).labelled(Kind::OptimizerState)
        };
        let bucket = sizes.reduce_bucket_size.unwrap_or_else(|| hidden_size_squared(parameters));
        let buffers = if share == 0 { vec![] } else { vec![bucket, on_card] };
        let prefetch = sizes.prefetch_bucket_size.unwrap_or_else(|| hidden_size_squared(parameters) / 10 * 9);
        let units = parameters.by_unit();
        Self {
            device: device.clone(),
            gpus,
            first_kept: first_kept(&units, training),
            prefetch_bytes: prefetch.min(sizes.max_live_parameters).min(parameters.count()) * dtype.bytes(),
            share,
            masters: (0..on_card.div_ceil(sub_group)).map(master).collect(),
            _gradients: buffers
                .iter()
                .map(|&size| Tensor::empty(device, &[size], dtype).labelled(Kind::Gradients))
                .collect(),
            gathered: RefCell::new(vec![Vec::new(); units.len()]),
            units,
        }
    }

    fn gather(&self, unit: usize) {
        let gathered = &mut self.gathered.borrow_mut()[unit];
        if !gathered.is_empty() {
            return;
        }
        let sizes = self.units[unit].iter().map(|parameter| parameter.sent_bytes.saturating_mul(self.gpus));
        let sizes: Vec<u64> = match unit {
            0 if self.first_kept == 0 => sizes.chain([self.prefetch_bytes]).collect(),
            // The embeddings are gone by the time that the head is needed.
            0 => sizes.max().into_iter().chain([self.prefetch_bytes]).collect(),
            _ => sizes.collect(),
        };
        gathered.extend(
            sizes
                .iter()
                .map(|&bytes| Tensor::empty(&self.device, &[bytes], DType::U8).labelled(Kind::Weights)),
        );
    }

    fn reduce(&self, unit: usize) {
        self.units[unit].iter().for_each(|parameter| parameter.whole.zero_grad());
    }
}

/// A layer stays if the weights between its forward pass and its next use are fewer than `max_reuse_distance`: the
/// head's and the later layers' on the way up and on the way back, and under checkpointing once more.
fn first_kept(units: &[Vec<Parameter>], training: &Training) -> usize {
    let values = |parameter: &Parameter| parameter.whole.numel();
    let uses = if training.checkpointing.is_some() { 3 } else { 2 };
    let mut distance = units[0].iter().map(values).max().unwrap_or(0).saturating_mul(2);
    let mut first = units.len();
    while first > 0 && distance < training.zero_sizes.max_reuse_distance {
        first -= 1;
        distance = distance.saturating_add(sum(units[first].iter().map(values)).saturating_mul(uses));
    }
    first
}

impl LayerHooks for Zero3 {
    fn before_forward(&self, unit: usize) {
        self.gather(unit);
    }

    fn after_forward(&self, unit: usize) {
        if (1..self.first_kept).contains(&unit) {
            self.gathered.borrow_mut()[unit].clear();
        }
    }

    fn before_backward(&self, unit: usize) {
        self.gather(unit);
        if unit > 0 {
            self.reduce(0);
        }
    }

    fn after_backward(&self, unit: usize) {
        if unit > 0 {
            self.reduce(unit);
            return self.gathered.borrow_mut()[unit].clear();
        }
        (0..self.units.len()).for_each(|unit| self.reduce(unit));
        self.release();
    }
}

impl Wrapper for Zero3 {
    fn follows_layers(&self) -> bool {
        true
    }

    fn release(&self) {
        self.gathered.borrow_mut().iter_mut().for_each(Vec::clear);
    }

    fn optimized(&self) -> Vec<Tensor> {
        self.masters.clone()
    }

    fn step(&self, update: &dyn Fn(&[Tensor])) {
        for master in &self.masters {
            let flat = master.empty_like_as(DType::Bf16);
            let _in_fp32 = flat.then(|flat| flat.to(DType::F32)).labelled(Kind::Gradients);
            update(std::slice::from_ref(master));
        }
    }

    fn offloaded(&self) -> Option<Tensor> {
        self.masters.is_empty().then(|| share_on_host(&self.device, self.share))
    }
}
