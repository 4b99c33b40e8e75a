//! The defaults of each trainer that depend on the rest of the job, from the releases in [`Trainer::release`].
//!
//! Those that decide how the model is loaded, and the batch, are in `defaults.rs`.

use super::checks::refuse;
use crate::choice::{
    Attention, Autocast, Head, Loss, Method, Mode, Optimizer, Parallel, Precision, Quantization, Torch,
    Trainer, Transformers,
};
use crate::error::Error;
use crate::gpu::Gpu;
use crate::job::{Field, Job, Probability, Setting};
use crate::message::message;
use crate::model::Model;
use crate::plan::ALL_LINEAR;

const TRL_LORA_DROPOUT: f64 = 0.05;
const TRAINER_EVAL_BATCH: u64 = 8;

/// The job with its trainer's defaults written in.
pub(super) fn with_defaults(job: &Job, model: &Model) -> Result<Job, Error> {
    let mut job = job.clone();
    let Some(trainer) = job.trainer else {
        return match job.method {
            None | Some(Method::Sft) => Ok(job),
            Some(_) => refuse(
                Field::Method,
                message!["differs by trainer; add ", Setting::Trainer(Trainer::Trl), ", for example"],
            ),
        };
    };
    if job.mode != Mode::Train || !model.description().is_transformer {
        return refuse(Field::Trainer, "is for training a transformer model; leave it out");
    }
    let method = *job.method.get_or_insert(Method::Sft);
    if trainer == Trainer::Transformers && method != Method::Sft {
        let problem =
            message![format!("{method} is not in the Trainer itself; use "), Setting::Trainer(Trainer::Trl)];
        return refuse(Field::Method, problem);
    }

    // A trainer has one key for the weights and another for autocast, and advice changes one at a time.
    if let Some(autocast) = autocast_in(job.precision) {
        job.precision = Precision::Fp32;
        job.autocast = Some(autocast);
    }
    // LLaMA-Factory puts a value head on the language model.
    if method == Method::Reward && trainer != Trainer::LlamaFactory {
        job.head.get_or_insert(Head::TextClassification);
        job.classes.get_or_insert(1);
    }
    let has_tiled_head = trainer == Trainer::Trl && !matches!(method, Method::Orpo | Method::Simpo);
    // Of all ways to score generated answers this takes the least, so the estimate stays a lower bound.
    if model.head(job.head)?.predicts_next_token() && (has_tiled_head || method == Method::Grpo) {
        job.loss.get_or_insert(Loss::Tiled);
    }
    // accelerate's `map_pytorch_optim_to_deepspeed` puts DeepSpeed's own Adam in place of an offloaded 8-bit one.
    job.optimizer.take_if(|optimizer| job.offload_optimizer && *optimizer == Optimizer::AdamW8bit);
    job.optimizer.get_or_insert(Optimizer::AdamWFused);
    if model.description().text.is_some() && trainer != Trainer::Transformers {
        job.seq.get_or_insert(match trainer {
            Trainer::Axolotl => 512,
            Trainer::LlamaFactory => 2048,
            Trainer::Transformers | Trainer::Trl => 1024,
        });
    }
    if job.checkpointing {
        let is_reentrant = match trainer {
            Trainer::Axolotl => matches!(method, Method::Sft | Method::Reward) && job.train_only.is_empty(),
            Trainer::LlamaFactory => job.parallel != Some(Parallel::Fsdp),
            Trainer::Transformers | Trainer::Trl => job.transformers == Some(Transformers::V4_51),
        };
        job.reentrant.get_or_insert(is_reentrant);
    }
    if (job.evaluate || job.eval_samples.is_some()) && trainer != Trainer::Axolotl {
        job.eval_batch.get_or_insert(TRAINER_EVAL_BATCH);
    }
    if job.quantize == Some(Quantization::Nf4) {
        job.double_quant.get_or_insert(matches!(trainer, Trainer::Axolotl | Trainer::LlamaFactory));
    }
    if job.lora_rank.is_some() {
        if trainer == Trainer::Trl {
            job.lora_dropout = job.lora_dropout.or(Probability::new(TRL_LORA_DROPOUT));
        }
        if job.lora_targets.is_empty() && trainer != Trainer::LlamaFactory {
            job.lora_targets = match model.profile() {
                Some(profile) if !profile.lora_targets.is_empty() => profile.lora_targets.clone(),
                _ => peft_targets(model.family()).iter().map(|&target| target.to_owned()).collect(),
            };
        }
    }
    Ok(job)
}

fn autocast_in(precision: Precision) -> Option<Autocast> {
    match precision {
        Precision::AmpBf16 => Some(Autocast::Bf16),
        Precision::AmpFp16 => Some(Autocast::Fp16),
        Precision::Fp32 | Precision::Bf16 | Precision::Fp16 => None,
    }
}

/// peft's `TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING`. For another family the user must name the targets,
/// and all of them need the most.
fn peft_targets(family: &str) -> &'static [&'static str] {
    match family {
        "llama" | "mistral" | "mixtral" | "qwen2" | "qwen3" | "gemma" | "gemma2" | "gemma3_text" | "opt" => {
            &["q_proj", "v_proj"]
        }
        "gemma4" => &[r".*language_model\..*\.(q_proj|v_proj)"],
        "gpt2" => &["c_attn"],
        "gpt_neox" => &["query_key_value"],
        "t5" | "mt5" => &["q", "v"],
        "bert" | "roberta" | "xlm-roberta" => &["query", "value"],
        _ => &[ALL_LINEAR],
    }
}

/// Whether Liger-Kernel's `monkey_patch.py` knows the family.
pub(super) fn has_liger_kernels(model: &Model) -> bool {
    const FAMILIES: &[&str] = &[
        "qwen2_vl",
        "qwen2_5_vl",
        "qwen3_vl",
        "qwen3_vl_moe",
        "qwen3_5",
        "qwen3_5_text",
        "qwen3_5_moe",
        "qwen3_5_moe_text",
        "gpt_oss",
        "gemma4_text",
        "llama",
        "mistral",
        "mixtral",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "gemma",
        "gemma2",
        "gemma3",
        "gemma3_text",
        "phi3",
        "olmo2",
    ];
    FAMILIES.contains(&model.family())
}

/// TRL casts all that it trains in a quantized model to bf16.
pub(super) fn has_half_adapters(job: &Job) -> bool {
    job.trainer == Some(Trainer::Trl) && job.quantize.is_some() && job.autocast == Some(Autocast::Bf16)
}

/// axolotl's `check_auto_enable_lora_kernels`.
pub(super) fn has_lora_kernels(job: &Job) -> bool {
    job.trainer == Some(Trainer::Axolotl)
        && job.method == Some(Method::Sft)
        && job.quantize != Some(Quantization::Int8)
        && job.parallel != Some(Parallel::Fsdp1)
}

/// Whether the batch that needs the most has an attention mask.
pub(super) fn has_mask(job: &Job, model: &Model, gpu: &Gpu) -> bool {
    // Flash attention keeps packed examples apart by their lengths, and the other kernels by a mask.
    if job.packing || job.padding_free {
        return job.attention != Some(Attention::Flash);
    }
    // These two pad to the longest example, which leaves a lone one as it is. The others round its length up.
    let pads_to_longest = matches!(job.trainer, Some(Trainer::Transformers | Trainer::Trl));
    let is_alone = job.batch == 1 && !job.method.is_some_and(Method::has_pairs);
    // A lone example may have no padding. With an older PyTorch and no flash kernel, that is the worse case.
    let lacks_flash = gpu.predates_ampere() || !job.computes_in_16_bits();
    let is_worse_unmasked = job.torch == Some(Torch::V2_13) && lacks_flash && model.has_grouped_queries();
    job.padded && !(is_alone && (pads_to_longest || job.trainer.is_some() && is_worse_unmasked))
}

/// Parts of the names of the parameters that are in fp32 whatever the precision.
pub(super) fn fp32_names(job: &Job) -> Vec<&'static str> {
    // axolotl's `_configure_embedding_dtypes` upcasts these, and only some jobs have it cast them back.
    let is_cast_back = job.lora_rank.is_some()
        || job.parallel.is_some_and(|parallel| parallel != Parallel::Ddp)
        || job.attention == Some(Attention::Flash)
        || job.loss == Some(Loss::Cut);
    if job.trainer == Some(Trainer::Axolotl) && !is_cast_back {
        vec!["norm", "embed_tokens", "lm_head"]
    } else if job.upcast_norms {
        vec!["norm", "ln_"]
    } else {
        Vec::new()
    }
}
