//! The changes that are worth trying for a job.

use super::change::{Change, is_sleap};
use crate::choice::{
    Attention, CacheDtype, Engine, Head, Loss, Method, Mode, Optimizer, Parallel, Precision, Trainer,
};
use crate::gpu::Gpu;
use crate::job::Job;
use crate::model::Model;

const SHORTEST_SEQ: u64 = 128;
const SMALLEST_SIDE: u64 = 64;
/// The sides of a smaller image are multiples of this, as most networks' strides need.
const SIDE_STEP: u64 = 32;
/// The shares of an input's size to try, in 64ths: three quarters, a half, and so on.
const SHARES: [u64; 6] = [48, 32, 24, 16, 8, 4];

/// The changes that leave the model, its data and its cards as they are, the cheapest first.
pub(super) fn tweaks(model: &Model, job: &Job, gpu: &Gpu, smaller_batch: u64) -> Vec<Change> {
    // Of all these, sleap-nn has a setting for the batch alone.
    if is_sleap(job) {
        return vec![Change::Batch(smaller_batch)];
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
    let can_use_q8 = job.engine == Some(Engine::LlamaCpp) && job.cache_dtype != Some(CacheDtype::Q4_0);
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
        (Change::Cache(CacheDtype::Fp8), job.engine == Some(Engine::Vllm) && has_bf16),
        (Change::Cache(CacheDtype::Q8_0), can_use_q8),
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
