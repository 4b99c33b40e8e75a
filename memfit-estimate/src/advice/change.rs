//! The things that can be changed about a job: what each one sets, and what it costs.

use crate::choice::{Attention, CacheDtype, Loss, Mode, Optimizer, Parallel, Precision, Quantization};
use crate::gpu::Gpu;
use crate::job::{Job, Setting};

/// One change to a job or its card.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Change {
    /// A training loop that keeps the loss, and not the model's other outputs.
    KeepOnlyLoss,
    /// Activation checkpointing.
    Checkpointing,
    /// A loss that never has all the logits.
    ChunkedLoss,
    /// FlashAttention 2.
    FlashAttention,
    /// Another optimizer.
    Optimizer(Optimizer),
    /// Fewer bits.
    Precision(Precision),
    /// A smaller batch. In training, accumulation makes up for it.
    Batch(u64),
    /// LoRA of this rank.
    Lora(u64),
    /// Frozen weights in 4 bits.
    Quantize,
    /// A served cache of fewer bits.
    Cache(CacheDtype),
    /// Shorter sequences.
    Seq(u64),
    /// Smaller images.
    Image([u64; 2]),
    /// A smaller crop around each animal, in SLEAP.
    Crop(u64),
    /// Frames that are scaled down by this factor, in SLEAP.
    InputScale(f64),
    /// Adapters on the queries and values alone.
    FewerAdapters,
    /// Sharding more, over the same cards.
    Sharding(Parallel),
    /// DeepSpeed's stage 3, with the optimizer in the host's memory.
    Offload,
    /// So many cards, over which the model is sharded.
    Cards(u64),
    /// A larger card.
    Card(Gpu),
}

/// Which of the tensors that do not depend on the batch a change can shrink, over all cards together. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shrinks {
    Nothing,
    OptimizerState,
    Gradients,
    Weights,
}

/// Whether more passes can make up for a smaller batch. sleap-nn has no setting for it.
pub(super) fn accumulates(job: &Job) -> bool {
    job.mode == Mode::Train && !is_sleap(job)
}

pub(super) fn is_sleap(job: &Job) -> bool {
    job.head.is_some_and(|head| head.is_sleap())
}

impl Change {
    /// What a user sets to make this change to `job`.
    pub fn settings(&self, job: &Job) -> Vec<Setting> {
        match *self {
            Self::KeepOnlyLoss => vec![Setting::KeepOutputs(false)],
            Self::Checkpointing => vec![Setting::Checkpointing(true)],
            Self::ChunkedLoss => vec![Setting::Loss(Loss::Chunked)],
            Self::FlashAttention => vec![Setting::Attention(Attention::Flash)],
            Self::Optimizer(optimizer) => vec![Setting::Optimizer(optimizer)],
            Self::Precision(precision) => vec![Setting::Precision(precision)],
            Self::Batch(batch) => {
                let passes = job.batch.saturating_mul(job.accumulate).div_ceil(batch.max(1));
                if accumulates(job) && passes != job.accumulate {
                    vec![Setting::Batch(batch), Setting::Accumulate(passes)]
                } else {
                    vec![Setting::Batch(batch)]
                }
            }
            Self::Lora(rank) => vec![Setting::LoraRank(rank)],
            Self::Quantize => vec![Setting::Quantize(Quantization::Nf4)],
            Self::Cache(dtype) => vec![Setting::CacheDtype(dtype)],
            Self::Seq(seq) => vec![Setting::Seq(seq)],
            Self::Image(size) => vec![Setting::Image(size)],
            Self::Crop(side) => vec![Setting::Crop(side)],
            Self::InputScale(scale) => vec![Setting::InputScale(scale)],
            Self::FewerAdapters => vec![Setting::LoraTargets(vec!["q_proj".to_owned(), "v_proj".to_owned()])],
            Self::Sharding(parallel) => vec![Setting::Parallel(parallel)],
            Self::Offload => vec![Setting::Parallel(Parallel::Zero3), Setting::OffloadOptimizer(true)],
            Self::Cards(gpus) => {
                let parallel = match job.parallel {
                    _ if job.mode == Mode::Serve => Parallel::Tensor,
                    None | Some(Parallel::Ddp) => Parallel::Fsdp,
                    Some(sharded) => sharded,
                };
                vec![Setting::Gpus(gpus), Setting::Parallel(parallel)]
            }
            Self::Card(ref gpu) => gpu.name.iter().cloned().map(Setting::Gpu).collect(),
        }
    }

    /// What it costs, in a few words.
    pub fn cost(&self) -> &'static str {
        match self {
            Self::KeepOnlyLoss => "free: write loss = model(**batch).loss, or del outputs",
            Self::Checkpointing => "about a third more computing",
            Self::ChunkedLoss => "needs Liger-Kernel",
            Self::FlashAttention => "needs the flash-attn package",
            Self::Optimizer(Optimizer::AdamWFused) => "the same updates, at no cost",
            Self::Optimizer(Optimizer::AdamW8bit) => "8-bit optimizer state, with bitsandbytes",
            Self::Optimizer(_) => "different updates",
            Self::Precision(Precision::AmpBf16 | Precision::AmpFp16) => "16-bit arithmetic, usually harmless",
            Self::Precision(Precision::Bf16 | Precision::Fp16) => "16-bit weights, which are less exact",
            Self::Precision(Precision::Fp32) => "slower",
            Self::Batch(_) => "fewer samples at a time",
            Self::Lora(_) => "trains only adapters",
            Self::Quantize => "slower, and slightly less accurate",
            Self::Cache(_) => "a slightly less accurate cache",
            Self::Seq(_) => "longer sequences are cut",
            Self::Image(_) | Self::InputScale(_) => "less detail",
            Self::Crop(_) => "each animal must still fit in the crop",
            Self::FewerAdapters => "the experts are not trained",
            Self::Sharding(_) => "more traffic between the cards",
            Self::Offload => "slow, and needs DeepSpeed and much host RAM",
            Self::Cards(_) => "more cards",
            Self::Card(_) => "another card",
        }
    }

    pub(super) fn shrinks(&self) -> Shrinks {
        match self {
            Self::KeepOnlyLoss
            | Self::Checkpointing
            | Self::ChunkedLoss
            | Self::FlashAttention
            | Self::Optimizer(Optimizer::AdamWFused)
            | Self::Batch(_)
            | Self::Cache(_)
            | Self::Seq(_)
            | Self::Image(_)
            | Self::Crop(_)
            | Self::InputScale(_)
            | Self::Card(_)
            | Self::Cards(_) => Shrinks::Nothing,
            Self::Optimizer(_) => Shrinks::OptimizerState,
            Self::Lora(_) => Shrinks::Gradients,
            Self::Precision(_) | Self::Quantize | Self::FewerAdapters | Self::Sharding(_) | Self::Offload => {
                Shrinks::Weights
            }
        }
    }
}
