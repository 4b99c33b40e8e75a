//! Which of a job's settings go together, and with its model and its card.

use crate::arithmetic::LARGEST_SIZE;
use crate::choice::{
    Attention, Engine, Head, Method, Mode, Objective, Optimizer, Parallel, Precision, Quantization,
};
use crate::error::Error;
use crate::gpu::Gpu;
use crate::job::{Field, Job, Setting};
use crate::message::{Message, message};
use crate::model::Model;
use crate::plan::{ALL_LINEAR, Plan};

/// The `problem` goes on from the field's name.
pub(super) fn refuse<T>(field: Field, problem: impl Into<Message>) -> Result<T, Error> {
    Err(Error::setting(field, problem))
}

/// What needs no model to check.
pub(super) fn check_settings(job: &Job) -> Result<(), Error> {
    check_ranges(job)?;
    check_mode(job)?;
    let has_adapters = job.lora_rank.is_some();
    let is_quantized = job.quantize.is_some();
    let needs = [
        (Field::LoraTargets, !job.lora_targets.is_empty(), has_adapters, "a rank", Setting::LoraRank(16)),
        (Field::LoraDropout, job.lora_dropout.is_some(), has_adapters, "a rank", Setting::LoraRank(16)),
        (
            Field::ModulesToSave,
            !job.modules_to_save.is_empty(),
            has_adapters,
            "a rank",
            Setting::LoraRank(16),
        ),
        (Field::Upcast, job.upcast, is_quantized, "quantized weights", Setting::Quantize(Quantization::Nf4)),
    ];
    for (field, is_given, is_met, what, example) in needs {
        if is_given && !is_met {
            return refuse(field, message![format!("needs {what}; add "), example, ", for example"]);
        }
    }
    if job.offload_activations && !job.checkpointing {
        return refuse(
            Field::OffloadActivations,
            message!["is only modelled with ", Setting::Checkpointing(true), "; add that"],
        );
    }
    if job.lora_targets.len() > 1 && job.lora_targets.iter().any(|target| target == ALL_LINEAR) {
        return refuse(Field::LoraTargets, "mixes all-linear with names; give one or the other");
    }
    let is_for_pytorch = matches!(job.quantize, Some(Quantization::Nf4 | Quantization::Int8));
    if job.mode == Mode::Train && is_for_pytorch && job.lora_rank.is_none() {
        let problem = message![
            "freezes the weights, so there is nothing to train; add ",
            Setting::LoraRank(16),
            " for QLoRA, or use ",
            Setting::Mode(Mode::Infer)
        ];
        return refuse(Field::Quantize, problem);
    }
    Ok(())
}

fn check_ranges(job: &Job) -> Result<(), Error> {
    let counts = [
        (Field::Batch, Some(job.batch)),
        (Field::Seq, job.seq),
        (Field::NewTokens, job.new_tokens),
        (Field::Classes, job.classes),
        (Field::AudioSeconds, job.audio_seconds),
        (Field::Images, job.images.filter(|&images| images > 0)),
        (Field::Gpus, Some(job.gpus)),
        (Field::Accumulate, Some(job.accumulate)),
        (Field::LoraRank, job.lora_rank),
        (Field::ContextParallel, job.context_parallel),
        (Field::EvalBatch, job.eval_batch),
        (Field::EvalSamples, job.eval_samples),
        (Field::MaxNumSeqs, job.max_num_seqs),
        (Field::MaxNumBatchedTokens, job.max_num_batched_tokens),
    ];
    for (field, count) in counts {
        if let Some(count) = count
            && !(1..=LARGEST_SIZE).contains(&count)
        {
            return refuse(field, format!("is {count}; give a number from 1 to {LARGEST_SIZE}"));
        }
    }
    Ok(())
}

/// Refuses a setting that belongs to another mode.
fn check_mode(job: &Job) -> Result<(), Error> {
    let serves = job.mode == Mode::Serve;
    let for_one_mode = [
        (Field::Optimizer, job.optimizer.is_some(), Mode::Train),
        (Field::Checkpointing, job.checkpointing, Mode::Train),
        (Field::Accumulate, job.accumulate > 1, Mode::Train),
        (Field::Loss, job.loss.is_some(), Mode::Train),
        (Field::Gpus, job.gpus > 1 && !serves, Mode::Train),
        (Field::Parallel, job.parallel.is_some() && !serves, Mode::Train),
        (Field::SyncBatchnorm, job.sync_batchnorm, Mode::Train),
        (Field::TrainOnly, !job.train_only.is_empty(), Mode::Train),
        (Field::FreezeTower, job.freeze_tower, Mode::Train),
        (Field::CacheLatents, job.cache_latents, Mode::Train),
        (Field::Packing, job.packing, Mode::Train),
        (Field::PaddingFree, job.padding_free, Mode::Train),
        (Field::Evaluate, job.evaluate, Mode::Train),
        (Field::EvalBatch, job.eval_batch.is_some(), Mode::Train),
        (Field::EvalSamples, job.eval_samples.is_some(), Mode::Train),
        (Field::Engine, job.engine.is_some(), Mode::Serve),
        (Field::CacheDtype, job.cache_dtype.is_some(), Mode::Serve),
        (Field::MaxNumBatchedTokens, job.max_num_batched_tokens.is_some(), Mode::Serve),
        (Field::TextOnly, job.text_only, Mode::Serve),
        (Field::KeepOutputs, job.keep_outputs == Some(true) && serves, Mode::Train),
        (Field::NewTokens, job.new_tokens.is_some(), Mode::Generate),
    ];
    for (field, is_given, mode) in for_one_mode {
        if is_given && mode != job.mode {
            let problem = message![
                "does not go with ",
                Setting::Mode(job.mode),
                "; leave it out, or use ",
                Setting::Mode(mode)
            ];
            return refuse(field, problem);
        }
    }
    Ok(())
}

/// The settings for several cards.
pub(super) fn check_cards(job: &Job) -> Result<(), Error> {
    let is_deepspeed = job.parallel.is_some_and(Parallel::is_deepspeed);
    let is_fsdp = job.parallel.is_some_and(Parallel::is_fsdp);
    let needs_cards = || message!["needs several cards; add ", Setting::Gpus(2), ", for example"];
    // A trainer's config turns FSDP on without saying over how many cards.
    let runs_on_one = is_deepspeed || is_fsdp && job.trainer.is_some();
    if job.parallel.is_some() && job.gpus == 1 && !runs_on_one {
        return refuse(Field::Parallel, needs_cards());
    }
    if job.sync_batchnorm && job.gpus == 1 {
        return refuse(Field::SyncBatchnorm, needs_cards());
    }
    if job.offload_optimizer && !is_deepspeed {
        let problem = message!["needs DeepSpeed; add ", Setting::Parallel(Parallel::Zero2), ", for example"];
        return refuse(Field::OffloadOptimizer, problem);
    }
    if job.offload_params && !job.parallel.is_some_and(Parallel::shards_weights) {
        let problem =
            message!["needs sharded weights; add ", Setting::Parallel(Parallel::Zero3), ", for example"];
        return refuse(Field::OffloadParams, problem);
    }
    let has_row_shards = job.parallel == Some(Parallel::Fsdp);
    if job.optimizer == Some(Optimizer::AdamW8bit) && (job.offload_optimizer || has_row_shards) {
        return refuse(
            Field::Optimizer,
            "adamw-8bit cannot be offloaded, or run on FSDP's shards; use adamw-fused",
        );
    }
    if job.quantize == Some(Quantization::Int8) && job.parallel.is_some_and(Parallel::shards_weights) {
        let problem = message!["int8 cannot be sharded; use ", Setting::Quantize(Quantization::Nf4)];
        return refuse(Field::Quantize, problem);
    }
    if job.attention == Some(Attention::Flash)
        && !job.computes_in_16_bits()
        && job.engine != Some(Engine::LlamaCpp)
    {
        let problem =
            message!["flash needs 16 bits; add ", Setting::Precision(Precision::Bf16), " or amp-bf16"];
        return refuse(Field::Attention, problem);
    }
    Ok(())
}

pub(super) fn check_model(job: &Job, model: &Model, head: Head) -> Result<(), Error> {
    const FOR_TEXT: &str = "is for text, and this model reads none";
    const FOR_TRANSFORMERS: &str = "is only supported for transformer models";
    const FOR_TOWERS: &str = "is for a language model with a tower for images";
    const FOR_PIPELINES: &str = "is for diffusers pipelines";
    const NOT_FOR_PIPELINES: &str = "is not supported for a pipeline";
    const NOT_RECORDED: &str = "cannot be chosen in a recording, which runs the release that is installed";
    const NOT_SERVED: &str = "is not supported in serving";
    let description = model.description();
    let reads_text = description.text.is_some();
    let reads_images = description.images.is_some() || model.has_tower();
    let profile = model.profile();
    let is_pipeline = head == Head::Diffusion;
    let is_transformer = description.is_transformer;
    // The real library says what it supports.
    let can_checkpoint = profile.map_or(is_transformer, |profile| profile.can_checkpoint);
    let can_adapt = is_transformer || profile.is_some();
    let shards_layers = job.parallel.is_some_and(Parallel::shards_weights);
    let settings = [
        (Field::Seq, job.seq.is_some(), !is_pipeline, "is fixed in a pipeline, which pads each prompt"),
        (Field::Seq, job.seq.is_some(), reads_text, FOR_TEXT),
        (Field::Padded, job.padded, reads_text, FOR_TEXT),
        (Field::Packing, job.packing, reads_text, FOR_TEXT),
        (Field::PaddingFree, job.padding_free, reads_text, FOR_TEXT),
        (
            Field::Method,
            job.method.is_some_and(|method| !matches!(method, Method::Sft | Method::Reward)),
            head.predicts_next_token(),
            "is only for the causal-lm head",
        ),
        (Field::Image, job.image.is_some(), reads_images, "is for images, and this model reads none"),
        (
            Field::Classes,
            job.classes.is_some(),
            head.objective() == Objective::Class,
            "needs a classification head",
        ),
        (Field::Loss, job.loss.is_some(), head.predicts_next_token(), "is only for the causal-lm head"),
        (
            Field::Parallel,
            shards_layers,
            is_transformer,
            "shards layer by layer, which needs a transformer model",
        ),
        (Field::Attention, job.attention.is_some(), is_transformer, FOR_TRANSFORMERS),
        (Field::Checkpointing, job.checkpointing, can_checkpoint, "is not supported for this model"),
        (Field::LoraRank, job.lora_rank.is_some(), can_adapt, FOR_TRANSFORMERS),
        (Field::Liger, job.liger, is_transformer, FOR_TRANSFORMERS),
        (Field::Quantize, job.quantize.is_some(), can_adapt, FOR_TRANSFORMERS),
        (Field::Images, job.images > Some(0), model.has_tower(), FOR_TOWERS),
        (Field::FreezeTower, job.freeze_tower, model.has_tower(), FOR_TOWERS),
        (Field::Images, job.images > Some(0), job.mode != Mode::Serve, NOT_SERVED),
        (Field::Image, job.image.is_some() && model.has_tower(), job.mode != Mode::Serve, NOT_SERVED),
        (
            Field::AudioSeconds,
            job.audio_seconds.is_some(),
            profile.is_some_and(|it| it.reads_sound),
            "is for models of sound",
        ),
        (Field::Torch, job.torch.is_some(), profile.is_none(), NOT_RECORDED),
        (Field::Transformers, job.transformers.is_some(), profile.is_none(), NOT_RECORDED),
        (Field::CacheLatents, job.cache_latents, is_pipeline, FOR_PIPELINES),
        (Field::OffloadModels, job.offload_models, is_pipeline, FOR_PIPELINES),
        (Field::VaeSlicing, job.vae_slicing, is_pipeline, FOR_PIPELINES),
        (Field::VaeTiling, job.vae_tiling, is_pipeline, FOR_PIPELINES),
        (Field::NewTokens, job.new_tokens.is_some(), !is_pipeline, NOT_FOR_PIPELINES),
        (Field::TrainOnly, !job.train_only.is_empty(), !is_pipeline, NOT_FOR_PIPELINES),
        (Field::ModulesToSave, !job.modules_to_save.is_empty(), !is_pipeline, NOT_FOR_PIPELINES),
        (Field::Upcast, job.upcast, !is_pipeline, NOT_FOR_PIPELINES),
        (
            Field::Evaluate,
            job.evaluate || job.eval_batch.or(job.eval_samples).is_some(),
            !is_pipeline,
            NOT_FOR_PIPELINES,
        ),
    ];
    for (field, is_given, is_supported, problem) in settings {
        if is_given && !is_supported {
            return refuse(field, format!("{problem}; leave it out"));
        }
    }

    if !model.has_config() && job.mode != Mode::Serve {
        let problem =
            format!("{} needs the config of a known family, and only weights were found; use ", job.mode);
        return refuse(Field::Mode, message![problem, Setting::Mode(Mode::Serve)]);
    }
    if is_pipeline && !matches!(job.mode, Mode::Train | Mode::Generate) {
        return refuse(Field::Mode, format!("{} is not for a pipeline; use train or generate", job.mode));
    }
    if profile.is_some() && job.mode == Mode::Serve {
        return refuse(
            Field::Mode,
            "serve cannot be recorded, since an engine has a forward pass of its own; use generate",
        );
    }
    if job.mode == Mode::Generate && !head.generates() && !is_pipeline {
        return refuse(
            Field::Mode,
            format!("generate needs a language model, and the head is {head}; use infer"),
        );
    }
    Ok(())
}

pub(super) fn check_card(plan: &Plan, gpu: &Gpu) -> Result<(), Error> {
    if plan.attention == Some(Attention::Flash) && gpu.predates_ampere() {
        return refuse(Field::Attention, "flash needs compute capability 8, which this card lacks; use sdpa");
    }
    Ok(())
}
