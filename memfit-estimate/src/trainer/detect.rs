//! Which trainer a config is for.

use serde_json::{Map, Value};

use super::tables::{self, ARGUMENTS, LLAMA_FACTORY, TRL};
use crate::choice::Trainer;
use crate::error::Error;

type Mapping = Map<String, Value>;

/// The modelled keys that only one trainer has. Those that are not modelled are in its table.
const OF_AXOLOTL: [&str; 5] = ["base_model", "micro_batch_size", "sequence_len", "sample_packing", "adapter"];
const OF_LLAMA_FACTORY: [&str; 6] =
    ["stage", "finetuning_type", "cutoff_len", "lora_rank", "lora_target", "quantization_bit"];
const OF_TRL: [&str; 12] = [
    "use_peft",
    "lora_r",
    "lora_target_modules",
    "load_in_4bit",
    "load_in_8bit",
    "max_length",
    "packing",
    "padding_free",
    "loss_type",
    "model_init_kwargs",
    "activation_offloading",
    "accelerate_config",
];
const OF_ARGUMENTS: [&str; 6] = [
    "model_name_or_path",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "output_dir",
    "learning_rate",
    "num_train_epochs",
];
/// Only transformers' own scripts, or `TrainingArguments.to_dict()`, write these.
const OF_TRANSFORMERS: [&str; 5] =
    ["block_size", "train_file", "dataset_config_name", "task_name", "max_source_length"];

/// A trainer, and whether the keys would suit the Trainer and TRL alike.
pub(super) struct Found {
    pub(super) trainer: Trainer,
    pub(super) is_guess: bool,
}

/// `None` if this is no trainer's config, as a model's own is not.
pub(super) fn trainer_of(config: &Mapping) -> Result<Option<Found>, Error> {
    let has = |key: &str| config.contains_key(key);
    let count = |keys: &[&str]| keys.iter().filter(|key| has(key)).count();
    let only_in = |table| {
        let is_own = |key: &&String| {
            tables::heading_of(key, &[table]).is_some() && tables::heading_of(key, &[&ARGUMENTS]).is_none()
        };
        config.keys().filter(is_own).count()
    };
    if has("model_type") && count(&OF_AXOLOTL) == 0 {
        return Ok(None);
    }
    refuse_neighbours(config)?;

    let sure = |trainer| Ok(Some(Found { trainer, is_guess: false }));
    if count(&OF_AXOLOTL) > 0 && !has("model_name_or_path") {
        return sure(Trainer::Axolotl);
    }
    let signs_of_llama_factory = count(&OF_LLAMA_FACTORY) + only_in(&LLAMA_FACTORY);
    let signs_of_trl = count(&OF_TRL) + only_in(&TRL);
    if count(&OF_ARGUMENTS) + count(&OF_LLAMA_FACTORY) + count(&OF_TRL) == 0 {
        Ok(None)
    } else if count(&OF_LLAMA_FACTORY) > 0 || signs_of_llama_factory > signs_of_trl {
        sure(Trainer::LlamaFactory)
    } else if count(&OF_TRANSFORMERS) > 0 {
        sure(Trainer::Transformers)
    } else if signs_of_trl > 0 {
        // Many scripts for the Trainer have a `max_length` too.
        Ok(Some(Found { trainer: Trainer::Trl, is_guess: signs_of_trl == 1 && has("max_length") }))
    } else {
        // `TrainingArguments` alone name no model.
        let trainer =
            if has("model_name_or_path") && !has("do_train") { Trainer::Trl } else { Trainer::Transformers };
        Ok(Some(Found { trainer, is_guess: true }))
    }
}

/// The files that lie beside a trainer's config, and the configs of trainers that are not read.
fn refuse_neighbours(config: &Mapping) -> Result<(), Error> {
    let problem = if config.contains_key("zero_optimization") {
        "this is DeepSpeed's config; give the trainer's config, whose key deepspeed names it"
    } else if config.contains_key("distributed_type") {
        "this is accelerate's config; give the trainer's config, and this file with --accelerate-config"
    } else if config.contains_key("model") && config.contains_key("train_dataset") {
        "configs of LLaMA-Factory's v1 engine are not read; give the model with flags, or use memfit rehearse"
    } else if config.values().any(|value| value.get("_component_").is_some()) {
        "torchtune's configs are not read; give the model with flags, or use memfit rehearse"
    } else {
        return Ok(());
    };
    Err(Error::NotDescribed(problem.into()))
}
