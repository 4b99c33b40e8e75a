//! The YAML of `trl sft --config`, `trl dpo --config` and the other scripts: their configs and `ModelConfig`.

use serde_json::Value;

use super::arguments;
use super::keys::{Keys, as_mapping, is_on};
use super::reading::{Reading, dtype};
use super::tables::{ARGUMENTS, TRL};
use crate::choice::{Loss, Method, Precision, Quantization, Transformers};
use crate::error::Error;
use crate::gap::{Ceiling, Gap, Part};
use crate::job::Field;
use crate::message::message;
use crate::note::Note;

const DEFAULT_RANK: u64 = 16;
const DEFAULT_COMPLETION_LENGTH: u64 = 512;

/// Keys that only one of its configs has. The file does not say which script it is for.
const SIGNS: [(Method, &[&str]); 6] = [
    (
        Method::Grpo,
        &["num_generations", "use_vllm", "reward_funcs", "reward_weights", "reward_model_name_or_path"],
    ),
    (Method::Kto, &["desirable_weight", "undesirable_weight"]),
    (Method::Simpo, &["simpo_gamma"]),
    (Method::Orpo, &["cpo_alpha"]),
    (Method::Reward, &["center_rewards_coefficient"]),
    (
        Method::Dpo,
        &["beta", "precompute_ref_log_probs", "max_prompt_length", "f_divergence_type", "sync_ref_model"],
    ),
];

/// Keys that TRL 1.21 refuses. The first is from the time of transformers 4.51, when checkpointing was no default.
const RETIRED: [&str; 8] = [
    "max_seq_length",
    "use_liger",
    "torch_dtype",
    "evaluation_strategy",
    "max_prompt_length",
    "warmup_ratio",
    "overwrite_output_dir",
    "group_by_length",
];

/// Returns whether the weights are loaded as the checkpoint stores them.
pub(super) fn read(keys: &mut Keys, reading: &mut Reading) -> Result<bool, Error> {
    let retired = RETIRED.into_iter().find(|key| keys.left().contains_key(*key));
    let method = read_method(keys, reading)?;
    // A label smoother needs the model's own logits.
    if keys.has("label_smoothing_factor") && method == Method::Sft {
        reading.settings.loss = Some(Loss::Full);
    }
    arguments::read_shared(keys, reading)?;
    if keys.is_true("use_liger")? {
        reading.settings.liger = Some(true);
    }
    if let Some(key) = retired {
        as_older_release(key, method, reading);
    }
    keys.take("do_eval");
    arguments::read_eval_batch(keys, reading)?;
    read_lengths(keys, reading, method)?;
    let loads_as_stored = read_model(keys, reading)?;

    if keys.is_true("activation_offloading")? {
        reading.offload_activations("activation_offloading", true);
    }
    reading.settings.precompute_reference = keys.switch("precompute_ref_log_probs")?;
    if keys.switch("disable_dropout")? == Some(false) && method != Method::Grpo {
        reading.not_modelled("disable_dropout", "false", |what| Gap::more(what).at_most(Ceiling::Pass));
    }
    reading.account_for(keys, &[&TRL, &ARGUMENTS]);
    Ok(loads_as_stored)
}

/// A config with a retired `key` runs on a release that may have no tiled loss.
fn as_older_release(key: &'static str, method: Method, reading: &mut Reading) {
    let settings = &mut reading.settings;
    if key == RETIRED[0] {
        settings.checkpointing.get_or_insert(false);
        settings.transformers = Some(Transformers::V4_51);
    }
    if matches!(method, Method::Sft | Method::Dpo | Method::Kto) && reading.given.loss.is_none() {
        let has_liger = reading.given.liger.or(settings.liger) == Some(true) && method == Method::Sft;
        settings.loss.get_or_insert(if has_liger { Loss::Chunked } else { Loss::Full });
        reading.notes.extend((settings.loss == Some(Loss::Full)).then_some(Note::OlderTrl(key)));
    }
}

fn read_method(keys: &mut Keys, reading: &mut Reading) -> Result<Method, Error> {
    const LOSSES_OF_SFT: [&str; 3] = ["nll", "chunked_nll", "dft"];
    let by_key = SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| keys.left().contains_key(*sign)));
    let generates =
        keys.left().contains_key("max_completion_length") && !keys.left().contains_key("max_length");
    let has_other_loss = keys.names("loss_type")?.iter().any(|loss| !LOSSES_OF_SFT.contains(&loss.as_str()));
    reading.settings.method = match by_key {
        _ if generates => Some(Method::Grpo),
        Some(&(method, _)) => Some(method),
        None => has_other_loss.then_some(Method::Dpo),
    };
    if reading.settings.method == Some(Method::Dpo) && reading.given.method.is_none() {
        reading.notes.push(Note::MethodGuessed);
    }
    Ok(reading.given.method.or(reading.settings.method).unwrap_or(Method::Sft))
}

fn read_lengths(keys: &mut Keys, reading: &mut Reading, method: Method) -> Result<(), Error> {
    let has_no_limit = keys.left().get("max_length") == Some(&Value::Null);
    let dataset_kwargs = keys.take("dataset_kwargs").as_ref().and_then(as_mapping);
    // SFTTrainer cuts its examples as it prepares them.
    let is_unprepared = dataset_kwargs.is_some_and(|it| it.get("skip_prepare_dataset").is_some_and(is_on));
    let uncut_by = match (has_no_limit, is_unprepared) {
        (true, _) => Some(("max_length", "null")),
        (false, true) => Some(("dataset_kwargs", "skip_prepare_dataset")),
        (false, false) => None,
    };
    let length = keys.count("max_length")?.or(keys.count("max_seq_length")?);
    let completion = keys.count("max_completion_length")?.unwrap_or(DEFAULT_COMPLETION_LENGTH);
    reading.settings.seq = if method == Method::Grpo { Some(completion) } else { length };
    if let Some((key, value)) = uncut_by.filter(|_| reading.given.seq.is_none()) {
        let what =
            message![format!("{key}: {value}, which cuts no example. Give the longest as "), Field::Seq];
        reading.gaps.push(Gap::either(what, Part::Activations).of_key(key));
    }

    // Wrapped packing cuts one stream of tokens into full sequences, which need no mask.
    let is_wrapped = keys.word("packing_strategy")?.as_deref() == Some("wrapped");
    match keys.is_true("packing")? {
        true if is_wrapped => reading.settings.padded = Some(false),
        true => reading.settings.packing = Some(true),
        false => {}
    }
    reading.settings.padding_free = keys.switch("padding_free")?.filter(|_| method == Method::Sft);
    Ok(())
}

/// `ModelConfig`, and the `model_init_kwargs` that overrule it.
fn read_model(keys: &mut Keys, reading: &mut Reading) -> Result<bool, Error> {
    let mut kwargs = keys.section("model_init_kwargs")?;
    let mut loaded_as: Option<Option<Precision>> = None;
    for keys in [&mut *keys, &mut kwargs] {
        loaded_as = dtype(keys, "dtype")?.or(dtype(keys, "torch_dtype")?).or(loaded_as);
        if let Some(name) = keys.word("attn_implementation")? {
            reading.attention("attn_implementation", &name);
        }
    }
    for harmless in ["revision", "trust_remote_code", "use_cache", "device_map", "low_cpu_mem_usage", "token"]
    {
        kwargs.take(harmless);
    }
    reading.account_for(&kwargs, &[]);
    reading.settings.precision = loaded_as.flatten();

    let rank = keys.count("lora_r")?.unwrap_or(DEFAULT_RANK);
    reading.settings.lora_rank = keys.is_true("use_peft")?.then_some(rank);
    let targets = keys.names("lora_target_modules")?;
    let mut modules_to_save = keys.names("lora_modules_to_save")?;
    // A template from another model brings new tokens, for which TRL trains the head.
    let template = keys.text("chat_template_path")?;
    if template.is_some_and(|path| !path.ends_with(".jinja") && !path.ends_with(".j2")) {
        modules_to_save.push("lm_head".to_owned());
    }
    reading.adapters(keys, "lora_target_modules", targets, modules_to_save)?;

    let has_8_bits = keys.is_true("load_in_8bit")?;
    let has_4_bits = keys.is_true("load_in_4bit")?;
    reading.settings.quantize =
        has_4_bits.then_some(Quantization::Nf4).or(has_8_bits.then_some(Quantization::Int8));
    reading.settings.double_quant = keys.switch("use_bnb_nested_quant")?;
    let storage = keys.word("bnb_4bit_quant_storage")?;
    let is_sharded =
        reading.given.parallel.or(reading.settings.parallel).is_some_and(|it| it.shards_weights());
    if has_4_bits && is_sharded && storage.is_none_or(|storage| storage == "uint8") {
        reading.not_modelled("bnb_4bit_quant_storage", "uint8, which is not sharded", |what| {
            Gap::more(what).at_most(Ceiling::Weights)
        });
    }
    Ok(loaded_as == Some(None))
}
