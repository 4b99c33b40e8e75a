//! Puts a model's weights on the card: frozen, packed or with adapters, as the job says.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Stack;
use super::linear::{Adapter, Base, Linear};
use crate::job::ALL_LINEAR;
use crate::tensor::{DType, Device, Nf4, Tensor, product};
use crate::{Error, Head, Job, Parallel, Precision};

/// The head's name in every family. `all-linear` and quantization leave it alone.
pub(crate) const HEAD: &str = "lm_head";

/// The name of every linear layer in an encoder for images or sound.
pub(crate) const TOWER: &str = "tower";
/// The two stacks of a layer's experts.
pub(crate) const EXPERTS_UP: &str = "mlp.experts.gate_up_proj";
pub(crate) const EXPERTS_DOWN: &str = "mlp.experts.down_proj";

/// Matrices that a checkpoint may hold packed.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(crate) name: &'static str,
    pub(crate) layer: Option<usize>,
    pub(crate) inputs: u64,
    pub(crate) outputs: u64,
    pub(crate) copies: u64,
}

impl Matrix {
    pub(crate) fn values(&self) -> u64 {
        product(&[self.inputs, self.outputs, self.copies])
    }

    pub(crate) fn is_expert(&self) -> bool {
        [EXPERTS_UP, EXPERTS_DOWN].contains(&self.name)
    }
}

/// Makes the tensors of one model.
pub(crate) struct Loader<'a> {
    device: &'a Device,
    job: &'a Job,
    dtype: DType,
    pub(super) parameters: Parameters,
    linear_names: BTreeSet<&'static str>,
    /// The layer that is being loaded, counted from 1, or 0.
    unit: usize,
    has_batch_norm: bool,
    has_wrong_size: bool,
}

#[derive(Clone)]
pub(super) struct Parameter {
    /// What the model computes with. If it is sharded, this takes no memory of its own.
    pub(super) whole: Tensor,
    /// What this card keeps of it.
    pub(super) own: Tensor,
    pub(super) is_trainable: bool,
    /// Among all parameters.
    pub(super) place: usize,
    /// Its layer, counted from 1, or 0.
    unit: usize,
}

#[derive(Default)]
pub(crate) struct Parameters {
    pub(crate) count: u64,
    pub(crate) matrices: Vec<Matrix>,
    /// The weight that makes logits over the vocabulary.
    pub(super) head: Option<Tensor>,
    all: Vec<Parameter>,
    pub(super) layers: usize,
}

impl Parameters {
    pub(super) fn trainable(&self) -> impl Iterator<Item = &Parameter> {
        self.all.iter().filter(|parameter| parameter.is_trainable)
    }

    /// Those in no layer, and then each layer's.
    pub(super) fn by_unit(&self) -> Vec<Vec<Parameter>> {
        let mut units = vec![Vec::new(); self.layers + 1];
        self.all.iter().for_each(|parameter| units[parameter.unit].push(parameter.clone()));
        units
    }
}

impl<'a> Loader<'a> {
    pub(super) fn new(device: &'a Device, job: &'a Job, dtype: DType) -> Self {
        Self {
            device,
            job,
            dtype,
            parameters: Parameters::default(),
            linear_names: BTreeSet::new(),
            unit: 0,
            has_batch_norm: false,
            has_wrong_size: false,
        }
    }

    /// One of the model's own parameters. It is trained unless the job has adapters.
    pub(crate) fn weight(&mut self, shape: &[u64]) -> Tensor {
        self.parameter(shape, self.dtype, self.job.lora_rank.is_none())
    }

    /// An fp32 tensor that is no parameter.
    pub(crate) fn buffer(&self, shape: &[u64]) -> Tensor {
        self.buffer_of(shape, DType::F32)
    }

    pub(crate) fn buffer_of(&self, shape: &[u64], dtype: DType) -> Tensor {
        Tensor::empty(self.device, shape, dtype)
    }

    /// A batch norm's running mean and variance, and its count of batches.
    pub(crate) fn running_statistics(&mut self, channels: u64) -> [Tensor; 3] {
        self.has_batch_norm = true;
        [(channels, self.dtype), (channels, self.dtype), (1, DType::I64)]
            .map(|(count, dtype)| self.buffer_of(&[count], dtype))
    }

    /// Over how many cards a batch norm gathers its statistics.
    pub(crate) fn cards_for_batch_norm(&self) -> u64 {
        if self.job.sync_batchnorm { self.job.gpus } else { 1 }
    }

    pub(crate) fn job_head(&self) -> Head {
        self.job.head_or_default()
    }

    /// The outputs of a classification head.
    pub(crate) fn classes(&self) -> u64 {
        self.job.classes.unwrap_or(1)
    }

    /// Whether a layer's sizes make sense. If not, the model is refused.
    pub(crate) fn are_sizes(&mut self, sizes: &[u64]) -> bool {
        let are_sizes = sizes.iter().all(|size| (1..=Job::LARGEST_COUNT).contains(size));
        self.has_wrong_size |= !are_sizes;
        are_sizes
    }

    /// A transformer's layers.
    pub(crate) fn layers<T>(
        &mut self,
        count: usize,
        mut load: impl FnMut(&mut Self, usize) -> T,
    ) -> Vec<Rc<T>> {
        let layer = |index| {
            self.parameters.layers += 1;
            self.unit = self.parameters.layers;
            Rc::new(load(self, index))
        };
        let layers = (0..count).map(layer).collect();
        self.unit = 0;
        layers
    }

    /// `nn.Linear`. `name` is its path within a layer, by which LoRA finds it.
    pub(crate) fn linear(&mut self, name: &'static str, inputs: u64, outputs: u64, bias: bool) -> Linear {
        self.list(name, [1, outputs, inputs]);
        let base = if self.job.quantize.is_some() {
            self.count(inputs.saturating_mul(outputs));
            Base::Nf4(Box::new(Nf4::quantize(self.device, [outputs, inputs], self.dtype)))
        } else {
            Base::Dense(self.weight(&[outputs, inputs]))
        };
        self.complete(name, base, [inputs, outputs], bias)
    }

    /// `[experts, outputs, inputs]`.
    pub(crate) fn experts(&mut self, name: &'static str, shape: [u64; 3]) -> Tensor {
        self.list(name, shape);
        self.weight(&shape)
    }

    fn list(&mut self, name: &'static str, [copies, outputs, inputs]: [u64; 3]) {
        self.parameters.matrices.push(Matrix {
            name,
            layer: self.unit.checked_sub(1),
            inputs,
            outputs,
            copies,
        });
    }

    /// A router, or a matrix for each expert. It is never packed. Its `names` are those of the layers that were
    /// `fused` into it, as LoRA's targets know them.
    pub(crate) fn stack(&mut self, names: &[&'static str], weight: Tensor, fused: u64) -> Stack {
        let (experts, matrix) = weight.shape().split_at(weight.last_dim() - 1);
        let times = experts.iter().fold(fused, |times, &count| times.saturating_mul(count));
        Stack { adapter: self.adapter(names, times, [matrix[1], matrix[0]]), weight }
    }

    /// GPT-2's `Conv1D`: a linear layer whose weight is stored transposed. It is never packed.
    pub(crate) fn conv1d(&mut self, name: &'static str, inputs: u64, outputs: u64) -> Linear {
        let base = Base::Transposed(self.weight(&[inputs, outputs]));
        self.complete(name, base, [inputs, outputs], true)
    }

    /// A decoder's head, of the kind that the job has.
    pub(crate) fn head(&mut self, embeddings: &Tensor, tied: bool) -> Linear {
        match self.job_head() {
            Head::None => Linear { base: Base::Absent, bias: None, adapter: None },
            Head::TextClassification => self.linear("score", embeddings.width(), self.classes(), false),
            _ => self.vocabulary_head(embeddings, tied, false),
        }
    }

    /// The head over a table of embeddings, which it shares if the two are `tied`.
    pub(crate) fn vocabulary_head(&mut self, embeddings: &Tensor, tied: bool, bias: bool) -> Linear {
        let [vocabulary, width] = embeddings.dims();
        let weight = if tied { embeddings.clone() } else { self.weight(&[vocabulary, width]) };
        if !tied {
            self.list(HEAD, [1, vocabulary, width]);
        }
        self.parameters.head = Some(weight.clone());
        self.complete(HEAD, Base::Dense(weight), [width, vocabulary], bias)
    }

    /// Checks that each LoRA target found a layer.
    pub(super) fn finish(self) -> Result<Parameters, Error> {
        if self.has_wrong_size {
            let problem = "a layer has a size of 0 or above 2²⁴, or groups that do not divide its channels";
            return Err(Error::NotDescribed(problem.to_owned()));
        }
        if self.job.sync_batchnorm && !self.has_batch_norm {
            return Err(Error::setting("sync_batchnorm", "finds no batch norm in this model; leave it out"));
        }
        let names = &self.linear_names;
        match self.job.lora_targets.iter().find(|target| !names.iter().any(|name| selects(target, name))) {
            None => Ok(self.parameters),
            Some(target) => {
                let short_names: BTreeSet<&str> =
                    names.iter().filter_map(|name| name.rsplit('.').next()).collect();
                Err(Error::unknown("LoRA target", target, short_names.into_iter().chain([ALL_LINEAR])))
            }
        }
    }

    fn complete(
        &mut self,
        name: &'static str,
        base: Base,
        [inputs, outputs]: [u64; 2],
        bias: bool,
    ) -> Linear {
        let bias = bias.then(|| self.weight(&[outputs]));
        Linear { base, bias, adapter: self.adapter(&[name], 1, [inputs, outputs]) }
    }

    /// An adapter of `times` the job's rank, if the job targets any of these `names`.
    fn adapter(
        &mut self,
        names: &[&'static str],
        times: u64,
        [inputs, outputs]: [u64; 2],
    ) -> Option<Adapter> {
        self.linear_names.extend(names);
        let is_target = |name: &&str| self.job.lora_targets.iter().any(|target| selects(target, name));
        let rank = self.job.lora_rank.filter(|_| names.iter().any(is_target))?.saturating_mul(times);
        // peft keeps adapters in fp32, whatever the model's type, unless a wrapper casts the whole model.
        let is_cast = match self.job.parallel {
            Some(Parallel::Fsdp) => matches!(self.job.precision, Precision::AmpBf16 | Precision::AmpFp16),
            parallel => parallel.is_some_and(Parallel::is_deepspeed),
        };
        let dtype = if is_cast { self.dtype } else { DType::F32 };
        Some(Adapter {
            down: self.parameter(&[rank, inputs], dtype, true),
            up: self.parameter(&[outputs, rank], dtype, true),
        })
    }

    fn parameter(&mut self, shape: &[u64], dtype: DType, trainable: bool) -> Tensor {
        let new = |shape: &[u64], dtype| Tensor::empty(self.device, shape, dtype);
        let (whole, own) = match self.job.parallel {
            Some(parallel @ (Parallel::Fsdp | Parallel::Zero3)) => {
                let whole = self.device.without_memory(|| new(shape, dtype));
                // FSDP cuts along the first dimension, and under mixed precision keeps its shares in fp32.
                let is_mixed = matches!(self.job.precision, Precision::AmpBf16 | Precision::AmpFp16);
                let own = match parallel {
                    Parallel::Fsdp => new(
                        &[&[shape[0].div_ceil(self.job.gpus)], &shape[1..]].concat(),
                        if is_mixed { DType::F32 } else { dtype },
                    ),
                    _ => new(&[whole.numel().div_ceil(self.job.gpus)], dtype),
                };
                (whole, own)
            }
            _ => {
                let whole = new(shape, dtype);
                (whole.clone(), whole)
            }
        };
        let whole = if trainable { whole.trainable() } else { whole };
        self.count(whole.numel());
        let (place, unit) = (self.parameters.all.len(), self.unit);
        self.parameters.all.push(Parameter {
            whole: whole.clone(),
            own,
            is_trainable: trainable,
            place,
            unit,
        });
        whole
    }

    fn count(&mut self, parameters: u64) {
        self.parameters.count = self.parameters.count.saturating_add(parameters);
    }
}

/// As in peft, a target names the end of a layer's path.
fn selects(target: &str, path: &str) -> bool {
    match target {
        ALL_LINEAR => path != HEAD,
        _ => path.strip_suffix(target).is_some_and(|start| start.is_empty() || start.ends_with('.')),
    }
}
