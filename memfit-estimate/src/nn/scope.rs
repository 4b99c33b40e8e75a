//! A place in a model's tree of modules, where weights are made. candle's `VarBuilder` is the same idea.

use std::cell::{RefCell, RefMut};
use std::fmt::Display;
use std::rc::Rc;

use super::cache::CacheSlot;
use super::footprint::{ActiveExperts, CacheLayer};
use super::options::Storage;
use super::options::{Fp32Shards, LoadOptions, Sharding};
use super::parameters::{Parameter, Parameters};
use crate::arithmetic::LARGEST_SIZE;
use crate::choice::Head;
use crate::tensor::{DType, Device, Tensor};

#[derive(Clone)]
pub(crate) struct Scope<'a> {
    pub(super) device: &'a Device,
    pub(super) options: &'a LoadOptions<'a>,
    parameters: &'a RefCell<Parameters>,
    /// As in `named_modules()`.
    pub(super) path: String,
    /// The layer that this is in, counted from 1, or 0.
    unit: usize,
    pub(super) is_tower: bool,
}

impl<'a> Scope<'a> {
    pub(super) fn root(
        device: &'a Device,
        options: &'a LoadOptions<'a>,
        parameters: &'a RefCell<Parameters>,
    ) -> Self {
        Self { device, options, parameters, path: String::new(), unit: 0, is_tower: false }
    }

    /// The scope of a submodule. Its `name` may have dots in it.
    pub(crate) fn at(&self, name: impl Display) -> Self {
        Self { path: self.path_to(&name.to_string()), ..*self }
    }

    /// The scope of the model under the head.
    pub(crate) fn base_model(&self) -> Self {
        self.at(self.options.base_model_prefix)
    }

    /// The scope of a part that encodes images or sound for a language model.
    pub(crate) fn tower(&self, name: &str) -> Self {
        Self { is_tower: true, ..self.at(name) }
    }

    /// Runs `load` in this scope, and gives the weights that it makes no gradients.
    pub(crate) fn frozen<T>(&self, load: impl FnOnce(&Scope) -> T) -> T {
        load(&Scope { options: &LoadOptions { requires_grad: false, ..*self.options }, ..self.clone() })
    }

    /// Runs `load` in this scope, and keeps the weights that it makes in fp32.
    pub(crate) fn in_fp32<T>(&self, load: impl FnOnce(&Scope) -> T) -> T {
        let options = LoadOptions { dtype: DType::F32, cast_from: None, ..*self.options };
        load(&Scope { options: &options, ..self.clone() })
    }

    /// Whether weights are loaded in fp16, and not quantized.
    pub(crate) fn is_plain_fp16(&self) -> bool {
        self.options.dtype == DType::F16 && matches!(self.options.storage, Storage::Unquantized)
    }

    /// Also returns the weights that `load` makes and that are trained.
    pub(crate) fn collecting<T>(&self, load: impl FnOnce() -> T) -> (T, Vec<Tensor>) {
        let earlier = self.loaded().all.len();
        let loaded = load();
        let made = &self.loaded().all[earlier..];
        (loaded, made.iter().filter(|it| it.requires_grad).map(|it| it.whole.clone()).collect())
    }

    pub(super) fn is_frozen_tower(&self) -> bool {
        self.is_tower && self.options.freezes_tower
    }

    /// An `nn.ModuleList` of a transformer's layers: the units that are checkpointed and sharded.
    pub(crate) fn layers<T>(
        &self,
        name: &str,
        count: usize,
        mut load: impl FnMut(&Self, usize) -> T,
    ) -> Vec<Rc<T>> {
        let list = self.at(name);
        let layer = |index| {
            self.loaded().layers += 1;
            self.loaded().tower_layers += usize::from(self.is_tower);
            let unit = self.loaded().layers;
            Rc::new(load(&Self { unit, ..list.at(index) }, index))
        };
        (0..count).map(layer).collect()
    }

    /// An `nn.Parameter` of this module.
    pub(crate) fn parameter(&self, name: &str, shape: &[u64]) -> Tensor {
        let LoadOptions { dtype, fp32_names, requires_grad, train_only, trained_dtype, .. } = *self.options;
        let is_chosen = || {
            let path = self.path_to(name);
            train_only.iter().any(|expression| expression.is_match(path.as_bytes()))
        };
        let is_trained = if train_only.is_empty() { requires_grad } else { is_chosen() };
        let is_trained = is_trained && !self.is_frozen_tower();
        let dtype = if fp32_names.iter().any(|part| self.path.contains(part)) { DType::F32 } else { dtype };
        let dtype = trained_dtype.filter(|_| is_trained).unwrap_or(dtype);
        let make = || self.new_parameter(name, shape, dtype, is_trained);
        let own = match self.options.cast_from.filter(|&loaded| loaded != dtype) {
            Some(loaded) => {
                let own = self.device.without_memory(make);
                self.loaded().uncast.push([Tensor::empty(self.device, shape, loaded), own.clone()]);
                own
            }
            None => make(),
        };
        if self.is_saved_module() { self.saved_copy(name, &own) } else { own }
    }

    /// The table of an `nn.Embedding`.
    pub(crate) fn embedding(&self, name: &str, num_embeddings: u64, embedding_dim: u64) -> Tensor {
        let table = self.at(name).parameter("weight", &[num_embeddings, embedding_dim]);
        self.loaded().embeddings.push(table.clone());
        table
    }

    /// An `nn.Buffer`.
    pub(crate) fn buffer(&self, shape: &[u64], dtype: DType) -> Tensor {
        Tensor::empty(self.device, shape, dtype)
    }

    /// A batch norm's running mean and variance, and its count of batches.
    pub(crate) fn running_statistics(&self, channels: u64) -> [Tensor; 3] {
        self.loaded().has_batch_norm = true;
        let running_mean = self.buffer(&[channels], self.options.dtype);
        let running_var = running_mean.empty_like();
        [running_mean, running_var, self.buffer(&[], DType::I64)]
    }

    /// Gives a layer its place in the cache. A layer can cache nothing without one, so the cache that serving sizes
    /// is the one that the forward pass fills.
    pub(crate) fn cache(&self, layer: CacheLayer) -> CacheSlot {
        let Parameters { footprint, tower_layers, .. } = &mut *self.loaded();
        footprint.layers.push(layer);
        footprint.numbers.push(self.unit.saturating_sub(*tower_layers + 1) as u64);
        CacheSlot { index: footprint.layers.len() - 1, span: layer.span() }
    }

    /// Tells a serving engine how many query heads it has to share out among cards.
    pub(crate) fn declare_attention_heads(&self, count: u64) {
        self.loaded().footprint.num_attention_heads = Some(count);
    }

    /// Tells a serving engine how wide one token gets in a feed-forward block.
    pub(crate) fn declare_intermediate_size(&self, size: u64) {
        let widest = &mut self.loaded().footprint.intermediate_size;
        *widest = size.max(*widest);
    }

    /// The same for a block of experts.
    pub(crate) fn declare_experts(&self, experts: ActiveExperts) {
        self.declare_intermediate_size(experts.top_k * experts.intermediate_size);
        self.loaded().footprint.experts = Some(experts);
    }

    /// Tells a serving engine how wide the hidden states and the logits are.
    pub(crate) fn declare_vocabulary(&self, vocab_size: u64, hidden_size: u64) {
        let footprint = &mut self.loaded().footprint;
        footprint.vocab_size = vocab_size;
        footprint.hidden_size = hidden_size;
    }

    /// The head that the model is loaded with.
    pub(crate) fn head(&self) -> Head {
        self.options.head
    }

    /// The outputs of a classification head.
    pub(crate) fn classes(&self) -> u64 {
        self.options.classes
    }

    /// Whether Liger-Kernel replaces the layers that it has kernels for.
    pub(crate) fn has_liger(&self) -> bool {
        self.options.liger && !self.is_tower
    }

    pub(crate) fn batch_norm_gpus(&self) -> u64 {
        self.options.batch_norm_gpus
    }

    /// Whether a layer's sizes make sense. If not, the model is refused.
    pub(crate) fn check_sizes(&self, sizes: &[u64]) -> bool {
        let are_valid = sizes.iter().all(|size| (1..=LARGEST_SIZE).contains(size));
        self.loaded().has_invalid_size |= !are_valid;
        are_valid
    }

    pub(super) fn loaded(&self) -> RefMut<'a, Parameters> {
        self.parameters.borrow_mut()
    }

    pub(super) fn path_to(&self, name: &str) -> String {
        if self.path.is_empty() { name.to_owned() } else { [&self.path, ".", name].concat() }
    }

    pub(super) fn new_parameter(
        &self,
        name: &str,
        shape: &[u64],
        dtype: DType,
        requires_grad: bool,
    ) -> Tensor {
        let empty = |shape: &[u64], dtype| Tensor::empty(self.device, shape, dtype);
        let mut whole = match self.options.sharding {
            Sharding::None => empty(shape, dtype),
            Sharding::Rows { .. } | Sharding::Flat { .. } => {
                self.device.without_memory(|| empty(shape, dtype))
            }
        };
        let shard = match self.options.sharding {
            Sharding::None => whole.clone(),
            Sharding::Rows { gpus, in_fp32 } => {
                let is_fp32 = in_fp32 == Fp32Shards::All || in_fp32 == Fp32Shards::Trained && requires_grad;
                let shard_shape = [&[shape[0].div_ceil(gpus)], &shape[1..]].concat();
                self.shard(&shard_shape, if is_fp32 { DType::F32 } else { dtype })
            }
            Sharding::Flat { gpus } => self.shard(&[whole.numel().div_ceil(gpus)], dtype),
        };
        if requires_grad {
            whole = whole.trainable();
        }
        self.register(name, &whole, shard, whole.bytes(), requires_grad);
        whole
    }

    fn shard(&self, shape: &[u64], dtype: DType) -> Tensor {
        let make = || Tensor::empty(self.device, shape, dtype);
        if self.options.is_offloaded { self.device.without_memory(make) } else { make() }
    }

    /// Lists a parameter whose `bytes` the caller puts on the card, and returns a tensor that stands for it.
    pub(super) fn quantized_parameter(&self, name: &str, shape: &[u64], bytes: u64) -> Tensor {
        let whole = self.device.without_memory(|| Tensor::empty(self.device, shape, self.options.dtype));
        self.register(name, &whole, whole.clone(), bytes, false);
        self.loaded().all.last_mut().into_iter().for_each(|parameter| parameter.sent_bytes = 0);
        whole
    }

    /// Gives the quantized parameter that was listed last a shard of its `data_bytes`. False if nothing is sharded.
    pub(super) fn shard_quantized(&self, data_bytes: u64) -> bool {
        let (Sharding::Rows { gpus, .. } | Sharding::Flat { gpus }) = self.options.sharding else {
            return false;
        };
        let shard = self.shard(&[data_bytes.div_ceil(gpus)], DType::U8);
        if let Some(parameter) = self.loaded().all.last_mut() {
            parameter.sent_bytes = shard.bytes();
            parameter.shard = shard;
        }
        true
    }

    fn register(&self, name: &str, whole: &Tensor, shard: Tensor, bytes: u64, requires_grad: bool) {
        let all = &mut self.loaded().all;
        all.push(Parameter {
            name: self.path_to(name),
            whole: whole.clone(),
            sent_bytes: shard.numel().saturating_mul(whole.dtype().bytes()),
            shard,
            bytes,
            requires_grad,
            index: all.len(),
            unit: self.unit,
            is_tower: self.is_tower,
        });
    }
}
