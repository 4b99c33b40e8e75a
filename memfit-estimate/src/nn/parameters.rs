//! All that loading a model has made and found.

use std::collections::BTreeSet;

use super::footprint::Footprint;
use super::quantized::Matrix;
use crate::arithmetic::sum;
use crate::tensor::Tensor;

#[derive(Clone)]
pub(crate) struct Parameter {
    /// As in `named_parameters()`.
    pub(crate) name: String,
    /// What the model computes with. If it is sharded or quantized, this takes no memory of its own.
    pub(crate) whole: Tensor,
    /// What this card keeps of it. If it is quantized and not sharded, this only stands for it.
    pub(crate) shard: Tensor,
    /// That shard's size as it is sent to other cards.
    pub(crate) sent_bytes: u64,
    /// Its size as it is stored, on all cards together.
    pub(crate) bytes: u64,
    pub(crate) requires_grad: bool,
    /// Among all parameters.
    pub(crate) index: usize,
    /// Its layer, counted from 1, or 0 if it is in none.
    pub(super) unit: usize,
    /// Whether it is in an encoder for images or sound.
    pub(crate) is_tower: bool,
}

#[derive(Default)]
pub(crate) struct Parameters {
    pub(crate) all: Vec<Parameter>,
    /// Those that a checkpoint may hold quantized.
    pub(crate) matrices: Vec<Matrix>,
    pub(crate) footprint: Footprint,
    /// The weight that makes logits over the vocabulary.
    pub(crate) lm_head: Option<Tensor>,
    /// The tables of all `nn.Embedding` modules.
    pub(crate) embeddings: Vec<Tensor>,
    pub(crate) layers: usize,
    /// Those of them that are in a tower.
    pub(crate) tower_layers: usize,
    /// The last word of each path that LoRA can target.
    pub(crate) lora_modules: BTreeSet<&'static str>,
    /// The places, in the job's list, of the LoRA targets that found a module.
    pub(crate) lora_targets_found: BTreeSet<usize>,
    /// Whether peft takes the names of linear layers to mean its experts too.
    pub(crate) has_adaptable_experts: bool,
    pub(crate) has_batch_norm: bool,
    pub(crate) has_conv1d: bool,
    pub(crate) has_invalid_size: bool,
    /// The weights that are still to be cast: each as it was loaded, and what it becomes.
    pub(super) uncast: Vec<[Tensor; 2]>,
    /// Quantized data that no module reads, and that must stay on the card all the same.
    pub(super) opaque_data: Vec<Tensor>,
}

impl Parameters {
    /// The values in all parameters. Tied weights count once.
    pub(crate) fn count(&self) -> u64 {
        sum(self.all.iter().map(|parameter| parameter.whole.numel()))
    }

    pub(crate) fn trainable_count(&self) -> u64 {
        sum(self.trainable().map(|parameter| parameter.whole.numel()))
    }

    pub(crate) fn bytes(&self) -> u64 {
        sum(self.all.iter().map(|parameter| parameter.bytes))
    }

    pub(crate) fn trainable(&self) -> impl Iterator<Item = &Parameter> {
        self.all.iter().filter(|parameter| parameter.requires_grad)
    }

    /// Those in no layer, and then each layer's.
    pub(crate) fn by_unit(&self) -> Vec<Vec<Parameter>> {
        let mut units = vec![Vec::new(); self.layers + 1];
        for parameter in &self.all {
            units[parameter.unit].push(parameter.clone());
        }
        units
    }
}
