//! How each trainer's config says a setting.

use serde_json::{Value, json};

use crate::choice::{Attention, Autocast, Loss, Optimizer, Parallel, Precision, Quantization, Trainer};
use crate::job::{Job, Setting, ZeroSizes};
use crate::plan::ALL_LINEAR;

/// A key with its value. A list adds to the one that a config has, and so does a mapping.
pub(super) type Line = (&'static str, Value);

const CUT_PLUGIN: &str = "axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin";
const LIGER_PLUGIN: &str = "axolotl.integrations.liger.LigerPlugin";

/// Keys that different releases and scripts have for one thing.
pub(super) const SYNONYMS: [&[&str]; 3] = [
    &["max_length", "max_seq_length", "block_size", "max_source_length"],
    &["dtype", "torch_dtype"],
    &["use_liger_kernel", "use_liger"],
];

impl Trainer {
    /// What must stand in the config of this `job`, though it is no setting of its own.
    pub(super) fn lines_beside(self, job: &Job) -> Option<Line> {
        let shards_4_bits =
            job.quantize == Some(Quantization::Nf4) && job.parallel.is_some_and(Parallel::shards_weights);
        (self == Self::Trl && shards_4_bits)
            .then(|| ("bnb_4bit_quant_storage", dtype_name(job.precision).into()))
    }

    /// Whether its config can say this.
    pub(crate) fn can_set(self, setting: &Setting) -> bool {
        self.lines(setting, false).is_some()
    }

    /// How advice has it shard every weight: by the ZeRO 3 config that it ships, or else by FSDP.
    pub(crate) fn sharding(self) -> Vec<Setting> {
        let auto = ZeroSizes { reduce_bucket_size: None, prefetch_bucket_size: None, ..ZeroSizes::default() };
        let frugal = ZeroSizes {
            overlap_comm: true,
            sub_group_size: 0,
            max_live_parameters: 0,
            max_reuse_distance: 0,
            ..auto
        };
        match self {
            Self::Transformers | Self::Trl => vec![Setting::Parallel(Parallel::Fsdp)],
            Self::Axolotl => vec![Setting::Parallel(Parallel::Zero3), Setting::ZeroSizes(frugal)],
            Self::LlamaFactory => vec![Setting::Parallel(Parallel::Zero3), Setting::ZeroSizes(auto)],
        }
    }

    /// `None` if it has no key for this. A setting that follows from another has no lines of its own.
    pub(super) fn lines(self, setting: &Setting, has_fsdp: bool) -> Option<Vec<Line>> {
        match (setting, self) {
            (Setting::ZeroSizes(_) | Setting::OffloadOptimizer(true), _)
            | (Setting::ExpandableSegments(true), Self::LlamaFactory) => Some(Vec::new()),
            (Setting::OffloadParams(true), Self::Axolotl) if has_fsdp => {
                one("fsdp_config", json!({"offload_params": true}))
            }
            (Setting::OffloadParams(true), Self::LlamaFactory) if has_fsdp => {
                one("fsdp", "full_shard auto_wrap offload")
            }
            (_, Self::Transformers) => transformers(setting).or_else(|| arguments(setting)),
            (_, Self::Trl) => trl(setting).or_else(|| arguments(setting)),
            (_, Self::LlamaFactory) => llama_factory(setting),
            (_, Self::Axolotl) => axolotl(setting),
        }
    }
}

fn one(key: &'static str, value: impl Into<Value>) -> Option<Vec<Line>> {
    Some(vec![(key, value.into())])
}

/// What all three that build on `TrainingArguments` say alike.
fn arguments(setting: &Setting) -> Option<Vec<Line>> {
    match *setting {
        Setting::Batch(batch) => one("per_device_train_batch_size", batch),
        Setting::Accumulate(steps) => one("gradient_accumulation_steps", steps),
        Setting::EvalBatch(batch) => one("per_device_eval_batch_size", batch),
        Setting::Optimizer(optimizer) => one("optim", optimizer_name(optimizer)?),
        Setting::Autocast(autocast) => mixed_precision(autocast),
        Setting::Checkpointing(is_on) => one("gradient_checkpointing", is_on),
        Setting::Liger(is_on) => one("use_liger_kernel", is_on),
        Setting::Attention(attention) => one("attn_implementation", attention_name(attention)),
        Setting::Precision(precision) => one("dtype", dtype_name(precision)),
        Setting::Parallel(Parallel::Fsdp) => Some(vec![("fsdp", true.into()), ("deepspeed", Value::Null)]),
        Setting::OffloadParams(true) => one("fsdp_config", json!({"cpu_offload": true})),
        _ => None,
    }
}

fn transformers(setting: &Setting) -> Option<Vec<Line>> {
    match *setting {
        Setting::Seq(tokens) => one("block_size", tokens),
        Setting::Loss(Loss::Chunked) => one("use_liger_kernel", true),
        // With this, each batch's logits move to the host at once.
        Setting::EvalSamples(1) => one("eval_accumulation_steps", 1),
        _ => None,
    }
}

fn trl(setting: &Setting) -> Option<Vec<Line>> {
    match setting {
        Setting::Seq(tokens) => one("max_length", *tokens),
        Setting::LoraRank(rank) => Some(vec![("use_peft", true.into()), ("lora_r", (*rank).into())]),
        Setting::LoraTargets(targets) => one("lora_target_modules", names(targets)),
        Setting::LoraDropout(rate) => one("lora_dropout", rate.get()),
        Setting::Quantize(Quantization::Nf4) => {
            Some(vec![("load_in_4bit", true.into()), ("load_in_8bit", false.into())])
        }
        Setting::DoubleQuant(is_on) => one("use_bnb_nested_quant", *is_on),
        Setting::Loss(Loss::Chunked) => one("use_liger_kernel", true),
        Setting::OffloadActivations(is_on) => one("activation_offloading", *is_on),
        Setting::PrecomputeReference(is_on) => one("precompute_ref_log_probs", *is_on),
        _ => None,
    }
}

fn llama_factory(setting: &Setting) -> Option<Vec<Line>> {
    match setting {
        Setting::Seq(tokens) => one("cutoff_len", *tokens),
        Setting::FreezeTower(is_frozen) => one("freeze_vision_tower", *is_frozen),
        Setting::LoraRank(rank) => {
            Some(vec![("finetuning_type", "lora".into()), ("lora_rank", (*rank).into())])
        }
        Setting::LoraTargets(targets) => one("lora_target", targets.join(",").replace(ALL_LINEAR, "all")),
        Setting::LoraDropout(rate) => one("lora_dropout", rate.get()),
        Setting::Quantize(Quantization::Nf4) => one("quantization_bit", 4),
        Setting::DoubleQuant(is_on) => one("double_quantization", *is_on),
        Setting::Checkpointing(is_on) => one("disable_gradient_checkpointing", !is_on),
        Setting::Reentrant(is_on) => one("use_reentrant_gc", *is_on),
        Setting::OffloadActivations(is_on) => one("use_unsloth_gc", *is_on),
        Setting::UpcastTrained(is_on) => one("pure_bf16", !is_on),
        Setting::Liger(true) | Setting::Loss(Loss::Chunked) => one("enable_liger_kernel", true),
        Setting::Attention(Attention::Flash) => one("flash_attn", "fa2"),
        Setting::Attention(Attention::Sdpa) => one("flash_attn", "sdpa"),
        Setting::Parallel(Parallel::Zero3) => one("deepspeed", "examples/deepspeed/ds_z3_config.json"),
        Setting::OffloadParams(true) => one("deepspeed", "examples/deepspeed/ds_z3_offload_config.json"),
        Setting::Batch(_)
        | Setting::Accumulate(_)
        | Setting::EvalBatch(_)
        | Setting::Optimizer(_)
        | Setting::Autocast(_) => arguments(setting),
        _ => None,
    }
}

fn axolotl(setting: &Setting) -> Option<Vec<Line>> {
    let with_plugin = |plugin: &str, key| Some(vec![("plugins", json!([plugin])), (key, true.into())]);
    match setting {
        Setting::Batch(batch) => one("micro_batch_size", *batch),
        Setting::Accumulate(steps) => {
            Some(vec![("gradient_accumulation_steps", (*steps).into()), ("batch_size", Value::Null)])
        }
        Setting::EvalBatch(batch) => one("eval_batch_size", *batch),
        Setting::Seq(tokens) => one("sequence_len", *tokens),
        Setting::FreezeTower(is_frozen) => one("freeze_mm_modules", *is_frozen),
        Setting::Optimizer(optimizer) => one("optimizer", optimizer_name(*optimizer)?),
        Setting::Precision(Precision::Bf16) => mixed_precision(Autocast::Bf16),
        Setting::Precision(Precision::Fp16) => mixed_precision(Autocast::Fp16),
        Setting::Autocast(autocast) => mixed_precision(*autocast),
        Setting::LoraRank(rank) => Some(vec![
            ("adapter", "lora".into()),
            ("lora_r", (*rank).into()),
            ("lora_alpha", rank.saturating_mul(2).into()),
        ]),
        Setting::LoraTargets(targets) if targets == &[ALL_LINEAR] => one("lora_target_linear", true),
        Setting::LoraTargets(targets) => {
            Some(vec![("lora_target_modules", names(targets)), ("lora_target_linear", false.into())])
        }
        Setting::LoraDropout(rate) => one("lora_dropout", rate.get()),
        Setting::Quantize(Quantization::Nf4) => Some(vec![
            ("adapter", "qlora".into()),
            ("load_in_4bit", true.into()),
            ("load_in_8bit", false.into()),
        ]),
        Setting::OffloadActivations(is_on) => one("activation_offloading", *is_on),
        Setting::Loss(Loss::Cut) => with_plugin(CUT_PLUGIN, "cut_cross_entropy"),
        Setting::Loss(Loss::Chunked) => with_plugin(LIGER_PLUGIN, "liger_fused_linear_cross_entropy"),
        Setting::Parallel(Parallel::Zero3) => one("deepspeed", "deepspeed_configs/zero3_bf16.json"),
        Setting::OffloadParams(true) => one("deepspeed", "deepspeed_configs/zero3_bf16_cpuoffload_all.json"),
        Setting::Checkpointing(_) | Setting::Attention(_) => arguments(setting),
        _ => None,
    }
}

fn mixed_precision(autocast: Autocast) -> Option<Vec<Line>> {
    Some(vec![("bf16", (autocast == Autocast::Bf16).into()), ("fp16", (autocast == Autocast::Fp16).into())])
}

/// `all-linear` only means all layers where it stands alone.
fn names(targets: &[String]) -> Value {
    if let [only] = targets { json!(only) } else { json!(targets) }
}

fn optimizer_name(optimizer: Optimizer) -> Option<&'static str> {
    match optimizer {
        Optimizer::AdamW => Some("adamw_torch"),
        Optimizer::AdamWFused => Some("adamw_torch_fused"),
        Optimizer::AdamW8bit => Some("adamw_8bit"),
        Optimizer::PagedAdamW8bit => Some("paged_adamw_8bit"),
        _ => None,
    }
}

fn attention_name(attention: Attention) -> &'static str {
    match attention {
        Attention::Sdpa => "sdpa",
        Attention::Eager => "eager",
        Attention::Flash => "flash_attention_2",
    }
}

fn dtype_name(precision: Precision) -> &'static str {
    match precision {
        Precision::Bf16 => "bfloat16",
        Precision::Fp16 => "float16",
        Precision::Fp32 | Precision::AmpBf16 | Precision::AmpFp16 => "float32",
    }
}
