//! FSDP 2 (`fully_shard`) on each layer and on the whole, after `torch/distributed/fsdp/_fully_shard/`.
//!
//! A unit's weights are gathered into one buffer, and copied out of that, only while the unit runs. Going back,
//! the next unit's buffer is filled meanwhile, and each unit's gradients are scattered as soon as they are whole.

use std::cell::RefCell;

use super::Wrapper;
use crate::allocator::Stream;
use crate::arithmetic::sum;
use crate::nn::{LayerHooks, Parameter, Parameters};
use crate::script::Kind;
use crate::tensor::{DType, Device, Tensor};

#[derive(Default)]
struct Unit {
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
    units: RefCell<Vec<Unit>>,
    /// Each is kept until the next, so that communication overlaps with work.
    last_gathered: RefCell<Option<Tensor>>,
    last_scattered: RefCell<Option<Tensor>>,
}

impl Fsdp {
    pub(super) fn new(device: &Device, gpus: u64, parameters: &Parameters) -> Self {
        let units = parameters
            .by_unit()
            .into_iter()
            .map(|parameters| Unit { parameters, ..Unit::default() })
            .collect();
        Self {
            device: device.clone(),
            gpus,
            units: RefCell::new(units),
            last_gathered: None.into(),
            last_scattered: None.into(),
        }
    }

    fn buffer(&self, stream: Stream, kind: Kind, bytes: u64) -> Tensor {
        self.device.on_stream(stream, || Tensor::empty(&self.device, &[bytes], DType::U8).labelled(kind))
    }

    fn gather(&self, unit: &mut Unit) {
        if unit.gathered.is_none() && unit.weights.is_empty() {
            let share = sum(unit.parameters.iter().map(sent_bytes));
            let is_cast =
                unit.parameters.iter().any(|parameter| parameter.shard.dtype() != parameter.whole.dtype());
            let _cast = is_cast.then(|| self.buffer(Stream::Gather, Kind::Temporaries, share));
            unit.gathered =
                Some(self.buffer(Stream::Gather, Kind::Temporaries, share.saturating_mul(self.gpus)));
        }
    }

    fn copy_out(&self, unit: &mut Unit) {
        let whole = |parameter| {
            self.buffer(Stream::Main, Kind::Weights, sent_bytes(parameter).saturating_mul(self.gpus))
        };
        unit.weights = unit.parameters.iter().map(whole).collect();
    }

    fn scatter(&self, unit: &mut Unit) {
        unit.weights.clear();
        self.last_scattered.take();
        let with_grad = || unit.parameters.iter().filter(|parameter| parameter.whole.grad().is_some());
        let share = sum(with_grad().map(|parameter| parameter.shard.bytes()));
        let all = self.buffer(Stream::Main, Kind::Temporaries, share.saturating_mul(self.gpus));
        with_grad().for_each(|parameter| parameter.whole.zero_grad());
        // A later micro-batch's share is added to the first one's.
        let own = self.buffer(Stream::Scatter, Kind::Gradients, share);
        unit.gradients.get_or_insert(own);
        self.last_scattered.replace(Some(all));
    }
}

/// A card's share of a parameter, in the type that is computed with.
fn sent_bytes(parameter: &Parameter) -> u64 {
    parameter.shard.numel().saturating_mul(parameter.whole.dtype().bytes())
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
            drop(self.last_gathered.take())
        } else {
            self.units.borrow_mut()[unit].weights.clear()
        }
    }

    fn before_backward(&self, unit: usize) {
        let units = &mut *self.units.borrow_mut();
        if unit > 0 {
            self.gather(&mut units[unit]);
            self.copy_out(&mut units[unit]);
            units[unit].gathered = None;
        }
        let next = unit.checked_sub(1).unwrap_or(units.len() - 1);
        self.gather(&mut units[next]);
    }

    fn after_backward(&self, unit: usize) {
        let units = &mut *self.units.borrow_mut();
        if unit > 0 {
            return self.scatter(&mut units[unit]);
        }
        // A layer whose input needs no gradient is only now known to be done.
        units.iter_mut().filter(|unit| !unit.weights.is_empty()).for_each(|unit| self.scatter(unit));
        units.iter_mut().for_each(|unit| unit.gathered = None);
        self.last_scattered.take();
    }
}

impl Wrapper for Fsdp {
    fn follows_layers(&self) -> bool {
        true
    }

    fn optimized(&self) -> Vec<Tensor> {
        let mut all: Vec<Parameter> = self
            .units
            .borrow()
            .iter()
            .flat_map(|unit| unit.parameters.clone())
            .filter(|it| it.requires_grad)
            .collect();
        all.sort_by_key(|parameter| parameter.index);
        all.into_iter().map(|parameter| parameter.shard).collect()
    }

    fn step(&self, update: &dyn Fn(&[Tensor])) {
        update(&self.optimized());
        self.units.borrow_mut().iter_mut().for_each(|unit| unit.gradients = None);
    }
}
