//! One stage of an encoder whose resolution falls.

use std::cell::Cell;
use std::rc::Rc;

use super::layer::Layer;
use crate::nn::{Module, Scope};
use crate::plan::Checkpointing;
use crate::tensor::{Tensor, checkpoint};

#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub(crate) layers: Layer,
    /// Makes a feature map of its result. The next stage does not read that.
    pub(crate) feature_map: Layer,
    pub(crate) stride: u64,
    /// Makes the next stage's input of its result. Swin halves the image here, and the others at a stage's start.
    pub(super) downsample: Layer,
    pub(super) checkpointing: bool,
}

pub(crate) struct LoadedStage {
    /// The layers, and the downsampling after them.
    modules: Rc<[Module; 2]>,
    checkpointing: bool,
    /// The channels of its result.
    pub(crate) width: u64,
}

impl Stage {
    pub(super) fn new(layers: Layer, feature_map: Layer, stride: u64) -> Self {
        Self { layers, feature_map, stride, downsample: Layer::chain([]), checkpointing: false }
    }

    pub(crate) fn load(&self, scope: &Scope, channels: &mut u64, is_frozen: bool) -> LoadedStage {
        let layers = self.layers.clone().frozen_if(is_frozen).load(scope, channels);
        let width = *channels;
        let downsample = self.downsample.clone().frozen_if(is_frozen).load(scope, channels);
        LoadedStage {
            modules: Rc::new([layers, downsample]),
            checkpointing: self.checkpointing && !is_frozen,
            width,
        }
    }
}

impl LoadedStage {
    /// Its result, and the next stage's input.
    pub(crate) fn forward(&self, x: &Tensor) -> (Tensor, Tensor) {
        // A checkpoint returns one tensor, so the other leaves through this cell. It is gone by the second run.
        let result = Rc::new(Cell::new(None));
        let (cell, modules) = (Rc::downgrade(&result), self.modules.clone());
        let run = move |x: &Tensor| {
            let h = modules[0](x);
            if let Some(cell) = cell.upgrade() {
                cell.set(Some(h.clone()));
            }
            modules[1](&h)
        };
        let next = if self.checkpointing && x.device().is_training() {
            checkpoint(Checkpointing::default(), x, run)
        } else {
            run(x)
        };
        (result.take().unwrap_or_else(|| next.clone()), next)
    }
}
