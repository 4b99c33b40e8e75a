//! FSDP on each layer and on the whole, after `torch/distributed/fsdp/`: `_fully_shard/` for its second version, and
//! `_flat_param.py` and `_runtime_utils.py` for its first.
//!
//! A unit's weights are gathered into one buffer, and copied out of that, only while the unit runs. Going back,
//! the next unit's buffer is filled meanwhile, and each unit's gradients are scattered as soon as they are whole.
//! The first version computes with the buffer itself.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::{Wrapper, load_whole_for_a_moment, share_on_host};
use crate::allocator::Stream;
use crate::arithmetic::sum;
use crate::choice::{Parallel, Trainer};
use crate::nn::{LayerHooks, Parameter, Parameters};
use crate::plan::Training;
use crate::script::Kind;
use crate::tensor::{DType, Device, Tensor};

#[derive(Default)]
struct Unit {
    /// Whether it has all that is in no layer.
    is_root: bool,
    parameters: Vec<Parameter>,
    /// The buffer, until it has been copied out.
    gathered: Option<Tensor>,
    weights: Vec<Tensor>,
    /// This card's share of the gradients, in one piece.
    gradients: Option<Tensor>,
}

pub(super) struct Fsdp {
    device: Device,
    gpus: u64,
    is_flat: bool,
    /// Whether a unit's weights stay from its forward pass to its backward pass.
    keeps_gathered: bool,
    /// Whether gradients stay whole until the last micro-batch, as under the Trainer's `no_sync`.
    accumulates_whole: bool,
    /// Whether gradients are reduced in the type that is computed with, as accelerate has it.
    reduces_before_cast: bool,
    /// Whether the embeddings and the head are units of their own, as accelerate makes them in the second version.
    splits_root: bool,
    is_offloaded: bool,
    units: RefCell<Vec<Unit>>,
    /// The parameters that have had a gradient, by their indices. A tower that reads no image has none.
    used: RefCell<BTreeSet<usize>>,
    /// Each is kept until the next, so that communication overlaps with work.
    last_gathered: RefCell<Option<Tensor>>,
    last_scattered: RefCell<Option<Tensor>>,
}

impl Fsdp {
    pub(super) fn new(device: &Device, training: &Training, gpus: u64, parameters: &Parameters) -> Self {
        let is_flat = training.parallel == Some(Parallel::Fsdp1);
        let is_axolotl = training.trainer == Some(Trainer::Axolotl);
        if is_axolotl {
            load_whole_for_a_moment(device, parameters);
        }
        if training.trainer.is_some() || is_flat {
            shard_largest_unit(device, parameters, gpus, is_flat);
        }
        let units = parameters
            .by_unit()
            .into_iter()
            .enumerate()
            .map(|(index, parameters)| Unit { is_root: index == 0, parameters, ..Unit::default() })
            .collect();
        Self {
            device: device.clone(),
            gpus,
            is_flat,
            keeps_gathered: training.keep_gathered,
            accumulates_whole: training.trainer.is_some() && training.accumulate > 1,
            reduces_before_cast: training.trainer.is_some(),
            splits_root: training.trainer.is_some() && !is_axolotl && !is_flat,
            is_offloaded: training.offload_params,
            units: RefCell::new(units),
            used: RefCell::default(),
            last_gathered: None.into(),
            last_scattered: None.into(),
        }
    }

    fn buffer(&self, stream: Stream, kind: Kind, bytes: u64) -> Tensor {
        self.device.on_stream(stream, || Tensor::empty(&self.device, &[bytes], DType::U8).labelled(kind))
    }

    /// A card's share of each parameter that is gathered for this unit.
    fn sent_bytes(&self, unit: &Unit) -> Vec<u64> {
        let all = unit.parameters.iter().map(|parameter| parameter.sent_bytes);
        if unit.is_root && self.splits_root { Vec::from_iter(all.max()) } else { all.collect() }
    }

    fn gather(&self, unit: &mut Unit) {
        if unit.gathered.is_none() && unit.weights.is_empty() {
            let share = sum(self.sent_bytes(unit));
            let is_cast = |parameter: &Parameter| parameter.shard.bytes() != parameter.sent_bytes;
            let is_copied = self.is_offloaded || unit.parameters.iter().any(is_cast);
            let _copy = is_copied.then(|| self.buffer(Stream::Gather, Kind::Temporaries, share));
            let kind = if self.is_flat { Kind::Weights } else { Kind::Temporaries };
            unit.gathered = Some(self.buffer(Stream::Gather, kind, share.saturating_mul(self.gpus)));
        }
    }

    fn copy_out(&self, unit: &mut Unit) {
        let whole = |share: u64| self.buffer(Stream::Main, Kind::Weights, share.saturating_mul(self.gpus));
        if self.is_flat {
            unit.weights.extend(unit.gathered.take());
        } else if unit.weights.is_empty() {
            unit.weights = self.sent_bytes(unit).into_iter().map(whole).collect();
        }
    }

    fn scatter(&self, unit: &mut Unit) {
        // The first version joins the gradients while it still has the weights.
        if !self.is_flat {
            unit.weights.clear();
        }
        self.last_scattered.take();
        let with_grad = || unit.parameters.iter().filter(|parameter| parameter.whole.grad().is_some());
        self.used.borrow_mut().extend(with_grad().map(|parameter| parameter.index));
        let share = sum(with_grad().map(|parameter| parameter.shard.bytes()));
        let sent = if self.reduces_before_cast { sum(with_grad().map(|it| it.sent_bytes)) } else { share };
        let all = self.buffer(Stream::Main, Kind::Temporaries, sent.saturating_mul(self.gpus));
        with_grad().for_each(|parameter| parameter.whole.zero_grad());
        unit.weights.clear();
        let _before_cast = (sent != share).then(|| self.buffer(Stream::Scatter, Kind::Temporaries, sent));
        // A later micro-batch's share is added to the first one's.
        let own = self.buffer(Stream::Scatter, Kind::Gradients, share);
        if !self.is_offloaded {
            unit.gradients.get_or_insert(own);
        }
        self.last_scattered.replace((!self.is_flat).then_some(all));
    }

    fn finish_backward(&self, unit: &mut Unit) {
        if !self.accumulates_whole {
            return self.scatter(unit);
        }
        if self.is_flat {
            let with_grad = unit.parameters.iter().filter(|parameter| parameter.whole.grad().is_some());
            let _joined =
                self.buffer(Stream::Main, Kind::Temporaries, sum(with_grad.map(|it| it.whole.bytes())));
        }
        unit.weights.clear();
    }

    fn trained(&self) -> Vec<Parameter> {
        let units = self.units.borrow();
        let all = units.iter().flat_map(|unit| &unit.parameters);
        let mut trained: Vec<Parameter> = all.filter(|parameter| parameter.requires_grad).cloned().collect();
        trained.sort_by_key(|parameter| parameter.index);
        trained
    }
}

/// Each unit moves to the card whole before it is cut, and the first version copies it into one piece.
fn shard_largest_unit(device: &Device, parameters: &Parameters, gpus: u64, is_flat: bool) {
    let share = |unit: &Vec<Parameter>| sum(unit.iter().map(|parameter| parameter.shard.bytes()));
    let largest = parameters.by_unit().iter().map(share).max().unwrap_or(0).saturating_mul(gpus);
    let whole = Tensor::empty(device, &[largest], DType::U8).labelled(Kind::Temporaries);
    let _flattened = is_flat.then(|| whole.empty_like().labelled(Kind::Temporaries));
}

impl LayerHooks for Fsdp {
    fn before_forward(&self, unit: usize) {
        let unit = &mut self.units.borrow_mut()[unit];
        self.gather(unit);
        self.last_gathered.take();
        self.copy_out(unit);
        self.last_gathered.replace(unit.gathered.take());
    }

    /// What is in no layer stays gathered, since the backward pass starts with it.
    fn after_forward(&self, unit: usize) {
        if unit == 0 {
            self.last_gathered.take();
        } else if !self.keeps_gathered {
            self.units.borrow_mut()[unit].weights.clear();
        }
    }

    fn before_backward(&self, unit: usize) {
        let units = &mut *self.units.borrow_mut();
        self.gather(&mut units[unit]);
        self.copy_out(&mut units[unit]);
        units[unit].gathered = None;
        let next = unit.checked_sub(1).unwrap_or(units.len() - 1);
        self.gather(&mut units[next]);
    }

    fn after_backward(&self, unit: usize) {
        let units = &mut *self.units.borrow_mut();
        if unit > 0 {
            return self.finish_backward(&mut units[unit]);
        }
        // A layer whose input needs no gradient is only now known to be done.
        units.iter_mut().filter(|unit| !unit.weights.is_empty()).for_each(|unit| self.finish_backward(unit));
        units.iter_mut().for_each(|unit| unit.gathered = None);
        self.last_scattered.take();
    }
}

impl Wrapper for Fsdp {
    fn follows_layers(&self) -> bool {
        true
    }

    fn release(&self) {
        self.units.borrow_mut().iter_mut().for_each(|unit| unit.weights.clear());
    }

    fn synchronize(&self) {
        if self.accumulates_whole {
            self.units.borrow_mut().iter_mut().rev().for_each(|unit| self.scatter(unit));
            self.last_scattered.take();
        }
    }

    fn optimized(&self) -> Vec<Tensor> {
        let mut on_card = if self.is_offloaded { Vec::new() } else { self.trained() };
        // Adagrad makes its state before any backward pass.
        let used = self.used.borrow();
        on_card.retain(|parameter| used.is_empty() || used.contains(&parameter.index));
        on_card.into_iter().map(|parameter| parameter.shard).collect()
    }

    fn step(&self, update: &dyn Fn(&[Tensor])) {
        update(&self.optimized());
        self.units.borrow_mut().iter_mut().for_each(|unit| unit.gradients = None);
    }

    fn offloaded(&self) -> Option<Tensor> {
        let values = || sum(self.trained().iter().map(|parameter| parameter.shard.numel()));
        self.is_offloaded.then(|| share_on_host(&self.device, values()))
    }
}
