//! The part of a plan that only training has.

use regex::bytes::Regex;

use super::trainer;
use crate::choice::{Head, Loss, Method, Optimizer, Parallel, Transformers};
use crate::error::Error;
use crate::gap::printable;
use crate::job::{Field, Job, Probability};
use crate::model::Model;
use crate::pattern;
use crate::plan::{ALL_LINEAR, Checkpointing, Evaluation, Lora, Training};

pub(super) fn training(job: &mut Job, model: &Model, head: Head) -> Training {
    if job.gpus > 1 {
        job.parallel.get_or_insert(Parallel::Ddp);
    }
    let loss = job.loss.unwrap_or(Loss::Full);
    // Only this head has a choice to report.
    job.loss = head.predicts_next_token().then_some(loss);
    // A trainer passes over a kernel that does not know the family.
    let lacks_kernel = loss == Loss::Chunked && job.trainer.is_some() && !trainer::has_liger_kernels(model);
    // A SLEAP model names its trainer: sleap-nn, whose Lightning loop keeps only the loss. A pipeline's
    // outputs are too small to matter.
    let has_trainer = head.is_sleap() || head == Head::Diffusion || job.trainer.is_some();
    let method = job.method.unwrap_or(Method::Sft);
    // That was the default of transformers 4.
    if job.transformers == Some(Transformers::V4_51) && job.checkpointing {
        job.reentrant.get_or_insert(true);
    }
    job.evaluate |= job.eval_batch.is_some() || job.eval_samples.is_some();
    Training {
        trainer: job.trainer,
        method,
        has_reference: method.has_reference() && !job.precompute_reference,
        optimizer: *job.optimizer.get_or_insert(Optimizer::AdamW),
        loss: if lacks_kernel { Loss::Full } else { loss },
        checkpointing: job.checkpointing.then_some(Checkpointing {
            is_reentrant: job.reentrant == Some(true),
            offloads: job.offload_activations,
            keeps_inputs: job.transformers == Some(Transformers::V4_51) && job.fsdp_hooks_layer_inputs(),
        }),
        context_parallel: job.context_parallel.unwrap_or(1),
        padding_free: job.padding_free,
        evaluation: job.evaluate.then_some(Evaluation {
            batch: job.eval_batch.unwrap_or(job.batch),
            kept_samples: job.eval_samples,
        }),
        upcast_trained: job.upcast_trained,
        accumulate: job.accumulate,
        keep_outputs: *job.keep_outputs.get_or_insert(!has_trainer),
        parallel: job.parallel,
        // FSDP's optimizer is wherever its shards are.
        offload_optimizer: job.offload_optimizer
            || job.offload_params && job.parallel.is_some_and(Parallel::is_fsdp),
        offload_params: job.offload_params,
        keep_gathered: job.keep_gathered,
        zero_sizes: job.zero_sizes.unwrap_or_default(),
        sync_batchnorm: job.sync_batchnorm,
    }
}

pub(super) fn lora(job: &mut Job, model: &Model) -> Result<Option<Lora>, Error> {
    let Some(rank) = job.lora_rank else { return Ok(None) };
    if job.lora_targets.is_empty() {
        let of_pipeline = model.profile().filter(|profile| profile.head == Head::Diffusion);
        job.lora_targets =
            of_pipeline.map_or(vec![ALL_LINEAR.to_owned()], |profile| profile.lora_targets.clone());
    }
    let expression = match job.lora_targets.as_slice() {
        [only] if pattern::is_expression(only) => Some(compile(Field::LoraTargets, only, "$")?),
        _ => None,
    };
    Ok(Some(Lora {
        rank,
        targets: job.lora_targets.clone(),
        expression,
        dropout: job.lora_dropout.map_or(0.0, Probability::get),
        modules_to_save: job.modules_to_save.clone(),
        is_half: job.half_adapters.unwrap_or_else(|| trainer::has_half_adapters(job)),
        is_fused: job.lora_kernels.unwrap_or_else(|| trainer::has_lora_kernels(job)),
    }))
}

pub(super) fn train_only(job: &Job) -> Result<Vec<Regex>, Error> {
    job.train_only.iter().map(|expression| compile(Field::TrainOnly, expression, "")).collect()
}

/// As Python's `re.match`, or with `$` as the `end`, its `re.fullmatch`.
fn compile(field: Field, expression: &str, end: &str) -> Result<Regex, Error> {
    pattern::compile(&format!("^(?:{expression}){end}")).ok_or_else(|| {
        let shown = printable(expression);
        Error::setting(
            field,
            format!("has {shown}, which is broken or looks ahead or behind; list the names instead"),
        )
    })
}
