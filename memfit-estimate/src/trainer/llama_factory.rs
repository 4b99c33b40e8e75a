//! The YAML of `llamafactory-cli train`, after its `hparams/` and `model/adapter.py`.

use super::arguments;
use super::keys::{Keys, as_size};
use super::pictures::Pictures;
use super::reading::{Reading, lighter_optimizer};
use super::tables::{ARGUMENTS, LLAMA_FACTORY};
use crate::choice::{Attention, Loss, Method, Quantization};
use crate::error::Error;
use crate::gap::{Ceiling, Gap, Part};
use crate::plan::ALL_LINEAR;

const DEFAULT_RANK: u64 = 8;
const DEFAULT_OFT_BLOCK: u64 = 32;
const DEFAULT_IMAGE_PIXELS: u64 = 768 * 768;
const DEFAULT_TRAINED_LAYERS: f64 = 2.0;

/// What `finetuning_type: freeze` trains, which depends on the model's depth.
#[derive(Clone, Debug)]
pub(super) struct Freeze {
    /// The last so many, or the first if it is negative.
    layers: i64,
    modules: Vec<String>,
    extra_modules: Vec<String>,
}

impl Freeze {
    /// Expressions for the parameters that are trained.
    pub(super) fn expressions(&self, depth: usize) -> Vec<String> {
        let count = depth.min(self.layers.unsigned_abs() as usize);
        let layers = if self.layers > 0 { depth - count..depth } else { 0..count };
        let layers: Vec<String> = layers.map(|layer| layer.to_string()).collect();
        let in_layers = |module: &String| {
            let module = if module == "all" { "" } else { module };
            format!(r".*\.({})\.{}", layers.join("|"), regex::escape(module))
        };
        let anywhere = |module: &String| format!(".*{}", regex::escape(module));
        self.modules.iter().map(in_layers).chain(self.extra_modules.iter().map(anywhere)).collect()
    }
}

pub(super) fn read(keys: &mut Keys, reading: &mut Reading) -> Result<Option<Freeze>, Error> {
    let other_work =
        ["export_dir", "infer_backend", "do_predict", "do_eval"].into_iter().find(|key| keys.has(key));
    if let Some(key) = other_work.filter(|_| !keys.has("do_train")) {
        let problem = "is set and do_train is not, so this config does not train; give a training config, or the model with flags";
        return Err(Error::Key { key: key.to_owned(), problem: problem.to_owned() });
    }
    let stage = keys.word("stage")?;
    let method = read_method(keys, reading, stage.as_deref())?;
    arguments::read_shared(keys, reading)?;
    if keys.is_true("do_eval")? {
        reading.settings.evaluate = Some(true);
    }
    keys.take("val_size");
    arguments::read_eval_batch(keys, reading)?;
    reading.settings.seq = keys.count("cutoff_len")?;

    // Plain packing fills each sequence with real tokens, and lets examples attend to each other.
    let is_packed = keys.switch("packing")?.unwrap_or(stage.as_deref() == Some("pt"));
    if keys.is_true("neat_packing")? {
        reading.settings.packing = Some(true);
    } else if is_packed {
        reading.settings.padded = Some(false);
    }
    reading.settings.attention = match keys.word("flash_attn")?.as_deref() {
        None | Some("auto") => None,
        Some("disabled") => Some(Attention::Eager),
        Some("sdpa") => Some(Attention::Sdpa),
        Some("fa2" | "fa3") => Some(Attention::Flash),
        Some(other) => return Err(keys.wrong("flash_attn", other, "auto, disabled, sdpa, fa2 or fa3")),
    };

    read_checkpointing(keys, reading)?;
    if keys.is_true("enable_liger_kernel")? || reading.settings.liger == Some(true) {
        reading.settings.liger = Some(true);
        reading.settings.loss = (method == Method::Sft).then_some(Loss::Chunked);
    }
    read_weights(keys, reading)?;
    reading.pictures = read_pictures(keys)?;
    let freeze = read_finetuning_type(keys, reading)?;
    reading.account_for(keys, &[&LLAMA_FACTORY, &ARGUMENTS]);
    Ok(freeze)
}

fn read_pictures(keys: &mut Keys) -> Result<Pictures, Error> {
    let most_pixels = keys.number("image_max_pixels")?.map_or(DEFAULT_IMAGE_PIXELS, |pixels| pixels as u64);
    Ok(Pictures {
        are_read: true,
        size: None,
        most_pixels: Some(most_pixels),
        freezes_tower: keys.switch("freeze_vision_tower")?.unwrap_or(true),
        trains_projector: !keys.is_true("freeze_multi_modal_projector")?,
        other_media: None,
    })
}

fn read_method(keys: &mut Keys, reading: &mut Reading, stage: Option<&str>) -> Result<Method, Error> {
    let loss = keys.word("pref_loss")?;
    reading.settings.method = match (stage, loss.as_deref()) {
        (None, _) => None,
        (Some("dpo"), Some("orpo")) => Some(Method::Orpo),
        (Some("dpo"), Some("simpo")) => Some(Method::Simpo),
        (Some(stage), _) => {
            Some(stage.parse().map_err(|_| keys.wrong("stage", stage, "pt, sft, rm, ppo, dpo or kto"))?)
        }
    };
    Ok(reading.given.method.or(reading.settings.method).unwrap_or(Method::Sft))
}

/// It checkpoints by itself, unless the Trainer is asked to, which then does it in its own way.
fn read_checkpointing(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    let by_trainer = reading.settings.checkpointing == Some(true);
    let disabled = keys.switch("disable_gradient_checkpointing")?;
    reading.settings.checkpointing = if by_trainer { Some(true) } else { disabled.map(|disabled| !disabled) };
    let reentrant = keys.switch("use_reentrant_gc")?;
    reading.settings.reentrant = reading.settings.reentrant.or(reentrant);
    if keys.is_true("use_unsloth_gc")? {
        reading.offload_activations("use_unsloth_gc", true);
    }
    Ok(())
}

fn read_weights(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    let has_badam = keys.has("use_badam");
    for key in ["use_galore", "use_apollo", "use_badam"] {
        if keys.is_true(key)? {
            reading.not_modelled(key, "true", lighter_optimizer);
        }
    }
    if keys.is_true("pure_bf16")? || has_badam {
        reading.settings.upcast_trained = Some(false);
    }
    reading.settings.upcast_norms = keys.switch("upcast_layernorm")?;
    reading.settings.double_quant = keys.switch("double_quantization")?;

    let method = keys.word("quantization_method")?;
    let Some(bits) = keys.count("quantization_bit")? else { return Ok(()) };
    reading.settings.quantize = Some(if bits > 4 { Quantization::Int8 } else { Quantization::Nf4 });
    match method.as_deref() {
        None | Some("bnb" | "bitsandbytes") if bits == 4 || bits == 8 => Ok(()),
        None | Some("bnb" | "bitsandbytes") => {
            Err(keys.wrong("quantization_bit", &bits.to_string(), "4 or 8"))
        }
        Some(other) => {
            let gap = |what| Gap::either(what, Part::Weights).at_most(Ceiling::Weights);
            reading.not_modelled("quantization_method", other, gap);
            Ok(())
        }
    }
}

fn read_finetuning_type(keys: &mut Keys, reading: &mut Reading) -> Result<Option<Freeze>, Error> {
    let rank = keys.count("lora_rank")?.unwrap_or(DEFAULT_RANK);
    let oft_block = keys.read("oft_block_size", as_size, "a whole number")?;
    let mut targets = split_names(keys, "lora_target")?;
    targets.iter_mut().filter(|target| *target == "all").for_each(|target| *target = ALL_LINEAR.to_owned());
    let mut modules_to_save = split_names(keys, "additional_target")?;
    if keys.is_true("resize_vocab")? && modules_to_save.is_empty() {
        modules_to_save = vec!["embed_tokens".to_owned(), "lm_head".to_owned()];
    }
    let modules = split_names(keys, "freeze_trainable_modules")?;
    let freeze = Freeze {
        layers: keys.number("freeze_trainable_layers")?.unwrap_or(DEFAULT_TRAINED_LAYERS) as i64,
        modules: if modules.is_empty() { vec!["all".to_owned()] } else { modules },
        extra_modules: split_names(keys, "freeze_extra_modules")?,
    };

    let kind = keys.word("finetuning_type")?;
    reading.settings.lora_rank = match kind.as_deref() {
        None | Some("lora") => Some(rank),
        Some("full" | "freeze") => None,
        // A rotation has half a block of values for each input, so LoRA of that rank has more.
        Some("oft") => {
            reading.not_modelled("finetuning_type", "oft", |what| {
                Gap::either(what, Part::TrainingState).at_most(Ceiling::Pass)
            });
            Some(oft_block.unwrap_or(DEFAULT_OFT_BLOCK).div_ceil(2).max(1))
        }
        Some(other) => return Err(keys.wrong("finetuning_type", other, "lora, oft, freeze or full")),
    };
    reading.adapters(keys, "lora_target", targets, modules_to_save)?;
    Ok((kind.as_deref() == Some("freeze") && !reading.has_adapters()).then_some(freeze))
}

/// It takes a list as one string with commas.
fn split_names(keys: &mut Keys, key: &'static str) -> Result<Vec<String>, Error> {
    let names = keys.names(key)?;
    Ok(names.iter().flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect())
}
