//! The types of a model's weights, and how they lie on its cards.

use crate::choice::{Parallel, Precision, Trainer};
use crate::nn::{Fp32Shards, Sharding};
use crate::plan::{Plan, Training};
use crate::tensor::DType;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) dtype: DType,
    /// Set if `from_pretrained` puts the model on the card itself, in this type.
    pub(super) mapped_as: Option<DType>,
    pub(super) quantized_dtype: DType,
    pub(super) trained_dtype: Option<DType>,
    pub(super) lora_dtype: DType,
    pub(super) autocast: Option<DType>,
    pub(super) sharding: Sharding,
}

impl Layout {
    /// For a model that is wrapped as this `training` says, or not at all.
    pub(super) fn new(plan: &Plan, training: Option<&Training>) -> Self {
        let plain = Self::on_one_card(plan);
        let Some(training) = training else { return plain };
        // FSDP's mixed precision and DeepSpeed cast the whole model themselves.
        let dtype = plain.autocast.unwrap_or(plain.dtype);
        let cast =
            Self { dtype, mapped_as: None, trained_dtype: None, lora_dtype: dtype, autocast: None, ..plain };
        let gpus = plan.gpus;
        match (training.parallel, plain.autocast) {
            (None | Some(Parallel::Ddp | Parallel::Tensor | Parallel::Layer), _) => plain,
            (Some(Parallel::Fsdp | Parallel::Fsdp1), None) => Self {
                sharding: Sharding::Rows { gpus, in_fp32: Fp32Shards::None },
                mapped_as: None,
                ..plain
            },
            (Some(Parallel::Fsdp | Parallel::Fsdp1), Some(_)) => Self {
                sharding: Sharding::Rows { gpus, in_fp32: fp32_shards(plan, training, plain.dtype) },
                // accelerate autocasts on top of FSDP's own casts.
                autocast: training.trainer.and(plain.autocast),
                ..cast
            },
            (Some(Parallel::Zero1 | Parallel::Zero2), _) => cast,
            (Some(Parallel::Zero3), _) => Self { sharding: Sharding::Flat { gpus }, ..cast },
        }
    }

    fn on_one_card(plan: &Plan) -> Self {
        let (loaded, mixed) = match plan.precision {
            Precision::Fp32 => (DType::F32, None),
            Precision::Bf16 => (DType::Bf16, None),
            Precision::Fp16 => (DType::F16, None),
            Precision::AmpBf16 => (DType::F32, Some(DType::Bf16)),
            Precision::AmpFp16 => (DType::F32, Some(DType::F16)),
        };
        let half = |precision| if precision == Precision::Fp16 { DType::F16 } else { DType::Bf16 };
        let autocast = mixed.or(plan.half_autocast.map(half));
        let has_half_adapters = plan.lora.as_ref().is_some_and(|lora| lora.is_half);
        let has_device_map = match plan.training().and_then(|training| training.trainer) {
            Some(Trainer::Axolotl | Trainer::LlamaFactory) => true,
            Some(Trainer::Trl) => plan.gpus == 1 || plan.quantize.is_some(),
            Some(Trainer::Transformers) | None => plan.upcast,
        };
        let before_upcast = if plan.upcast { mixed.unwrap_or(loaded) } else { loaded };
        Self {
            mapped_as: has_device_map.then_some(before_upcast),
            dtype: if plan.upcast { DType::F32 } else { loaded },
            quantized_dtype: before_upcast,
            trained_dtype: plan
                .training()
                .is_some_and(|training| training.upcast_trained)
                .then_some(DType::F32),
            // peft keeps adapters in fp32, whatever the model's type.
            lora_dtype: if has_half_adapters { autocast.unwrap_or(loaded) } else { DType::F32 },
            autocast,
            sharding: Sharding::None,
        }
    }
}

/// accelerate upcasts what FSDP trains. axolotl wraps a model in FSDP 2 by itself, and leaves it as it is.
fn fp32_shards(plan: &Plan, training: &Training, loaded: DType) -> Fp32Shards {
    let wraps_itself =
        training.trainer == Some(Trainer::Axolotl) && training.parallel == Some(Parallel::Fsdp);
    let is_upcast = training.trainer.is_some() && !wraps_itself;
    match loaded {
        DType::F32 => Fp32Shards::All,
        _ if is_upcast || plan.lora.is_some() => Fp32Shards::Trained,
        _ => Fp32Shards::None,
    }
}
