//! A model on the card, as a job's settings have it, and the batches that it reads.

use std::cell::Cell;
use std::rc::Rc;

use super::parallel::{self, Wrapper};
use crate::choice::{Attention, Parallel, Precision};
use crate::error::Error;
use crate::job::Field;
use crate::model::Model;
use crate::nn::{Inputs, LoadOptions, Network, Parameters, Pass, Sharding};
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
    /// The same with no adapters and `requires_grad_(False)`: a served model, a teacher or a reference.
    Frozen,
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
        let training = if role == Role::Trained { plan.training() } else { None };
        let parallel = training.and_then(|training| training.parallel);
        let syncs_batch_norm = training.is_some_and(|training| training.sync_batchnorm);
        let lora = if role == Role::Frozen { None } else { plan.lora.as_ref() };
        let layout = Layout::new(plan, parallel);
        let options = LoadOptions {
            dtype: layout.dtype,
            storage: model.storage(plan),
            requires_grad: role != Role::Frozen && lora.is_none(),
            lora,
            lora_dtype: layout.lora_dtype,
            sharding: layout.sharding,
            batch_norm_gpus: if syncs_batch_norm { plan.gpus } else { 1 },
            ..model.description().frozen(plan.head, plan.classes)
        };
        let (network, parameters) = model.description().architecture.load_on(device, &options);
        if syncs_batch_norm && !parameters.has_batch_norm {
            return Err(Error::setting(
                Field::SyncBatchnorm,
                "finds no batch norm in this model; leave it out",
            ));
        }
        check_lora_targets(&options, &parameters)?;
        Ok(Self {
            model,
            plan,
            device: device.clone(),
            role,
            network,
            wrapper: parallel::wrap(device, training, plan.gpus, &parameters),
            parameters,
            is_settled: Cell::new(false),
            dtype: layout.dtype,
            autocast: layout.autocast,
        })
    }

    /// A batch of all that the model reads.
    pub(super) fn inputs(&self) -> Inputs {
        self.inputs_with(self.integers(self.plan.seq))
    }

    /// The same, with these tokens.
    pub(super) fn inputs_with(&self, input_ids: Tensor) -> Inputs {
        let channels = self.model.description().images.map_or(0, |images| images.channels);
        let [height, width] = self.plan.image;
        let pixel_values =
            Tensor::empty(&self.device, &[self.plan.batch, channels, height, width], self.dtype);
        Inputs { input_ids, pixel_values: pixel_values.labelled(Kind::Inputs) }
    }

    /// Tokens, labels or positions: `length` integers for each sequence.
    pub(super) fn integers(&self, length: u64) -> Tensor {
        Tensor::empty(&self.device, &[self.plan.batch, length], DType::I64).labelled(Kind::Inputs)
    }

    pub(super) fn attention_mask(&self, length: u64) -> Option<Tensor> {
        self.plan.padded.then(|| self.integers(length))
    }

    /// The arguments of `model(**inputs)`, with no cache.
    pub(super) fn pass(&self, inputs: &Inputs) -> Pass {
        Pass {
            output_hidden_states: self.model.description().output_hidden_states,
            ..self.bare_pass(inputs.clone(), self.attention_mask(self.plan.seq))
        }
    }

    pub(super) fn bare_pass(&self, inputs: Inputs, attention_mask: Option<Tensor>) -> Pass {
        // Only a network with no attention has none in its plan.
        Pass::new(inputs, attention_mask, self.plan.attention.unwrap_or(Attention::Sdpa))
    }
}

/// The types of a model's weights, and how they lie on its cards.
struct Layout {
    dtype: DType,
    autocast: Option<DType>,
    lora_dtype: DType,
    sharding: Sharding,
}

impl Layout {
    fn new(plan: &Plan, parallel: Option<Parallel>) -> Self {
        let (dtype, autocast) = match plan.precision {
            Precision::Fp32 => (DType::F32, None),
            Precision::Bf16 => (DType::Bf16, None),
            Precision::Fp16 => (DType::F16, None),
            Precision::AmpBf16 => (DType::F32, Some(DType::Bf16)),
            Precision::AmpFp16 => (DType::F32, Some(DType::F16)),
        };
        // peft keeps adapters in fp32, whatever the model's type.
        let plain = Self { dtype, autocast, lora_dtype: DType::F32, sharding: Sharding::None };
        // FSDP's mixed precision and DeepSpeed cast the whole model themselves, and run no autocast.
        let compute_dtype = autocast.unwrap_or(dtype);
        let cast = Self { dtype: compute_dtype, autocast: None, lora_dtype: compute_dtype, ..plain };
        let gpus = plan.gpus;
        match (parallel, autocast) {
            (None | Some(Parallel::Ddp | Parallel::Tensor), _) => plain,
            (Some(Parallel::Fsdp), None) => {
                Self { sharding: Sharding::Rows { gpus, in_fp32: false }, ..plain }
            }
            (Some(Parallel::Fsdp), Some(_)) => {
                Self { sharding: Sharding::Rows { gpus, in_fp32: true }, ..cast }
            }
            (Some(Parallel::Zero1 | Parallel::Zero2), _) => cast,
            (Some(Parallel::Zero3), _) => Self { sharding: Sharding::Flat { gpus }, ..cast },
        }
    }
}

fn check_lora_targets(options: &LoadOptions, parameters: &Parameters) -> Result<(), Error> {
    let mut targets = options.lora.iter().flat_map(|lora| &lora.targets).enumerate();
    let Some((_, target)) = targets.find(|(index, _)| !parameters.lora_targets_found.contains(index)) else {
        return Ok(());
    };
    let weight = format!(".{target}.weight");
    if parameters.all.iter().any(|parameter| parameter.name.ends_with(&weight)) {
        let problem =
            format!("has {target:?}, but only adapters on linear layers are supported so far; leave it out");
        return Err(Error::setting(Field::LoraTargets, problem));
    }
    Err(Error::unknown("LoRA target", target, parameters.lora_modules.iter().copied().chain([ALL_LINEAR])))
}
