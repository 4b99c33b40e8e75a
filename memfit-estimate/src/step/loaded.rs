//! A model on the card, as a job's settings have it, and the batches that it reads.

use std::cell::Cell;
use std::rc::Rc;

use super::layout::Layout;
use super::parallel::{self, Wrapper};
use crate::choice::{Attention, Parallel};
use crate::error::Error;
use crate::job::Field;
use crate::model::Model;
use crate::nn::{Inputs, LayerHooks, LoadOptions, Network, Parameters, Pass};
use crate::plan::{ALL_LINEAR, Plan};
use crate::script::Kind;
use crate::tensor::{Chip, DType, Device, Tensor};

/// What a loop does with a model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It is trained, with the job's adapters and on the job's cards.
    Trained,
    /// It runs under `eval()` and `no_grad()`, with the job's adapters. Its weights still ask for gradients, so
    /// autocast keeps their 16-bit copies.
    Evaluated,
    /// The same with no adapters and `requires_grad_(False)`: a served model or a teacher.
    Frozen,
    /// The same beside a model that is trained. If that one's weights are sharded, so are these.
    Reference,
}

pub(crate) struct LoadedModel<'a> {
    pub(super) model: &'a Model,
    pub(super) plan: &'a Plan,
    pub(super) device: Device,
    pub(super) role: Role,
    pub(super) network: Box<dyn Network>,
    pub(super) parameters: Parameters,
    pub(super) wrapper: Rc<dyn Wrapper>,
    /// Whether the wrapper has seen a backward pass.
    pub(super) is_settled: Cell<bool>,
    /// The sequences in the batches that it reads for now, and their length.
    pub(super) batch_shape: Cell<[u64; 2]>,
    /// The weights' type.
    dtype: DType,
    pub(super) autocast: Option<DType>,
}

/// The model's parameters as the job would load them.
pub(crate) fn parameters(model: &Model, plan: &Plan, role: Role) -> Result<Parameters, Error> {
    let device = Device::new(Chip::A100);
    Ok(device.without_memory(|| LoadedModel::new(&device, model, plan, role))?.parameters)
}

impl<'a> LoadedModel<'a> {
    pub(super) fn new(device: &Device, model: &'a Model, plan: &'a Plan, role: Role) -> Result<Self, Error> {
        let training = match role {
            Role::Trained => plan.training(),
            Role::Reference => plan.training().filter(|it| it.parallel.is_some_and(Parallel::shards_weights)),
            Role::Evaluated | Role::Frozen => None,
        };
        let syncs_batch_norm = training.is_some_and(|training| training.sync_batchnorm);
        let is_frozen = matches!(role, Role::Frozen | Role::Reference);
        let lora = if is_frozen { None } else { plan.lora.as_ref() };
        let layout = Layout::new(plan, training);
        let options = LoadOptions {
            dtype: layout.dtype,
            cast_from: layout.mapped_as,
            quantized_dtype: layout.quantized_dtype,
            trained_dtype: layout.trained_dtype,
            fp32_names: &plan.fp32_names,
            storage: model.storage(plan),
            requires_grad: !is_frozen && lora.is_none(),
            train_only: if is_frozen { &[] } else { &plan.train_only },
            freezes_tower: plan.freezes_tower,
            lora,
            lora_dtype: layout.lora_dtype,
            liger: plan.liger,
            sharding: layout.sharding,
            is_offloaded: training.is_some_and(|training| training.offload_params),
            batch_norm_gpus: if syncs_batch_norm { plan.gpus } else { 1 },
            ..model.description().frozen(plan.head, plan.classes)
        };
        if let Some(dtype) = layout.mapped_as {
            // `caching_allocator_warmup` takes one segment for all the weights. The hole that a later cast of one
            // leaves in it is never given back.
            let _all = Tensor::empty(device, &[model.bytes_as_loaded(plan, dtype.bytes())], DType::U8)
                .labelled(Kind::Weights);
        }
        let (network, parameters) = model.description().architecture.load_on(device, &options);
        if syncs_batch_norm && !parameters.has_batch_norm {
            return Err(Error::setting(
                Field::SyncBatchnorm,
                "finds no batch norm in this model; leave it out",
            ));
        }
        check_lora_targets(plan, &options, &parameters)?;
        if role == Role::Trained && !plan.train_only.is_empty() && parameters.trainable().next().is_none() {
            let example = &parameters.all[parameters.all.len() / 2].name;
            let problem = format!("matches no parameter; give the start of names such as {example}");
            return Err(Error::setting(Field::TrainOnly, problem));
        }
        Ok(Self {
            model,
            plan,
            device: device.clone(),
            role,
            network,
            wrapper: parallel::wrap(device, training, plan, &parameters),
            parameters,
            is_settled: Cell::new(false),
            batch_shape: Cell::new([plan.batch, plan.seq]),
            dtype: layout.dtype,
            autocast: layout.autocast,
        })
    }

    fn rows(&self) -> u64 {
        self.batch_shape.get()[0]
    }

    pub(super) fn seq(&self) -> u64 {
        self.batch_shape.get()[1]
    }

    /// A batch of all that the model reads.
    pub(super) fn inputs(&self) -> Inputs {
        let input_ids = self.integers(self.seq());
        let Plan { images, picture, seq, image: [height, width], .. } = *self.plan;
        let pixel_values = match self.model.description().images {
            Some(read) => {
                Tensor::empty(&self.device, &[self.rows(), read.channels, height, width], self.dtype)
            }
            None => {
                // A row may be several sequences that were joined.
                let sequences = self.rows().saturating_mul(self.seq().div_ceil(seq.max(1)));
                let [channels, height, width] = picture.pixels;
                Tensor::empty(
                    &self.device,
                    &[sequences.saturating_mul(images), channels, height, width],
                    DType::F32,
                )
            }
        };
        Inputs { input_ids, pixel_values: pixel_values.labelled(Kind::Inputs), image_tokens: picture.tokens }
    }

    /// These tokens, and no images.
    pub(super) fn text_alone(&self, input_ids: Tensor) -> Inputs {
        Inputs { pixel_values: input_ids.new_empty(&[0; 4]), input_ids, image_tokens: 0 }
    }

    /// Tokens, labels or positions: `length` integers for each sequence.
    pub(super) fn integers(&self, length: u64) -> Tensor {
        Tensor::empty(&self.device, &[self.rows(), length], DType::I64).labelled(Kind::Inputs)
    }

    pub(super) fn attention_mask(&self, length: u64) -> Option<Tensor> {
        self.plan.padded.then(|| self.integers(length))
    }

    /// The arguments of `model(**inputs)`, with no cache.
    pub(super) fn pass(&self, inputs: &Inputs) -> Pass {
        Pass {
            hooks: self.wrapper.follows_layers().then(|| self.wrapper.clone() as Rc<dyn LayerHooks>),
            output_hidden_states: self.model.description().output_hidden_states,
            ..self.bare_pass(inputs.clone(), self.attention_mask(self.seq()))
        }
    }

    pub(super) fn bare_pass(&self, inputs: Inputs, attention_mask: Option<Tensor>) -> Pass {
        // Only a network with no attention has none in its plan.
        Pass::new(inputs, attention_mask, self.plan.attention.unwrap_or(Attention::Sdpa))
    }
}

fn check_lora_targets(plan: &Plan, options: &LoadOptions, parameters: &Parameters) -> Result<(), Error> {
    let has_weight = |target: &str| {
        let weight = format!(".{target}.weight");
        parameters.all.iter().any(|parameter| parameter.name.ends_with(&weight))
    };
    // peft passes over names that the model lacks. In a flag, such a name is more likely a slip.
    let has_trainer = plan.training().is_some_and(|training| training.trainer.is_some());
    let is_passed_over =
        |target: &str| has_trainer && !parameters.lora_targets_found.is_empty() && !has_weight(target);
    let mut targets = options.lora.iter().flat_map(|lora| &lora.targets).enumerate();
    let is_found = |index: &usize| parameters.lora_targets_found.contains(index);
    let Some((_, target)) = targets.find(|(index, target)| !is_found(index) && !is_passed_over(target))
    else {
        return Ok(());
    };
    if has_weight(target) {
        let problem =
            format!("has {target:?}, but only adapters on linear layers are supported so far; leave it out");
        return Err(Error::setting(Field::LoraTargets, problem));
    }
    Err(Error::unknown("LoRA target", target, parameters.lora_modules.iter().copied().chain([ALL_LINEAR])))
}
