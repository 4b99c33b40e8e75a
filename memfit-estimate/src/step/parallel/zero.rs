//! DeepSpeed's ZeRO, after `runtime/zero/stage_1_and_2.py` and `stage3.py` of release 0.20, with its default settings.
//! None of this is measured.
//!
//! Each card has a share of an fp32 copy of the trained weights, and the optimizer's state for that. Stage 2
//! also keeps only its share of the gradients, and stage 3 of the weights themselves.

use std::cell::RefCell;

use super::Wrapper;
use crate::nn::{LayerHooks, Parameter, Parameters};
use crate::script::Kind;
use crate::tensor::{DType, Device, Tensor};

/// In elements: `reduce_bucket_size`, `stage3_prefetch_bucket_size` and `sub_group_size`.
const BUCKET: u64 = 500_000_000;
const PREFETCH: u64 = 50_000_000;
const SUB_GROUP: u64 = 1_000_000_000;
/// More sub-groups than this are taken as larger ones.
const MOST_SUB_GROUPS: u64 = 1024;

/// The last of the things that are sharded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ZeroStage {
    OptimizerState,
    Gradients,
    Weights,
}

pub(super) struct Zero {
    device: Device,
    stage: ZeroStage,
    units: Vec<Vec<Parameter>>,
    /// The type that is computed with.
    dtype: DType,
    /// The elements of this card's share.
    share: u64,
    is_offloaded: bool,
    /// The fp32 copy, in the pieces that are updated one at a time.
    masters: Vec<Tensor>,
    /// Stage 3 keeps its bucket and its share of the gradients throughout.
    _gradient_buffers: Vec<Tensor>,
    /// What stage 3 has gathered, by unit.
    gathered: RefCell<Vec<Vec<Tensor>>>,
    /// For stages 1 and 2.
    bucket: RefCell<Option<Tensor>>,
    gradients: RefCell<Option<Tensor>>,
}

impl Zero {
    pub(super) fn new(
        device: &Device,
        stage: ZeroStage,
        gpus: u64,
        is_offloaded: bool,
        parameters: &Parameters,
    ) -> Self {
        let dtype = parameters.trainable().next().map_or(DType::F32, |parameter| parameter.whole.dtype());
        let share = parameters.trainable_count().div_ceil(gpus);
        let on_card = if is_offloaded { 0 } else { share };
        let (sub_group, gradient_buffers) = match stage {
            ZeroStage::OptimizerState | ZeroStage::Gradients => (share.max(1), vec![]),
            ZeroStage::Weights => (SUB_GROUP.max(share.div_ceil(MOST_SUB_GROUPS)), vec![BUCKET, on_card]),
        };
        let master = |index| {
            let size = sub_group.min(on_card - index * sub_group);
            Tensor::empty(device, &[size], DType::F32).labelled(Kind::OptimizerState)
        };
        let gradients = |size| Tensor::empty(device, &[size], dtype).labelled(Kind::Gradients);
        let units = parameters.by_unit();
        Self {
            device: device.clone(),
            stage,
            dtype,
            share,
            is_offloaded,
            masters: (0..on_card.div_ceil(sub_group)).map(master).collect(),
            _gradient_buffers: gradient_buffers.into_iter().map(gradients).collect(),
            gathered: RefCell::new(vec![Vec::new(); units.len()]),
            units,
            bucket: None.into(),
            gradients: None.into(),
        }
    }

    fn buffer(&self, count: u64, kind: Kind) -> Tensor {
        Tensor::empty(&self.device, &[count], self.dtype).labelled(kind)
    }

    fn gather(&self, unit: usize) {
        if self.stage == ZeroStage::Weights {
            let sizes = self.units[unit]
                .iter()
                .map(|parameter| parameter.whole.numel())
                .chain((unit == 0).then_some(PREFETCH));
            let gathered = &mut self.gathered.borrow_mut()[unit];
            if gathered.is_empty() {
                gathered.extend(sizes.map(|count| self.buffer(count, Kind::Weights)));
            }
        }
    }

    fn reduce(&self, unit: usize) {
        if self.stage == ZeroStage::Gradients && !self.is_offloaded {
            self.gradients.borrow_mut().get_or_insert_with(|| self.buffer(self.share, Kind::Gradients));
        }
        self.units[unit].iter().for_each(|parameter| parameter.whole.zero_grad());
        self.gathered.borrow_mut()[unit].clear();
    }
}

impl LayerHooks for Zero {
    fn before_forward(&self, unit: usize) {
        self.gather(unit);
    }

    fn after_forward(&self, unit: usize) {
        if unit > 0 {
            self.gathered.borrow_mut()[unit].clear();
        }
    }

    fn before_backward(&self, unit: usize) {
        self.gather(unit);
        if unit == 0 && self.stage == ZeroStage::Gradients {
            self.bucket.replace(Some(self.buffer(BUCKET, Kind::Gradients)));
        }
    }

    fn after_backward(&self, unit: usize) {
        match self.stage {
            ZeroStage::OptimizerState => {
                let _bucket = self.buffer(BUCKET, Kind::Gradients);
            }
            ZeroStage::Gradients | ZeroStage::Weights if unit > 0 => self.reduce(unit),
            ZeroStage::Gradients | ZeroStage::Weights => {
                (0..self.units.len()).for_each(|unit| self.reduce(unit));
                self.bucket.take();
            }
        }
    }
}

impl Wrapper for Zero {
    fn follows_layers(&self) -> bool {
        self.stage != ZeroStage::OptimizerState
    }

    fn optimized(&self) -> Vec<Tensor> {
        self.masters.clone()
    }

    fn step(&self, update: &dyn Fn(&[Tensor])) {
        let mut gradients = self.gradients.take();
        if self.stage == ZeroStage::OptimizerState {
            self.units.iter().flatten().for_each(|parameter| parameter.whole.zero_grad());
            gradients = (!self.is_offloaded).then(|| self.buffer(self.share, Kind::Gradients));
        }
        for master in &self.masters {
            let _fp32_gradients =
                self.buffer(master.numel(), Kind::Gradients).to(DType::F32).labelled(Kind::Gradients);
            gradients.take();
            update(std::slice::from_ref(master));
        }
    }

    fn offloaded(&self) -> Option<Tensor> {
        self.is_offloaded
            .then(|| self.device.without_memory(|| Tensor::empty(&self.device, &[self.share], DType::F32)))
    }
}
