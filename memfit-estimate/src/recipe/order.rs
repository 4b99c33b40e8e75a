//! A plan as the recipe takes it, and what of it the recipe cannot run. The recipe's `job.py` has the same fields.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::choice::{Attention, Mode, Optimizer, Parallel, Precision};
use crate::gap::{Gap, Part};
use crate::plan::{Plan, Task, Training};

/// The micro-batches after the second ask for the same as the second.
const MOST_MICRO_BATCHES: u64 = 2;
/// Outputs that outlive their micro-batch lie in another place each time, and leave other holes.
const MOST_WITH_KEPT_OUTPUTS: u64 = 4;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Order {
    pub(super) batch: u64,
    #[serde(flatten)]
    pub(super) rest: Map<String, Value>,
}

impl Order {
    pub(super) fn new(plan: &Plan) -> Self {
        let training = plan.training();
        let parts = training.map_or(1, |training| training.context_parallel);
        let of_any_job = json!({
            "head": plan.head,
            "seq": plan.seq.div_ceil(parts),
            // Flash attention takes the sequences' lengths in place of a mask.
            "padded": plan.padded && plan.attention != Some(Attention::Flash),
            "image": Some(plan.image).filter(|&size| size != [0; 2]),
            "images": plan.images,
            "audio_seconds": plan.audio_seconds,
            "classes": plan.classes,
            "precision": plan.precision,
            "autocast": plan.half_autocast.map(|half| if half == Precision::Fp16 { "fp16" } else { "bf16" }),
            "attention": plan.attention,
            "quantize": plan.quantize,
            "double_quant": plan.double_quant,
            "upcast": plan.upcast,
            "fp32_names": plan.fp32_names,
            "offload_models": plan.pipeline.offload_models,
            "vae_slicing": plan.pipeline.vae_slicing,
            "vae_tiling": plan.pipeline.vae_tiling,
        });
        let of_task = match &plan.task {
            Task::Train(training) => of_training(plan, training),
            Task::Infer => json!({"mode": Mode::Infer}),
            Task::Generate { new_tokens } => json!({"mode": Mode::Generate, "new_tokens": new_tokens}),
            Task::Serve(_) => json!({"mode": Mode::Serve}),
        };
        let of_adapters = plan.lora.as_ref().map(|lora| {
            json!({
                "lora_rank": lora.rank,
                "lora_targets": lora.targets,
                "lora_dropout": lora.dropout,
                "modules_to_save": lora.modules_to_save,
                "half_adapters": lora.is_half,
            })
        });
        let parts = [of_any_job, of_task].into_iter().chain(of_adapters);
        let fields = parts.filter_map(|part| part.as_object().cloned()).flatten();
        Self { batch: plan.batch, rest: fields.collect() }
    }
}

fn of_training(plan: &Plan, training: &Training) -> Value {
    let checkpointing = training.checkpointing.unwrap_or_default();
    let most_micro_batches = if training.keep_outputs { MOST_WITH_KEPT_OUTPUTS } else { MOST_MICRO_BATCHES };
    let shards_weights = training.parallel.is_some_and(Parallel::shards_weights);
    json!({
        "mode": Mode::Train,
        "trainer": training.trainer,
        "method": training.method,
        "precompute_reference": training.method.has_reference() && !training.has_reference,
        "optimizer": if training.optimizer.is_from_torchao() { Optimizer::AdamW8bit } else { training.optimizer },
        "loss": training.loss,
        "accumulate": training.accumulate.min(most_micro_batches),
        "keep_outputs": training.keep_outputs,
        "padding_free": training.padding_free,
        "eval_batch": training.evaluation.map(|evaluation| evaluation.batch),
        "checkpointing": training.checkpointing.is_some(),
        "reentrant": checkpointing.is_reentrant,
        "offload_activations": checkpointing.offloads,
        "upcast_trained": training.upcast_trained,
        "train_only": plan.train_only.iter().map(|expression| expression.as_str()).collect::<Vec<_>>(),
        "freeze_tower": plan.freezes_tower,
        "cache_latents": plan.pipeline.cache_latents,
        "gpus": plan.gpus,
        "parallel": if shards_weights { Parallel::Fsdp } else { Parallel::Ddp },
        "keep_gathered": training.keep_gathered,
        "sync_batchnorm": training.sync_batchnorm,
    })
}

/// Where the order differs from the plan.
pub(super) fn gaps(plan: &Plan) -> Vec<Gap> {
    let has_kernels = plan.liger || plan.lora.as_ref().is_some_and(|lora| lora.is_fused);
    let mut gaps =
        Vec::from_iter(has_kernels.then(|| Gap::less("fused kernels in the layers", Part::Activations)));
    let Some(training) = plan.training() else { return gaps };
    match training.parallel {
        Some(Parallel::Zero1 | Parallel::Zero2) => {
            gaps.push(Gap::either("DeepSpeed, which is recorded as DDP", Part::TrainingState));
        }
        Some(parallel @ (Parallel::Zero3 | Parallel::Fsdp1)) => {
            gaps.push(Gap::either(format!("{parallel}, which is recorded as FSDP 2"), Part::Weights));
        }
        None | Some(Parallel::Ddp | Parallel::Fsdp | Parallel::Tensor | Parallel::Layer) => {}
    }
    if training.offload_optimizer || training.optimizer == Optimizer::TorchaoAdamW4bit {
        gaps.push(Gap::less("an optimizer that is offloaded or has 4 bits", Part::TrainingState));
    }
    if training.offload_params {
        gaps.push(Gap::less("the offloading of weights", Part::Weights));
    }
    if training.evaluation.is_some_and(|evaluation| evaluation.kept_samples > Some(1)) {
        gaps.push(Gap::more("the logits that evaluation keeps"));
    }
    gaps
}
