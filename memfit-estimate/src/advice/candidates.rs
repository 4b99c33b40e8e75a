//! The changes that are worth trying for a job.

use super::change::{Change, is_sleap};
use crate::choice::{
    Attention, CacheDtype, Engine, Head, Loss, Method, Mode, Optimizer, Parallel, Precision, Quantization,
    Trainer,
};
use crate::job::{GpuLayers, Job, Probability};
use crate::model::Model;
use crate::report::Estimate;

/// Enough for a small team's server. vLLM's sampler and graphs then take an eighth of their usual size, or less.
const FEWER_SEQUENCES: u64 = 32;
/// The GGUFs that most repositories have, the largest first.
const USUAL_GGUFS: [Quantization; 6] = {
    use Quantization::{Iq4Xs, Q3KM, Q4KM, Q5KM, Q6K, Q8_0};
    [Q8_0, Q6K, Q5KM, Q4KM, Iq4Xs, Q3KM]
};
const SHORTEST_SEQ: u64 = 128;
const SMALLEST_SIDE: u64 = 64;
/// The sides of a smaller image are multiples of this, as most networks' strides need.
const SIDE_STEP: u64 = 32;
/// The shares of an input's size to try, in 64ths: three quarters, a half, and so on.
const SHARES: [u64; 6] = [48, 32, 24, 16, 8, 4];

/// The changes that leave the model, its data and its cards as they are, the cheapest first.
pub(super) fn tweaks(model: &Model, known: &Estimate, smaller_batch: u64) -> Vec<Change> {
    let Estimate { job, gpu, .. } = known;
    // Of all these, sleap-nn has a setting for the batch alone.
    if is_sleap(job) {
        return vec![Change::Batch(smaller_batch)];
    }
    if let Some(changes) = engine_tweaks(model, known, smaller_batch) {
        return changes;
    }
    let trains = job.mode == Mode::Train;
    let has_bf16 = !gpu.predates_ampere();
    let mixed = if has_bf16 { Precision::AmpBf16 } else { Precision::AmpFp16 };
    let half = if has_bf16 { Precision::Bf16 } else { Precision::Fp16 };
    let upcasts = job.upcast_trained && job.lora_rank.is_none();
    let has_fp32_weights = upcasts || !matches!(job.precision, Precision::Bf16 | Precision::Fp16);
    // Training all weights in fp16 does not converge.
    let half_is_safe = has_bf16 || !trains || job.lora_rank.is_some();
    let uses_adamw = matches!(job.optimizer, Some(Optimizer::AdamW | Optimizer::AdamWFused));
    let adapts_experts = trains && model.adapts_experts(&job.lora_targets);
    // Only SFT takes its loss from the model, where a kernel can replace it.
    let has_whole_logits =
        job.loss == Some(Loss::Full) && job.method.is_none_or(|method| method == Method::Sft);
    let is_axolotl = job.trainer == Some(Trainer::Axolotl);
    let has_second_model = job.method.is_some_and(Method::has_reference) && job.lora_rank.is_none();
    // FSDP's shards and an offloaded optimizer are not bitsandbytes' to update.
    let can_page = job.trainer.is_some() && job.parallel.is_none_or(|parallel| parallel == Parallel::Ddp);
    let is_pipeline = job.head == Some(Head::Diffusion);

    let candidates = [
        (Change::Optimizer(Optimizer::AdamWFused), job.optimizer == Some(Optimizer::AdamW)),
        (Change::KeepOnlyLoss, trains),
        (Change::VaeSlicing, is_pipeline && job.batch > 1),
        (Change::CacheLatents, is_pipeline),
        (Change::OffloadEvalLogits, job.eval_samples.is_some()),
        (Change::EvalBatch(1), job.eval_batch.is_some()),
        (Change::Batch(smaller_batch), true),
        (Change::PrecomputeReference, has_second_model),
        (Change::Precision(mixed), trains && !job.computes_in_16_bits()),
        (Change::Checkpointing, true),
        (Change::VaeTiling, is_pipeline && !job.cache_latents),
        (Change::OffloadModels, is_pipeline && !trains),
        (Change::Sharding(Parallel::Fsdp), job.parallel == Some(Parallel::Ddp)),
        (Change::Sharding(Parallel::Zero3), matches!(job.parallel, Some(Parallel::Zero1 | Parallel::Zero2))),
        (Change::FewerAdapters, adapts_experts),
        (Change::ChunkedLoss, has_whole_logits && (!is_axolotl || job.liger)),
        (Change::CutLoss, has_whole_logits && is_axolotl && !job.liger),
        (Change::Liger, job.trainer == Some(Trainer::Trl)),
        (Change::FlashAttention, job.padded || job.packing || job.attention == Some(Attention::Eager)),
        (Change::Optimizer(Optimizer::AdamW8bit), uses_adamw),
        (Change::Precision(half), has_fp32_weights && half_is_safe),
        (Change::FreezeTower, job.images > Some(0)),
        (Change::OffloadActivations, job.trainer.is_some()),
        (Change::Optimizer(Optimizer::PagedAdamW8bit), can_page && job.lora_rank.is_none()),
    ];
    candidates.into_iter().filter_map(|(change, applies)| applies.then_some(change)).collect()
}

/// The same for vLLM and llama.cpp. `None` for any other job.
fn engine_tweaks(model: &Model, known: &Estimate, smaller_batch: u64) -> Option<Vec<Change>> {
    let Estimate { job, gpu, serving, .. } = known;
    let serving = serving.as_ref()?;
    let half = (Change::Precision(Precision::Bf16), job.precision == Precision::Fp32);
    let candidates = if let Some(vllm) = &serving.vllm {
        let highest = vllm.highest_utilization.filter(|&highest| highest != vllm.gpu_memory_utilization);
        let sequences = FEWER_SEQUENCES.max(job.batch);
        let others = [
            (Change::MaxNumSeqs(sequences), sequences < vllm.max_num_seqs || job.batch > vllm.max_num_seqs),
            (Change::Cache(CacheDtype::Fp8), !vllm.has_fp8_cache && gpu.has_fp8()),
            half,
            (Change::TextOnly, model.has_tower()),
        ];
        let utilization = highest.and_then(Probability::new).map(|share| (Change::Utilization(share), true));
        utilization.into_iter().chain(others).collect()
    } else {
        vec![
            (Change::FlashKernel, true),
            (Change::Batch(smaller_batch), true),
            (Change::Cache(CacheDtype::Q8_0), job.cache_dtype != Some(CacheDtype::Q4_0)),
            half,
            (Change::TextOnly, serving.llama_cpp.as_ref()?.projector_bytes.is_some()),
        ]
    };
    Some(candidates.into_iter().filter_map(|(change, applies)| applies.then_some(change)).collect())
}

/// The quantizations that are smaller than the job's own, the largest first.
pub(super) fn quantizations(job: &Job) -> Vec<Quantization> {
    match job.engine {
        Some(Engine::Vllm) => vec![Quantization::Fp8],
        Some(Engine::LlamaCpp) => {
            // They are declared from the largest to the smallest.
            let is_smaller = |&other: &Quantization| job.quantize.is_none_or(|own| other as u8 > own as u8);
            USUAL_GGUFS.into_iter().filter(is_smaller).collect()
        }
        Some(Engine::Transformers) | None => vec![Quantization::Nf4],
    }
}

/// llama.cpp's best split, if the job does not have it.
pub(super) fn split(known: &Estimate) -> Option<Change> {
    let llama_cpp = known.llama_cpp()?;
    let best = llama_cpp.best_split.as_ref()?;
    let is_whole = best.n_gpu_layers == llama_cpp.layers;
    let n_gpu_layers = if is_whole { GpuLayers::All } else { GpuLayers::Last(best.n_gpu_layers) };
    Some(Change::Split { n_gpu_layers, n_cpu_moe: best.n_cpu_moe })
}

/// Shorter sequences or smaller images, the largest first.
pub(super) fn smaller_inputs(job: &Job) -> Vec<Change> {
    let shrunk = |share: u64| {
        if let Some(seq) = job.seq {
            let shorter = seq * share / 64;
            return (shorter >= SHORTEST_SEQ).then_some(Change::Seq(shorter));
        }
        let smaller = job.image?.map(|side| side * share / 64 / SIDE_STEP * SIDE_STEP);
        smaller.iter().all(|&side| side >= SMALLEST_SIDE).then_some(Change::Image(smaller))
    };
    SHARES.into_iter().filter_map(shrunk).collect()
}
