//! What vLLM and llama.cpp refuse to start with, however much memory there is.

use super::checks::refuse;
use crate::choice::{Attention, CacheDtype, Engine, Precision, Quantization};
use crate::error::Error;
use crate::gpu::Gpu;
use crate::job::{EngineVersion, Field, Job, Setting};
use crate::message::message;
use crate::model::Model;
use crate::nn::{CacheLayer, MatrixKind};
use crate::serve::llama_cpp;
use crate::serve::vllm::{self, Release};

pub(super) fn check_vllm(job: &Job, model: &Model, gpu: &Gpu) -> Result<(), Error> {
    let release = Release::of(job.engine_version);
    if release < Release::OLDEST {
        let oldest = EngineVersion::Vllm(Release::OLDEST.0);
        return refuse(Field::EngineVersion, format!("is older than memfit follows; use {oldest} or later"));
    }
    if let Some(what) = what_vllm_lacks(job, model, gpu, release) {
        let version = EngineVersion::Vllm(release.0);
        let other =
            if model.quantization_method().is_some() { Engine::Transformers } else { Engine::LlamaCpp };
        let mut problem = message![format!("vllm {version} {what}; use "), Setting::Engine(other)];
        let mut earlier = (Release::OLDEST.0..release.0.min(Release::LATEST.0)).map(Release);
        if let Some(last) = earlier.rfind(|&earlier| what_vllm_lacks(job, model, gpu, earlier).is_none()) {
            problem = message![problem, ", or ", Setting::EngineVersion(EngineVersion::Vllm(last.0))];
        }
        return refuse(Field::Engine, problem);
    }
    check_groups(model, job.gpus, release)?;
    if let Some(most) = model.context_limit().filter(|&most| job.seq > Some(most)) {
        let problem = format!(
            "is beyond the model's {most} positions, which vLLM refuses; use {most} or less, or give a config \
             whose rope_scaling has YaRN"
        );
        return refuse(Field::Seq, problem);
    }
    if job.attention.is_some() {
        return refuse(Field::Attention, "is chosen by vLLM; leave it out");
    }
    match job.quantize {
        Some(Quantization::Nf4) if release.has_bitsandbytes() => {}
        Some(Quantization::Nf4 | Quantization::Int8) => {
            let problem = "needs bitsandbytes, of which vLLM had only nf4, and only until 0.27; use fp8, or an AWQ or GPTQ checkpoint";
            return refuse(Field::Quantize, problem);
        }
        Some(_) | None => {}
    }
    if vllm::has_fp8_cache(job.cache_dtype, model) && !vllm::reads_fp8_cache(model, gpu, job.text_only) {
        let asked = if job.cache_dtype.is_none() { ", as the checkpoint asks," } else { "" };
        let problem = format!(
            "fp8{asked} needs compute capability 8.9 for this model, which the card lacks; use 16-bit"
        );
        return refuse(Field::CacheDtype, problem);
    }
    if job.gpu_memory_utilization.is_some_and(|share| share.get() == 0.0) {
        return refuse(Field::GpuMemoryUtilization, "is 0; give a share of the card, such as 0.9");
    }
    if job.text_only && !release.can_skip_towers() {
        return refuse(Field::TextOnly, "needs vLLM 0.17 or later; leave it out");
    }
    let fewest = vllm::fewest_tokens_per_pass(model, job.text_only).max(job.max_num_seqs.unwrap_or(1));
    if job.max_num_batched_tokens.is_some_and(|tokens| tokens < fewest) {
        let problem = message![
            "must be at least ",
            Field::MaxNumSeqs,
            format!(", and hold a whole image or video for Gemma; use {fewest} or more")
        ];
        return refuse(Field::MaxNumBatchedTokens, problem);
    }
    Ok(())
}

/// Why this release cannot run the model on this card at all.
fn what_vllm_lacks(job: &Job, model: &Model, gpu: &Gpu, release: Release) -> Option<String> {
    if let Some((major, minor)) = gpu.compute_capability.filter(|&own| own < release.oldest_card()) {
        return Some(format!("has no kernels for this card's compute capability, {major}.{minor}"));
    }
    if gpu.is_apples() {
        return Some("does not run on Apple's GPUs".to_owned());
    }
    let is_fp32 = vllm::precision(job.precision, model, gpu) == Precision::Fp32;
    let what = match model.quantization_method() {
        _ if model.is_gguf() && !release.reads_gguf() => "does not read GGUF files",
        _ if model.family() == "mamba" && !release.has_mamba_1() => "no longer has Mamba",
        Some("bitsandbytes") if !release.has_bitsandbytes() => "no longer reads bitsandbytes checkpoints",
        _ if model.needs_ampere() && gpu.predates_ampere() => {
            "has no kernels for this checkpoint before Ampere"
        }
        method if is_fp32 && (method.is_some() || job.quantize == Some(Quantization::Fp8)) => {
            "would run this model in fp32 here, which quantized weights cannot"
        }
        _ => return None,
    };
    Some(what.to_owned())
}

/// The cards share out the inputs of each matrix that returns to the hidden size, and each needs whole groups
/// (`validate_fp8_block_shape` and its kin in `layers/quantization`).
fn check_groups(model: &Model, gpus: u64, release: Release) -> Result<(), Error> {
    let Some(footprint) = model.footprint() else { return Ok(()) };
    // The other methods' experts get smaller groups where they need them.
    let keeps_experts_groups = match model.quantization_method() {
        Some("fp8") => !release.refines_fp8_blocks(),
        method => method == Some("compressed-tensors"),
    };
    let is_split = |kind| kind == MatrixKind::Linear || kind == MatrixKind::Experts && keeps_experts_groups;
    let cut_group = |gpus: u64| {
        let mut split = model.quantized_groups().filter(|(matrix, _)| {
            gpus > 1 && is_split(matrix.kind) && matrix.out_features == footprint.hidden_size
        });
        split
            .find(|(matrix, group)| !(matrix.in_features / gpus).is_multiple_of(*group))
            .map(|(_, group)| group)
    };
    let Some(group) = cut_group(gpus) else { return Ok(()) };
    let most =
        (1..gpus).rfind(|&fewer| gpus.is_multiple_of(fewer) && cut_group(fewer).is_none()).unwrap_or(1);
    let problem = format!(
        "{gpus} would cut through the checkpoint's groups of {group} weights, which vLLM refuses; use {most}"
    );
    refuse(Field::Gpus, problem)
}

pub(super) fn check_llama_cpp(job: &Job, model: &Model) -> Result<(), Error> {
    let limits = [
        (Field::Batch, job.batch, llama_cpp::MOST_SLOTS, "sequences"),
        (Field::Gpus, job.gpus, llama_cpp::MOST_CARDS, "cards"),
    ];
    for (field, count, most, what) in limits {
        if count > most {
            return refuse(field, format!("is more {what} than llama.cpp takes; use {most} or fewer"));
        }
    }
    if !model.is_gguf() && !model.has_config() {
        let problem =
            "llama.cpp needs a GGUF, or the config of a family that memfit describes; give the model's GGUF";
        return refuse(Field::Engine, problem);
    }
    if job.quantize.is_some_and(|quantization| !quantization.is_for_gguf()) {
        return refuse(Field::Quantize, "is not one of llama.cpp's types; use one such as q4_k_m or q8_0");
    }
    if job.attention == Some(Attention::Sdpa) {
        return refuse(Field::Attention, "sdpa is PyTorch's; use flash, or eager for no flash attention");
    }
    if job.n_cpu_moe > Some(0) && model.footprint().is_some() && !model.has_experts() {
        let problem = message!["is for a model with experts, and this has none; use ", Field::NGpuLayers];
        return refuse(Field::NCpuMoe, problem);
    }
    if matches!(job.cache_dtype, Some(CacheDtype::Q8_0 | CacheDtype::Q4_0)) {
        check_quantized_cache(job, model)?;
    }
    Ok(())
}

fn check_quantized_cache(job: &Job, model: &Model) -> Result<(), Error> {
    const BLOCK: u64 = 32;
    if job.attention == Some(Attention::Eager) || model.family() == "grok" {
        return refuse(Field::CacheDtype, "needs flash attention in llama.cpp; use 16-bit");
    }
    let splits_a_block = |layer: &CacheLayer| match *layer {
        CacheLayer::KeyValue { key_value_dim: dim, .. } => !dim.is_multiple_of(2 * BLOCK),
        CacheLayer::Latent { dim } => !dim.is_multiple_of(BLOCK),
        CacheLayer::State { .. } => false,
    };
    if model.footprint().is_some_and(|footprint| footprint.layers.iter().any(splits_a_block)) {
        let problem = "needs heads whose size is a multiple of 32, which this model's are not; use 16-bit";
        return refuse(Field::CacheDtype, problem);
    }
    Ok(())
}
