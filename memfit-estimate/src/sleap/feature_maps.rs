//! The maps that sleap-nn takes from a pretrained encoder, through transformers' `Backbone` classes.

use std::collections::BTreeMap;

use crate::error::Error;
use crate::model::vision::backbone::Vit;
use crate::model::vision::{Layer, Stage};
use crate::nn::{Module, Scope};
use crate::tensor::Tensor;

/// From images to their maps, the finest first.
pub(super) type Maps = Box<dyn Fn(&Tensor) -> Vec<Tensor>>;

/// An encoder that gives maps of falling resolution.
pub(super) trait FeatureMaps: std::fmt::Debug + Send + Sync {
    fn deepest_stride(&self) -> u64;

    /// Makes its weights. Returns each map's width, and the function that makes the maps.
    fn load(&self, scope: &Scope, channels: u64) -> (Vec<u64>, Maps);
}

/// An encoder with stages, of which some give maps.
#[derive(Debug)]
pub(super) struct Staged {
    stages: Vec<Stage>,
    chosen: Vec<usize>,
    is_frozen: bool,
}

impl Staged {
    /// Its last stage alone.
    pub(super) fn last(stages: Vec<Stage>, is_frozen: bool) -> Self {
        Self { chosen: vec![stages.len() - 1], stages, is_frozen }
    }

    pub(super) fn new(
        stages: Vec<Stage>,
        out_indices: Option<&[i64]>,
        is_frozen: bool,
    ) -> Result<Self, Error> {
        let count = stages.len() as i64;
        let all = Vec::from_iter(0..count);
        let indices = out_indices.unwrap_or(&all);
        let is_stage = |index: &&i64| (-count..count).contains(index);
        let chosen =
            Vec::from_iter(indices.iter().filter(is_stage).map(|index| index.rem_euclid(count) as usize));
        let has_two_strides = chosen.iter().any(|&stage| stages[stage].stride != stages[chosen[0]].stride);
        if chosen.len() < indices.len() || !chosen.is_sorted_by(|a, b| a < b) || !has_two_strides {
            let problem = format!(
                "is {indices:?}; it must rise within 0 to {}, over stages of two strides or more",
                count - 1
            );
            return Err(Error::Config { field: "out_indices", problem });
        }
        Ok(Self { stages, chosen, is_frozen })
    }
}

impl FeatureMaps for Staged {
    fn deepest_stride(&self) -> u64 {
        self.chosen.iter().map(|&stage| self.stages[stage].stride).max().unwrap_or(1)
    }

    fn load(&self, scope: &Scope, mut channels: u64) -> (Vec<u64>, Maps) {
        let stages =
            Vec::from_iter(self.stages.iter().map(|stage| stage.load(scope, &mut channels, self.is_frozen)));
        let chosen = self.chosen.iter().map(|&index| {
            let stage = &self.stages[index];
            let feature_map = stage.feature_map.clone().frozen_if(self.is_frozen);
            (index, stage.stride, feature_map.load(scope, &mut stages[index].width.clone()))
        });
        let chosen: Vec<(usize, u64, Module)> = chosen.collect();
        // Of two maps with one stride, such as the stem's and the first stage's, the later one is taken.
        let widths: BTreeMap<u64, u64> =
            chosen.iter().map(|&(index, stride, _)| (stride, stages[index].width)).collect();

        let forward = move |images: &Tensor| {
            let mut x = images.clone();
            let mut hidden_states = Vec::new();
            for stage in &stages {
                let (result, next) = stage.forward(&x);
                hidden_states.push(result);
                x = next;
            }
            let maps = chosen
                .iter()
                .map(|(index, stride, feature_map)| (*stride, feature_map(&hidden_states[*index])));
            maps.collect::<BTreeMap<u64, Tensor>>().into_values().collect()
        };
        (widths.into_values().collect(), Box::new(forward))
    }
}

/// `Dinov2Backbone`, which gives its last layer's patches and does not resize the image.
#[derive(Debug)]
pub(super) struct LastLayer {
    pub(super) vit: Vit,
    pub(super) is_frozen: bool,
}

impl FeatureMaps for LastLayer {
    fn deepest_stride(&self) -> u64 {
        self.vit.patch_size
    }

    fn load(&self, scope: &Scope, mut channels: u64) -> (Vec<u64>, Maps) {
        let vit = self.vit;
        let layers = (0..vit.num_hidden_layers).map(|_| vit.layer());
        let all = [vit.embeddings()].into_iter().chain(layers).chain([Layer::layer_norm(), vit.unused()]);
        let modules =
            Vec::from_iter(all.map(|layer| layer.frozen_if(self.is_frozen).load(scope, &mut channels)));
        let forward = move |images: &Tensor| {
            let mut hidden_states = vec![images.clone()];
            for module in &modules {
                hidden_states.push(module(&hidden_states[hidden_states.len() - 1]));
            }
            let grid = images.image_size().map(|side| (side / vit.patch_size).max(1));
            vec![as_map(&hidden_states[modules.len()].slice(1, grid[0] * grid[1]), grid).contiguous()]
        };
        (vec![vit.hidden_size], Box::new(forward))
    }
}

/// Views `[batch, patches, channels]` as an image with its channels last.
pub(super) fn as_map(patches: &Tensor, [down, across]: [u64; 2]) -> Tensor {
    patches.reshape(&[patches.shape()[0], down, across, patches.columns()]).permute(&[0, 3, 1, 2])
}
