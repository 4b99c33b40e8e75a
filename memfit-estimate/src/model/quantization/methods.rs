//! Reads each method's `quantization_config`, after transformers' `quantization_config.py`, vLLM's
//! `layers/quantization` and compressed-tensors 0.21.
//!
//! A key is followed, is listed here as one that leaves the size alone, or stays unread and so becomes a gap.

use super::patterns::{MOST_EXPRESSIONS, Patterns};
use super::rules::Rules;
use crate::choice::Precision;
use crate::error::Error;
use crate::model::config::Config;
use crate::nn::{Matrix, MatrixKind, Scheme, WHOLE};
use crate::tensor::{Bnb4Bit, DType};

/// The keys that have vLLM keep its cache in 8 bits or fewer, unless it is told another type.
const CACHE_KEYS: [&str; 2] = ["kv_cache_scheme", "kv_cache_quant_algo"];

/// The fields in which methods name the layers that they leave alone.
const SKIP_LISTS: [&str; 5] =
    ["modules_to_not_convert", "llm_int8_skip_modules", "ignore", "ignored_layers", "exclude_modules"];

/// How GPTQ, AWQ and AutoRound chose the numbers, and which kernels read them.
#[rustfmt::skip]
pub(super) const CALIBRATION: &[&str] = &[
    "act_bits", "act_data_type", "act_dynamic", "act_group_size", "act_sym", "enable_alg_ext", "enable_torch_compile",
    "iters", "packing_format", "scale_dtype", "seed", "vllm_backend",
    "act_group_aware", "amp", "autoround_version", "backend", "batch_size", "block_name_to_quantize",
    "cache_block_outputs", "damp_auto_increment", "damp_percent", "dataset", "desc_act", "disable_exllama", "do_fuse",
    "enable_minmax_tuning", "enable_norm_bias_tuning", "enable_quanted_input", "exllama_config", "fuse_max_seq_len",
    "gradient_accumulate_steps", "hyb_act", "is_marlin_format", "low_gpu_mem_usage", "lr", "max_input_length",
    "meta", "method", "minmax_lr", "model_file_base_name", "model_name_or_path", "model_seqlen",
    "module_name_preceding_first_block", "modules_to_fuse", "mse", "nsamples", "pack_dtype", "pack_impl",
    "pad_token_id", "provider", "seqlen", "static_groups", "sym", "tokenizer", "true_sequential", "use_cuda_fp16",
    "use_exllama", "zero_point",
];
/// The scales of activations are one number for each layer.
const FP8: &[&str] = &["activation_scale_ub", "activation_scheme", "fmt", "scale_fmt"];
#[rustfmt::skip]
const BITSANDBYTES: &[&str] = &[
    "_load_in_4bit", "_load_in_8bit", "bnb_4bit_quant_storage", "bnb_4bit_quant_type",
    "llm_int8_enable_fp32_cpu_offload", "llm_int8_has_fp16_weight", "llm_int8_threshold", "load_in_4bit",
];
#[rustfmt::skip]
const COMPRESSED_TENSORS: &[&str] = &[
    "global_compression_ratio", "quantization_status", "run_compressed", "use_optimized_inference", "version",
];
/// `config_groups` repeats the algorithm in compressed-tensors' words.
const MODELOPT: &[&str] = &["config_groups", "has_zero_point", "pre_quant_scale", "producer"];
const IN_A_GROUP: &[&str] = &["input_activations", "output_activations"];
const OF_WEIGHTS: &[&str] =
    &["dynamic", "observer", "observer_kwargs", "scale_dtype", "strategy", "zp_dtype"];

/// The layouts that have the size of their bits and scales.
#[rustfmt::skip]
const LAYOUTS: [&str; 14] = [
    "gemm", "gemv", "gemv_fast", "gptq", "gptq_v2", "marlin",
    "float-quantized", "int-quantized", "naive-quantized", "pack-quantized", "mixed-precision",
    "mxfp4-pack-quantized", "mxfp8-quantized", "nvfp4-pack-quantized",
];

/// What a checkpoint says of vLLM's cache.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cache {
    Unstated,
    Fp8,
    /// This key asks for another type.
    Other(&'static str),
}

impl Cache {
    pub(super) fn read(section: &Config) -> Self {
        let Some((key, value)) = CACHE_KEYS.into_iter().find_map(|key| Some((key, section.get(key)?))) else {
            return Self::Unstated;
        };
        let is_named_fp8 = value.as_str().is_some_and(|name| name.eq_ignore_ascii_case("fp8"));
        let is_fp8 = is_named_fp8 || value["type"] == "float" && value["num_bits"] == 8;
        if is_fp8 { Self::Fp8 } else { Self::Other(key) }
    }
}

/// Reads one `quantization_config`.
pub(super) struct Reader {
    /// The type of the checkpoint's other weights.
    stored_as: Option<Precision>,
    /// The keys that may change the size, and were not followed.
    pub(super) unfollowed: Vec<String>,
}

impl Reader {
    pub(super) fn new(stored_as: Option<Precision>) -> Self {
        Self { stored_as, unfollowed: Vec::new() }
    }

    /// `None` for a method that is not supported.
    pub(super) fn rules(&mut self, method: &str, section: &Config) -> Result<Option<Rules>, Error> {
        let (mut rules, harmless) = match method {
            "gptq" | "awq" => (self.gptq(section, method == "gptq")?, CALIBRATION),
            "fp8" => (self.fp8(section)?, FP8),
            "fbgemm_fp8" => (Rules::new(Some(Scheme::EightBit { block: [1, WHOLE] })), FP8),
            "mxfp4" => (
                Rules {
                    reaches: |matrix| matrix.kind == MatrixKind::Experts,
                    ..Rules::new(Some(Scheme::Mxfp4))
                },
                &[][..],
            ),
            "bitsandbytes" => (self.bitsandbytes(section)?, BITSANDBYTES),
            "compressed-tensors" => (self.compressed_tensors(section)?, COMPRESSED_TENSORS),
            "auto-round" | "auto_round" | "intel/auto-round" => (self.auto_round(section)?, CALIBRATION),
            modelopt if modelopt.starts_with("modelopt") => (self.modelopt(section)?, MODELOPT),
            _ => return Ok(None),
        };
        for list in SKIP_LISTS {
            section.texts(list)?.into_iter().flatten().for_each(|name| rules.skipped.add(name));
        }
        self.note_unread(section, &[harmless, &CACHE_KEYS].concat());
        Ok(Some(rules))
    }

    fn gptq(&mut self, section: &Config, has_g_idx: bool) -> Result<Rules, Error> {
        let section = &section.with_aliases(&[("w_bit", "bits"), ("q_group_size", "group_size")]);
        self.note_layout(section, &["format", "checkpoint_format", "version"]);
        let bits = section.size_or("bits", 4)?;
        let group = section.count_or("group_size", 128)?;
        let scheme = |bits, group| Scheme::Grouped {
            bits,
            group_size: (group > 0).then_some(group),
            scale_bits: 16,
            has_zeros: true,
            has_g_idx,
        };
        let mut rules = Rules::new(Some(scheme(bits, group)));
        // These go through the language model's layers alone, and through its head if they say so.
        if section.flag("lm_head", false)? {
            rules.lm_head = rules.usual;
            rules.reaches = |matrix| matrix.kind != MatrixKind::Tower;
        } else {
            rules.reaches = |matrix| !matches!(matrix.kind, MatrixKind::Tower | MatrixKind::LmHead);
        }
        if let Some(lists) = section.get("modules_in_block_to_quantize").and_then(|lists| lists.as_array()) {
            let names = lists
                .iter()
                .flat_map(|list| list.as_array().map_or(std::slice::from_ref(list), Vec::as_slice));
            rules.only = (!lists.is_empty()).then(|| names.filter_map(|name| name.as_str()).collect());
        }
        // GPTQModel puts the layers that it leaves out first, so they win whatever the order here.
        for (pattern, changes) in self.patterned(section, "dynamic")?.parts() {
            match (pattern.strip_prefix("-:"), changes) {
                (Some(pattern), _) => rules.skipped.add_expression(pattern),
                (None, Some(changes)) => {
                    let bits = changes.optional_size("bits")?.unwrap_or(bits);
                    let changed = scheme(bits, changes.count_or("group_size", group)?);
                    let mut patterns = Patterns::default();
                    patterns.add_expression(pattern.strip_prefix("+:").unwrap_or(pattern));
                    rules.special.push((patterns, Some(changed)));
                    self.note_unread(&changes, CALIBRATION);
                }
                (None, None) => {}
            }
        }
        Ok(rules)
    }

    fn fp8(&mut self, section: &Config) -> Result<Rules, Error> {
        if section.text("expert_dtype")?.is_some_and(|dtype| dtype != "fp8") {
            self.unfollowed.push("expert_dtype".to_owned());
        }
        Ok(Rules::new(Some(Scheme::EightBit {
            block: block(section, "weight_block_size")?.unwrap_or([WHOLE; 2]),
        })))
    }

    fn bitsandbytes(&self, section: &Config) -> Result<Rules, Error> {
        let dtype = |precision| match precision {
            Precision::Bf16 => DType::Bf16,
            Precision::Fp16 => DType::F16,
            Precision::Fp32 | Precision::AmpBf16 | Precision::AmpFp16 => DType::F32,
        };
        let compute_dtype = dtype(section.precision("bnb_4bit_compute_dtype").unwrap_or(Precision::Fp32));
        let four_bit = Bnb4Bit {
            double_quant: section.flag("bnb_4bit_use_double_quant", false)?,
            compute_dtype,
            original_dtype: self.stored_as.map_or(compute_dtype, dtype),
        };
        let scheme = match section.flag("load_in_8bit", false)? {
            true if section.flag("llm_int8_has_fp16_weight", false)? => None,
            true => Some(Scheme::EightBit { block: [1, WHOLE] }),
            false => Some(Scheme::Bnb4Bit(four_bit)),
        };
        Ok(Rules { reaches: Matrix::is_plain_linear, ..Rules::new(scheme) })
    }

    fn compressed_tensors(&mut self, section: &Config) -> Result<Rules, Error> {
        self.note_layout(section, &["format"]);
        if section.part("sparsity_config")?.get("format").is_some_and(|format| format != "dense") {
            self.unfollowed.push("sparsity_config".to_owned());
        }
        let mut rules = Rules { reaches: |_| true, special_must_match: true, ..Rules::new(None) };
        for (name, group) in self.patterned(section, "config_groups")?.parts() {
            // A list of layers, under the name of a preset.
            let Some(group) = group else {
                self.unfollowed.push(name.to_owned());
                continue;
            };
            let scheme =
                group.get("weights").map(|_| self.weights_of_group(&group.part("weights")?)).transpose()?;
            // A target is a class of layers, or their path. A path wins.
            let targets = group.texts("targets")?.unwrap_or(vec!["Linear"]);
            if targets.contains(&"Linear") {
                rules.usual = scheme;
            }
            rules.special.push((targets.into_iter().filter(|&target| target != "Linear").collect(), scheme));
            self.note_layout(&group, &["format"]);
            self.note_unread(&group, IN_A_GROUP);
        }
        Ok(rules)
    }

    fn weights_of_group(&mut self, weights: &Config) -> Result<Scheme, Error> {
        let bits = weights.size("num_bits")?;
        let group = weights.count_or("group_size", 0)?;
        // NVFP4 and the MX formats have a byte for each group's scale.
        let is_microscaled = weights.text("type")? == Some("float") && (1..=32).contains(&group);
        let grouped = Scheme::Grouped {
            bits,
            group_size: (group > 0).then_some(group),
            scale_bits: if is_microscaled { 8 } else { 16 },
            has_zeros: !weights.flag("symmetric", true)?,
            has_g_idx: weights.get("actorder").is_some_and(|order| order == "group" || order == true),
        };
        let blocks = if bits == 8 { block(weights, "block_structure")? } else { None };
        self.note_unread(weights, OF_WEIGHTS);
        Ok(blocks.map_or(grouped, |block| Scheme::EightBit { block }))
    }

    /// A section in which each entry has patterns. It is taken as empty if there are too many to match.
    fn patterned(&mut self, config: &Config, field: &'static str) -> Result<Config, Error> {
        if config.length(field) > Some(MOST_EXPRESSIONS as u64) {
            self.unfollowed.push(field.to_owned());
            return Ok(Config::new(serde_json::Map::new()));
        }
        config.part(field)
    }

    fn note_layout(&mut self, config: &Config, fields: &[&str]) {
        let is_known = |name: &str| LAYOUTS.contains(&name.to_lowercase().as_str());
        let is_other =
            |field: &&&str| config.get(field).is_some_and(|name| !name.as_str().is_some_and(is_known));
        self.unfollowed.extend(fields.iter().filter(is_other).map(|&field| field.to_owned()));
    }

    pub(super) fn note_unread(&mut self, config: &Config, harmless: &[&str]) {
        self.unfollowed.extend(config.unread().filter(|key| !harmless.contains(key)).map(str::to_owned));
    }
}

fn block(config: &Config, field: &'static str) -> Result<Option<[u64; 2]>, Error> {
    let wrong = |_| Error::Config { field, problem: "must be two sizes, such as [128, 128]".to_owned() };
    config.get(field).map(|_| config.sizes(field)?.try_into().map_err(wrong)).transpose()
}
