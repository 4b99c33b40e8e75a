//! vLLM's defaults (`engine/arg_utils.py` and `config/model.py`), and the flags for what differs from them.

use super::release::Release;
use crate::arithmetic::product;
use crate::choice::{CacheDtype, Precision, Quantization};
use crate::gpu::Gpu;
use crate::model::Model;
use crate::nn::CacheLayer;
use crate::plan::{Plan, Server};
use crate::serve::{Vllm, words};

const GIB: u64 = 1 << 30;
/// The families whose numbers overflow in fp16.
const WITHOUT_FP16: [&str; 4] = ["gemma2", "gemma3", "gemma3_text", "glm4"];
/// Gemma 4's video: 32 frames, each of 70 tokens and 8 around them.
const GEMMA4_VIDEO_TOKENS: u64 = 2496;

/// The type that vLLM runs a model in, if it is `asked` for this one and can choose another.
pub(crate) fn precision(asked: Precision, model: &Model, gpu: &Gpu) -> Precision {
    let takes_fp16 = !WITHOUT_FP16.contains(&model.family());
    match (asked, gpu.predates_ampere(), takes_fp16) {
        (Precision::Bf16 | Precision::Fp16, true, false) => Precision::Fp32,
        (Precision::Bf16, true, true) => Precision::Fp16,
        (Precision::Fp16, false, false) => Precision::Bf16,
        _ => asked,
    }
}

/// Gemma attends to all of an image or a video at once, so one pass must hold it.
pub(crate) fn fewest_tokens_per_pass(model: &Model, text_only: bool) -> u64 {
    match (model.family(), model.processor().filter(|_| !text_only)) {
        ("gemma4", Some(processor)) => processor.largest().tokens.max(GEMMA4_VIDEO_TOKENS),
        ("gemma3", Some(processor)) => processor.largest().tokens,
        _ => 1,
    }
}

/// The type that the job `asked` for overrules the checkpoint's.
pub(crate) fn has_fp8_cache(asked: Option<CacheDtype>, model: &Model) -> bool {
    asked.map_or(model.asks_for_fp8_cache(), |dtype| dtype == CacheDtype::Fp8)
}

/// Before Ada only FlashInfer reads an fp8 cache, and it takes neither latents, nor the largest heads, nor attention
/// sinks, nor Gemma's images.
pub(crate) fn reads_fp8_cache(model: &Model, gpu: &Gpu, text_only: bool) -> bool {
    let is_plain = |layer: &CacheLayer| match *layer {
        CacheLayer::KeyValue { key_value_dim, .. } => [64, 128, 256].contains(&(key_value_dim / 2)),
        CacheLayer::Latent { .. } => false,
        CacheLayer::State { .. } => true,
    };
    let suits_flashinfer = model.footprint().is_none_or(|footprint| footprint.layers.iter().all(is_plain))
        && model.family() != "gpt_oss"
        && fewest_tokens_per_pass(model, text_only) == 1;
    gpu.has_fp8() || suits_flashinfer && !gpu.predates_ampere()
}

/// The server's own tokens in a pass and sequences, on this card.
pub(super) fn limits_for(gpu: &Gpu) -> [u64; 2] {
    let is_a100 = gpu.name.as_ref().is_some_and(|name| name.to_lowercase().contains("a100"));
    let is_gb10 = gpu.compute_capability == Some((12, 1));
    match gpu.capacity_bytes.unwrap_or(0).saturating_add(gpu.taken_bytes) / GIB {
        160.. => [16_384, 1024],
        70.. if !is_a100 && !is_gb10 => [8192, 1024],
        _ => [2048, 256],
    }
}

pub(super) fn tokens_per_pass(model: &Model, plan: &Plan, server: &Server, gpu: &Gpu, sequences: u64) -> u64 {
    let [usual, _] = limits_for(gpu);
    let own = usual.max(fewest_tokens_per_pass(model, server.text_only)).min(product(&[sequences, plan.seq]));
    server.tokens_per_pass.unwrap_or(own.max(sequences))
}

/// A default is left to vLLM, so the command is as short as an operator would write it.
pub(super) fn flags(sized: &Vllm, model: &Model, plan: &Plan, server: &Server, gpu: &Gpu) -> Vec<String> {
    let Vllm { gpu_memory_utilization, max_num_seqs, max_num_batched_tokens, .. } = *sized;
    let [usual_tokens, usual_sequences] = limits_for(gpu);
    let stored = model.stored_precision().filter(|&stored| stored != Precision::Fp32);
    let own_precision = precision(stored.unwrap_or(Precision::Bf16), model, gpu);
    let own_utilization = Release::of(server.version).utilization();
    let cache_dtype = match server.cache_dtype {
        Some(CacheDtype::Fp8) => Some("fp8"),
        // Only a checkpoint that asks for fp8 needs to be told otherwise.
        Some(_) if model.asks_for_fp8_cache() => Some(plan.precision.torch_name()),
        Some(_) | None => None,
    };
    let quantization = |kind| if kind == Quantization::Fp8 { "fp8" } else { "bitsandbytes" };
    words([
        Some(format!("--max-model-len {}", plan.seq)),
        (plan.gpus > 1).then(|| format!("--tensor-parallel-size {}", plan.gpus)),
        (server.gpu_memory_utilization.is_some() || gpu_memory_utilization != own_utilization)
            .then(|| format!("--gpu-memory-utilization {gpu_memory_utilization}")),
        (server.max_num_seqs.is_some() || max_num_seqs != usual_sequences)
            .then(|| format!("--max-num-seqs {max_num_seqs}")),
        // Not every release raises it by itself, for many sequences or for Gemma's videos.
        (server.tokens_per_pass.is_some() || max_num_batched_tokens > usual_tokens)
            .then(|| format!("--max-num-batched-tokens {max_num_batched_tokens}")),
        (plan.precision != own_precision).then(|| format!("--dtype {}", plan.precision.torch_name())),
        cache_dtype.map(|dtype| format!("--kv-cache-dtype {dtype}")),
        plan.quantize.map(|kind| format!("--quantization {}", quantization(kind))),
        (model.quantization_method() == Some("fbgemm_fp8"))
            .then(|| "--allow-deprecated-quantization".to_owned()),
        (server.text_only && model.has_tower()).then(|| "--language-model-only".to_owned()),
    ])
}
