//! The YAML of `axolotl train`, after its `utils/schemas/`, `utils/config/` and `loaders/model.py`.

use serde_json::Value;

use super::keys::{Keys, as_size, as_switch, shown};
use super::pictures::Pictures;
use super::reading::Reading;
use super::tables::AXOLOTL;
use super::{accelerate, arguments, deepspeed, fsdp};
use crate::choice::{Attention, Autocast, Loss, Method, Parallel, Precision, Quantization};
use crate::error::Error;
use crate::gap::{Ceiling, Gap, Part};
use crate::plan::ALL_LINEAR;

/// peft's.
const DEFAULT_RANK: u64 = 8;
/// These only log, or leave all that they do to keys of their own.
const QUIET_PLUGINS: [&str; 6] =
    ["liger", "cut_cross_entropy", "kernels", "expert_parallel", "swanlab", "lm_eval"];
/// The switches that came before `attn_implementation`, with its value for each.
const ATTENTION_SWITCHES: [(&str, &str); 6] = [
    ("eager_attention", "eager"),
    ("sdp_attention", "sdpa"),
    ("flex_attention", "flex_attention"),
    ("flash_attention", "flash_attention_2"),
    ("sage_attention", "sage"),
    ("xformers_attention", "xformers"),
];

pub(super) fn read(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    reading.model = keys.text("base_model")?;
    reading.optimizer(keys, "optimizer")?;
    read_precision(keys, reading)?;
    read_attention(keys, reading)?;
    read_checkpointing(keys, reading)?;
    read_cards(keys, reading)?;
    read_batches(keys, reading)?;
    read_method(keys, reading)?;
    read_adapters(keys, reading)?;
    read_plugins(keys, reading)?;
    read_model_overrides(keys, reading)?;
    reading.pictures = read_pictures(keys)?;
    reading.account_for(keys, &[&AXOLOTL]);
    Ok(())
}

/// `resolve_dtype`. `bf16: auto` asks PyTorch, which says yes even where it can only emulate bf16.
fn read_precision(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    let as_bf16 = |value: &Value| if value == "auto" { Some(None) } else { as_switch(value).map(Some) };
    let bf16 = keys.read("bf16", as_bf16, "auto, true or false")?.flatten();
    let fp16 = keys.is_true("fp16")?;
    let has_bf16 = keys.is_true("bfloat16")? || bf16.unwrap_or(!fp16);
    let has_fp16_weights = keys.is_true("float16")? || keys.has("load_in_8bit");
    keys.take("float32");
    let (precision, autocast) = match (has_bf16, fp16) {
        (true, _) => return Ok(()),
        (false, true) => (Precision::Fp16, Autocast::Fp16),
        (false, false) if has_fp16_weights => (Precision::Fp16, Autocast::Off),
        (false, false) => (Precision::Fp32, Autocast::Off),
    };
    reading.settings.precision = Some(precision);
    reading.settings.autocast = reading.given.precision.is_none().then_some(autocast);
    Ok(())
}

fn read_attention(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    let mut chosen = None;
    for (key, name) in ATTENTION_SWITCHES {
        if keys.is_true(key)? {
            chosen = Some((key, name.to_owned()));
        }
    }
    let named = keys.word("attn_implementation")?.map(|name| ("attn_implementation", name));
    if let Some((key, name)) = named.or(chosen) {
        reading.attention(key, &name);
    }
    Ok(())
}

fn read_checkpointing(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    let is_offload = |value: &Value| ["offload", "offload_disk", "unsloth"].iter().any(|name| value == name);
    let offloads_by_old_name = keys.left().get("gradient_checkpointing").is_some_and(is_offload);
    let as_checkpointing = |value: &Value| if is_offload(value) { Some(true) } else { as_switch(value) };
    reading.settings.checkpointing =
        keys.read("gradient_checkpointing", as_checkpointing, "true or false")?;
    reading.checkpointing_kwargs(keys, "gradient_checkpointing_kwargs")?;
    if keys.take_as_switch("activation_offloading") || offloads_by_old_name {
        reading.offload_activations("activation_offloading", false);
    }
    Ok(())
}

fn read_cards(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    arguments::read_accelerator_config(keys, reading);
    accelerate::read(keys, reading)?;
    fsdp::read_axolotls(keys, reading)?;
    deepspeed::read(keys, reading)?;

    let mut cards = keys.count("dp_shard_size")?.unwrap_or(1);
    let parts = keys.count("context_parallel_size")?.or(keys.count("sequence_parallel_degree")?);
    if let Some(parts) = parts.filter(|&parts| parts > 1) {
        cards = cards.saturating_mul(parts);
        reading.settings.context_parallel = Some(parts);
        let gap = Gap::more("the keys and values that context_parallel_size passes between cards");
        reading.gaps.push(gap.at_most(Ceiling::Pass).of_key("context_parallel_size"));
    }
    // These multiply the cards too, and are simulated as if those cards did the same as the rest. An expert's card
    // may be sent more tokens than it has of its own.
    for (key, ceiling) in
        [("tensor_parallel_size", Ceiling::Matrices), ("expert_parallel_size", Ceiling::Pass)]
    {
        if let Some(size) = keys.count(key)?.filter(|&size| size > 1) {
            cards = cards.saturating_mul(size);
            reading.not_modelled(key, &size.to_string(), |what| {
                Gap::either(what, Part::Everything).at_most(ceiling)
            });
        }
    }
    let replicas = keys.count("dp_replicate_size")?.unwrap_or(1);
    if replicas > 1
        && reading.settings.parallel.is_some_and(Parallel::is_fsdp)
        && reading.given.gpus > Some(cards)
    {
        reading.not_modelled("dp_replicate_size", &replicas.to_string(), Gap::more);
    }
    let workers =
        keys.count("ray_num_workers")?.filter(|_| keys.has("use_ray")).or(keys.count("world_size")?);
    reading.settings.gpus = (cards > 1).then_some(cards).or(workers).or(reading.settings.gpus);
    Ok(())
}

fn read_batches(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    let settings = &mut reading.settings;
    settings.batch = keys.count("micro_batch_size")?;
    let from_whole_batch =
        keys.count("batch_size")?.map(|whole| (whole / settings.batch.unwrap_or(1)).max(1));
    settings.accumulate = keys.count("gradient_accumulation_steps")?.or(from_whole_batch);
    settings.seq = keys.count("sequence_len")?;
    settings.packing = keys.switch("sample_packing")?;
    let is_flattened = keys.take_as_switch("batch_flattening") && settings.packing != Some(true);
    settings.padding_free = (is_flattened && settings.attention == Some(Attention::Flash)).then_some(true);

    let has_data =
        keys.number("val_set_size")?.is_some_and(|size| size > 0.0) | keys.take_as_switch("test_datasets");
    keys.take("eval_strategy");
    keys.take("evaluation_strategy");
    settings.evaluate = has_data.then_some(true);
    let evaluates = reading.given.evaluate.unwrap_or(has_data);
    settings.eval_batch = keys.count("eval_batch_size")?.filter(|_| evaluates);
    if let Some(length) =
        keys.count("eval_sequence_len")?.filter(|&length| evaluates && Some(length) > settings.seq)
    {
        reading.not_modelled("eval_sequence_len", &length.to_string(), Gap::more);
    }
    Ok(())
}

fn read_method(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    let labels = keys.count("num_labels")?;
    let class = keys.text("model_type")?.or(keys.text("type_of_model")?);
    let mut trl = keys.section("trl")?;
    reading.settings.method = match keys.word("rl")?.as_deref() {
        _ if keys.is_true("reward_model")? => Some(Method::Reward),
        None => None,
        // Energy-based fine-tuning generates too.
        Some("ebft") => Some(Method::Grpo),
        Some(name) => {
            Some(name.parse().map_err(|_| keys.wrong("rl", name, "dpo, ipo, kto, orpo, simpo or grpo"))?)
        }
    };
    match reading.settings.method {
        Some(Method::Reward) => reading.settings.classes = labels,
        Some(Method::Grpo) => {
            reading.settings.seq = trl.count("max_completion_length")?.or(reading.settings.seq)
        }
        _ => {
            if let Some(class) = class.filter(|class| {
                !class.ends_with("ForCausalLM") && !class.ends_with("ForConditionalGeneration")
            }) {
                reading.unknown_value("model_type", &class);
            }
        }
    }
    Ok(())
}

fn read_adapters(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    let rank = keys.count("lora_r")?.unwrap_or(DEFAULT_RANK);
    let has_4_bits = keys.is_true("load_in_4bit")?;
    let has_8_bits = keys.is_true("load_in_8bit")?;
    let adapter = keys.word("adapter")?.filter(|adapter| !adapter.is_empty());
    reading.settings.lora_rank = adapter.is_some().then_some(rank);
    // It quantizes only for these two pairs of keys.
    reading.settings.quantize = match adapter.as_deref() {
        None => None,
        Some("qlora") if has_4_bits || keys.has("merge_lora") => has_4_bits.then_some(Quantization::Nf4),
        Some("qlora") if reading.given.quantize.is_some() => None,
        Some("qlora") => {
            return Err(keys.wrong("adapter", "qlora", "load_in_4bit: true with it, as axolotl demands"));
        }
        Some("lora") => has_8_bits.then_some(Quantization::Int8),
        Some(other) => return Err(keys.wrong("adapter", other, "lora or qlora, or leave it empty")),
    };
    let mut bnb = keys.section("bnb_config_kwargs")?;
    reading.settings.double_quant = bnb.switch("bnb_4bit_use_double_quant")?;
    for harmless in ["bnb_4bit_quant_type", "bnb_4bit_quant_storage", "llm_int8_threshold"] {
        bnb.take(harmless);
    }
    reading.account_for(&bnb, &[]);

    let mut targets = keys.names("lora_target_modules")?;
    targets.extend(keys.is_true("lora_target_linear")?.then(|| ALL_LINEAR.to_owned()));
    let modules_to_save = keys.names("lora_modules_to_save")?;
    reading.adapters(keys, "lora_target_modules", targets, modules_to_save)?;
    reading.settings.half_adapters = keys.switch("peft_autocast_adapter_dtype")?.map(|upcasts| !upcasts);
    reading.settings.upcast_norms = keys.switch("fp32_norms")?;

    // Its kernels are on by default, unless the config names any of them or trusts a model's own code.
    let kernels =
        [keys.switch("lora_mlp_kernel")?, keys.switch("lora_qkv_kernel")?, keys.switch("lora_o_kernel")?];
    let is_named = kernels.iter().any(Option::is_some)
        || keys.left().get("lora_embedding_kernel").is_some_and(|it| !it.is_null());
    let has_all = kernels == [Some(true); 3];
    if keys.is_true("trust_remote_code")? || is_named {
        reading.settings.lora_kernels = Some(has_all);
    }
    if !has_all && kernels.contains(&Some(true)) && reading.has_adapters() {
        reading.not_modelled("lora_*_kernel", "some of them", |what| Gap::less(what, Part::Activations));
    }

    // A range in brackets trains some rows of a weight, whose gradient is whole all the same.
    let without_range = |name: &String| {
        name.split_once('[')
            .filter(|(_, rest)| rest.contains(':'))
            .map_or(name.clone(), |(start, _)| start.to_owned())
    };
    let unfrozen: Vec<String> = keys.names("unfrozen_parameters")?.iter().map(without_range).collect();
    if !unfrozen.is_empty() && !reading.has_adapters() {
        reading.settings.train_only = Some(unfrozen);
    } else if !unfrozen.is_empty() {
        reading.not_modelled("unfrozen_parameters", "with an adapter", Gap::more);
    }
    Ok(())
}

fn read_plugins(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    let plugins = keys.names("plugins")?;
    let is_from =
        |plugin: &str, package: &str| plugin.starts_with(&format!("axolotl.integrations.{package}."));
    let has = |package| plugins.iter().any(|plugin| is_from(plugin, package));
    for plugin in
        plugins.iter().filter(|plugin| !QUIET_PLUGINS.iter().any(|package| is_from(plugin, package)))
    {
        reading.unknown_value("plugins", plugin);
    }

    let has_activation = keys.is_true("liger_glu_activation")? | keys.is_true("liger_swiglu")?;
    let layers = [keys.is_true("liger_rms_norm")?, keys.is_true("liger_rope")?, has_activation];
    if has("liger") && layers == [true; 3] {
        reading.settings.liger = Some(true);
    } else if has("liger") && layers.contains(&true) {
        reading.not_modelled("liger_*", "some of them", |what| Gap::less(what, Part::Activations));
    }
    // Both replace the model's own loss, which only SFT uses.
    let is_sft = reading.given.method.or(reading.settings.method).is_none_or(|method| method == Method::Sft);
    let is_cut = keys.switch("cut_cross_entropy")?.unwrap_or(true) && has("cut_cross_entropy");
    let is_chunked = keys.is_true("liger_fused_linear_cross_entropy")? && has("liger");
    reading.settings.loss =
        is_cut.then_some(Loss::Cut).or(is_chunked.then_some(Loss::Chunked)).filter(|_| is_sft);

    if let Some(name) = keys.word("experts_implementation")?.filter(|name| name != "grouped_mm") {
        reading.not_modelled("experts_implementation", &name, |what| {
            Gap::either(what, Part::Activations).at_most(Ceiling::Pass)
        });
    }
    Ok(())
}

fn read_pictures(keys: &mut Keys) -> Result<Pictures, Error> {
    let as_sides = |value: &Value| match value.as_array().map(Vec::as_slice) {
        Some([width, height]) => Some([as_size(height)?, as_size(width)?]),
        _ => Some([as_size(value)?; 2]),
    };
    let are_read = keys.text("processor_type")?.is_some();
    Ok(Pictures {
        are_read,
        size: keys.read("image_size", as_sides, "a number of pixels, or a width and a height")?,
        most_pixels: None,
        freezes_tower: keys.is_true("freeze_mm_modules")?,
        trains_projector: false,
        other_media: are_read
            .then(|| Gap::more("what processor_type reads beside text").of_key("processor_type")),
    })
}

/// Changes to the model's own config.
fn read_model_overrides(keys: &mut Keys, reading: &mut Reading) -> Result<(), Error> {
    const HARMLESS: [&str; 6] = [
        "output_router_logits",
        "router_aux_loss_coef",
        "rope_scaling",
        "rope_theta",
        "rope_parameters",
        "max_position_embeddings",
    ];
    // This loads a checkpoint in mxfp4 as any training does, dequantized.
    let kwargs = keys.left().get("model_quantization_config_kwargs");
    if kwargs.is_some_and(|kwargs| kwargs["dequantize"] == true)
        && keys.left().get("model_quantization_config").is_some_and(|class| class == "Mxfp4Config")
    {
        keys.take("model_quantization_config");
    }
    for key in ["overrides_of_model_config", "model_config"] {
        let mut overrides = keys.section(key)?;
        for harmless in HARMLESS {
            overrides.take(harmless);
        }
        for (name, value) in overrides.left() {
            reading.unknown_value(&overrides.path(name), &shown(value));
        }
    }
    Ok(())
}
