//! transformers' `TrainingArguments`, which TRL and LLaMA-Factory build on.

use std::cmp::Ordering;

use serde_json::Value;

use super::keys::{Keys, as_mapping, is_on};
use super::reading::{Reading, dtype};
use super::tables::ARGUMENTS;
use super::{accelerate, deepspeed, fsdp};
use crate::choice::{Loss, Optimizer};
use crate::error::Error;
use crate::gap::{Ceiling, Gap, Part};
use crate::note::Note;

/// A config for the Trainer itself, with what its example scripts add to it.
pub(super) fn read(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    // The example scripts have this key. A script that lacks it loads a checkpoint as it is stored.
    reading.settings.precision = dtype(keys, "dtype")?.or(dtype(keys, "torch_dtype")?).flatten();
    for key in ["max_length", "max_source_length", "max_seq_length", "block_size"] {
        reading.settings.seq = keys.count(key)?.or(reading.settings.seq);
    }
    if let Some(target) = keys.count("max_target_length")? {
        read_target_length(target, reading);
    }
    reading.settings.audio_seconds =
        keys.number("max_duration_in_seconds")?.map(|seconds| seconds.ceil() as u64);
    if let Some(name) = keys.word("attn_implementation")? {
        reading.attention("attn_implementation", &name);
    }
    let lets_logits_go =
        ["prediction_loss_only", "eval_accumulation_steps", "batch_eval_metrics", "predict_with_generate"]
            .iter()
            .any(|key| keys.has(key));
    // The script may evaluate after training.
    let evaluates_at_end = keys.is_true("do_eval")?;
    read_shared(keys, reading)?;
    if evaluates_at_end {
        reading.settings.evaluate = Some(true);
    }
    if reading.settings.liger == Some(true) {
        reading.settings.loss = Some(Loss::Chunked);
    }
    if reading.settings.evaluate == Some(true) && !lets_logits_go && reading.given.eval_samples.is_none() {
        reading.notes.push(Note::ComputeMetrics);
    }
    read_eval_batch(keys, reading)?;
    reading.account_for(keys, &[&ARGUMENTS]);
    Ok(())
}

/// A source and its target are simulated with one length.
fn read_target_length(target: u64, reading: &mut Reading) {
    let simulated = reading.given.seq.or(reading.settings.seq);
    let shorter = |what| Gap::less(what, Part::Activations);
    match (Some(target).cmp(&simulated), reading.settings.seq) {
        (Ordering::Greater, _) => reading.not_modelled("max_target_length", &target.to_string(), Gap::more),
        (Ordering::Less, _) => reading.not_modelled("max_target_length", &target.to_string(), shorter),
        (Ordering::Equal, Some(source)) if source < target => {
            reading.not_modelled("max_source_length", &source.to_string(), shorter);
        }
        (Ordering::Equal, _) => {}
    }
}

/// The keys that mean the same to all three.
pub(super) fn read_shared(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    reading.model = keys.text("model_name_or_path")?;
    reading.settings.batch =
        keys.count("per_device_train_batch_size")?.or(keys.count("per_gpu_train_batch_size")?);
    reading.settings.accumulate = keys.count("gradient_accumulation_steps")?;
    reading.mixed_precision(keys.switch("bf16")?, keys.switch("fp16")?);
    reading.optimizer(keys, "optim")?;
    if keys.is_true("adafactor")? {
        reading.settings.optimizer = Some(Optimizer::Adafactor);
    }

    // The older name overrules the newer.
    let older = keys.switch("gradient_checkpointing")?;
    reading.settings.checkpointing = older.or(keys.switch("activation_checkpointing")?);
    reading.checkpointing_kwargs(keys, "activation_checkpointing_kwargs")?;
    reading.checkpointing_kwargs(keys, "gradient_checkpointing_kwargs")?;

    let liger_config = keys.take("liger_kernel_config");
    if keys.is_true("use_liger_kernel")? {
        reading.settings.liger = Some(true);
        if liger_config.is_some_and(|config| is_on(&config)) {
            reading.not_modelled("liger_kernel_config", "...", Gap::more);
        }
    }

    let strategies = [keys.take_as_switch("eval_strategy"), keys.take_as_switch("evaluation_strategy")];
    if keys.is_true("eval_on_start")? || strategies.contains(&true) {
        reading.settings.evaluate = Some(true);
    }

    read_generation(keys, reading)?;
    read_accelerator_config(keys, reading);
    accelerate::read(keys, reading)?;
    fsdp::read(keys, reading)?;
    deepspeed::read(keys, reading)
}

/// `Seq2SeqTrainer` generates as it evaluates. Its scripts and LLaMA-Factory have their own names for the limits.
fn read_generation(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    const KEY: &str = "predict_with_generate";
    if !keys.is_true(KEY)? {
        return Ok(());
    }
    let mut largest = |names: [&'static str; 3]| {
        names.iter().try_fold(1, |most: u64, name| Ok::<_, Error>(most.max(keys.count(name)?.unwrap_or(1))))
    };
    let beams = largest(["generation_num_beams", "eval_num_beams", "num_beams"])?;
    let new_tokens = largest(["generation_max_length", "val_max_target_length", "max_new_tokens"])?;
    let gap = match beams {
        // It can ask for any number of beams and tokens.
        _ if keys.has("generation_config") => Gap::more(format!("{KEY} with a generation_config")),
        1 => Gap::more(KEY.to_owned()).at_most(Ceiling::Cache { beams, new_tokens }),
        _ => Gap::more(format!("{KEY} with {beams} beams")).at_most(Ceiling::Cache { beams, new_tokens }),
    };
    reading.gaps.push(gap.of_key(KEY));
    Ok(())
}

/// Only once it is known whether the job evaluates.
pub(super) fn read_eval_batch(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    let batch = keys.count("per_device_eval_batch_size")?.or(keys.count("per_gpu_eval_batch_size")?);
    let evaluates = reading.given.evaluate.or(reading.settings.evaluate) == Some(true);
    reading.settings.eval_batch = batch.filter(|_| evaluates || reading.given.eval_samples.is_some());
    Ok(())
}

/// All that it has is about loading data, but for one switch that spares FSDP its whole gradients.
pub(super) fn read_accelerator_config(keys: &mut Keys, reading: &mut Reading) {
    let config = keys.take("accelerator_config").as_ref().and_then(as_mapping).map(Value::Object);
    if config.is_some_and(|config| is_on(&config["gradient_accumulation_kwargs"]["sync_each_batch"])) {
        reading.not_modelled("accelerator_config", "sync_each_batch", |what| {
            Gap::less(what, Part::TrainingState)
        });
    }
}
