//! The things that can be changed about a job: what each one sets, and what it costs.

use crate::choice::{
    Attention, Autocast, CacheDtype, Head, Loss, Mode, Optimizer, Parallel, Precision, Quantization, Trainer,
};
use crate::gpu::Gpu;
use crate::job::{GpuLayers, Job, Probability, Setting};
use crate::plan::ALL_LINEAR;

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
    /// The same with no logits at all, as axolotl has it.
    CutLoss,
    /// Liger-Kernel's norms, RoPE and gated activation.
    Liger,
    /// The inputs of checkpointed layers in the host's memory.
    OffloadActivations,
    /// Evaluation in batches of this size.
    EvalBatch(u64),
    /// Evaluation that moves each batch's logits to the host.
    OffloadEvalLogits,
    /// The reference model's scores before training, so that it is not kept.
    PrecomputeReference,
    /// FlashAttention 2.
    FlashAttention,
    /// A pipeline's images and prompts, encoded before training.
    CacheLatents,
    /// Each of a pipeline's frozen networks on the card only while it runs.
    OffloadModels,
    /// A VAE that takes one image at a time.
    VaeSlicing,
    /// A VAE that takes an image in tiles.
    VaeTiling,
    /// A tower for images that is not trained.
    FreezeTower,
    /// Another optimizer.
    Optimizer(Optimizer),
    /// Fewer bits.
    Precision(Precision),
    /// A smaller batch. In training, accumulation makes up for it.
    Batch(u64),
    /// LoRA of this rank.
    Lora(u64),
    /// Frozen weights of fewer bits.
    Quantize(Quantization),
    /// A server that leaves out the model's tower or projector.
    TextOnly,
    /// vLLM with room to sample for only so many sequences.
    MaxNumSeqs(u64),
    /// vLLM with another share of the card.
    Utilization(Probability),
    /// llama.cpp with flash attention.
    FlashKernel,
    /// llama.cpp with a part of the model in the host's memory.
    Split {
        /// The layers on the cards.
        n_gpu_layers: GpuLayers,
        /// The first layers, whose experts are on the host.
        n_cpu_moe: u64,
    },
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
    /// Sharding, with the optimizer in the host's memory. A trainer keeps the weights there too.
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

/// Whether more passes can make up for a smaller batch. sleap-nn has no setting for it, and a contrastive loss
/// compares the examples of one pass.
pub(super) fn accumulates(job: &Job) -> bool {
    job.mode == Mode::Train && !is_sleap(job) && job.head != Some(Head::Contrastive)
}

pub(super) fn is_sleap(job: &Job) -> bool {
    job.head.is_some_and(|head| head.is_sleap())
}

impl Change {
    /// What a user sets to make this change to `job`.
    pub fn settings(&self, job: &Job) -> Vec<Setting> {
        job.trainer
            .and_then(|trainer| self.settings_under(trainer, job))
            .unwrap_or_else(|| self.plain_settings(job))
    }

    /// The settings of each of these in turn. A later one overrules an earlier one, which is then left out.
    pub(super) fn settings_of_all(changes: &[Self], job: &Job) -> Vec<Setting> {
        let mut job = job.clone();
        let mut all: Vec<Setting> = Vec::new();
        for change in changes {
            let settings = change.settings(&job);
            job = job.with(&settings.iter().cloned().collect());
            all.retain(|earlier| settings.iter().all(|later| later.field() != earlier.field()));
            all.extend(settings);
        }
        all
    }

    /// Those that differ under a `trainer`, where one key may set several things.
    fn settings_under(&self, trainer: Trainer, job: &Job) -> Option<Vec<Setting>> {
        let sharding = || match job.parallel {
            Some(parallel) if parallel.is_fsdp() => Vec::new(),
            Some(Parallel::Zero3) if !matches!(self, Self::Offload) => Vec::new(),
            _ => {
                let mut settings = trainer.sharding();
                // bitsandbytes' optimizers cannot update FSDP's shards.
                let pages = job.optimizer.is_some_and(Optimizer::is_paged);
                if pages && settings.contains(&Setting::Parallel(Parallel::Fsdp)) {
                    settings.push(Setting::Optimizer(Optimizer::AdamWFused));
                }
                settings
            }
        };
        Some(match *self {
            Self::ChunkedLoss if trainer != Trainer::Axolotl => {
                vec![Setting::Loss(Loss::Chunked), Setting::Liger(true)]
            }
            Self::Precision(Precision::AmpBf16) => vec![Setting::Autocast(Autocast::Bf16)],
            Self::Precision(Precision::AmpFp16) => vec![Setting::Autocast(Autocast::Fp16)],
            Self::Precision(Precision::Bf16) if trainer == Trainer::LlamaFactory => {
                vec![Setting::UpcastTrained(false)]
            }
            Self::Precision(Precision::Bf16) if trainer == Trainer::Axolotl => {
                vec![Setting::Precision(Precision::Bf16), Setting::Autocast(Autocast::Bf16)]
            }
            Self::Lora(rank) => {
                vec![Setting::LoraRank(rank), Setting::LoraTargets(vec![ALL_LINEAR.to_owned()])]
            }
            Self::Sharding(_) => sharding(),
            Self::Offload => {
                let mut settings = sharding();
                let is_zero = settings.contains(&Setting::Parallel(Parallel::Zero3));
                settings.extend(is_zero.then_some(Setting::OffloadOptimizer(true)));
                settings.push(Setting::OffloadParams(true));
                settings
            }
            Self::Cards(gpus) => {
                let mut settings = [vec![Setting::Gpus(gpus)], sharding()].concat();
                // Its launcher for several cards sets this.
                let expands = trainer == Trainer::LlamaFactory && !job.expandable_segments;
                settings.extend(expands.then_some(Setting::ExpandableSegments(true)));
                // Each card takes its share of the step's batch, as far as that can be divided.
                let share = job.effective_batch().div_ceil(gpus);
                let batch =
                    (1..=job.batch.min(share)).rev().find(|&batch| share.is_multiple_of(batch)).unwrap_or(1);
                settings.extend((batch != job.batch).then_some(Setting::Batch(batch)));
                settings
                    .extend((share / batch != job.accumulate).then_some(Setting::Accumulate(share / batch)));
                settings
            }
            _ => return None,
        })
    }

    fn plain_settings(&self, job: &Job) -> Vec<Setting> {
        match *self {
            Self::CutLoss => vec![Setting::Loss(Loss::Cut)],
            Self::Liger => vec![Setting::Liger(true)],
            Self::OffloadActivations => vec![Setting::OffloadActivations(true)],
            Self::EvalBatch(batch) => vec![Setting::EvalBatch(batch)],
            Self::OffloadEvalLogits => vec![Setting::EvalSamples(1)],
            Self::PrecomputeReference => vec![Setting::PrecomputeReference(true)],
            Self::KeepOnlyLoss => vec![Setting::KeepOutputs(false)],
            Self::Checkpointing => vec![Setting::Checkpointing(true)],
            Self::ChunkedLoss => vec![Setting::Loss(Loss::Chunked)],
            Self::FlashAttention | Self::FlashKernel => vec![Setting::Attention(Attention::Flash)],
            Self::CacheLatents => vec![Setting::CacheLatents(true)],
            Self::OffloadModels => vec![Setting::OffloadModels(true)],
            Self::VaeSlicing => vec![Setting::VaeSlicing(true)],
            Self::VaeTiling => vec![Setting::VaeTiling(true)],
            Self::FreezeTower => vec![Setting::FreezeTower(true)],
            Self::Optimizer(optimizer) => vec![Setting::Optimizer(optimizer)],
            Self::Precision(precision) => vec![Setting::Precision(precision)],
            Self::Batch(batch) => {
                let batch = batch.min(job.batch.saturating_mul(job.accumulate));
                let passes = job.batch.saturating_mul(job.accumulate).div_ceil(batch.max(1));
                if accumulates(job) && passes != job.accumulate {
                    vec![Setting::Batch(batch), Setting::Accumulate(passes)]
                } else {
                    vec![Setting::Batch(batch)]
                }
            }
            Self::Lora(rank) => vec![Setting::LoraRank(rank)],
            Self::Quantize(quantization) => vec![Setting::Quantize(quantization)],
            Self::TextOnly => vec![Setting::TextOnly(true)],
            Self::MaxNumSeqs(count) => vec![Setting::MaxNumSeqs(count)],
            Self::Utilization(share) => vec![Setting::GpuMemoryUtilization(share)],
            Self::Split { n_gpu_layers, n_cpu_moe } => {
                let layers =
                    (Some(n_gpu_layers) != job.n_gpu_layers).then_some(Setting::NGpuLayers(n_gpu_layers));
                let experts =
                    (n_cpu_moe != job.n_cpu_moe.unwrap_or(0)).then_some(Setting::NCpuMoe(n_cpu_moe));
                layers.into_iter().chain(experts).collect()
            }
            Self::Cards(gpus) if job.mode == Mode::Serve => vec![Setting::Gpus(gpus)],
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
            Self::ChunkedLoss | Self::Liger => "needs Liger-Kernel",
            Self::CutLoss => "needs the cut-cross-entropy package",
            Self::OffloadActivations => "slower, and needs host RAM",
            Self::EvalBatch(_) => "slower evaluation",
            Self::OffloadEvalLogits => "the logits take host RAM instead",
            Self::PrecomputeReference => "one more pass over the data first",
            Self::FlashAttention => "needs the flash-attn package",
            Self::CacheLatents => "encode the images and prompts first; no random crops",
            Self::OffloadModels => "enable_model_cpu_offload(); slower, and needs host RAM",
            Self::VaeSlicing => "vae.enable_slicing(); a little slower",
            Self::VaeTiling => "vae.enable_tiling(); tiles may differ slightly in tone",
            Self::FreezeTower => "the tower for images is not trained",
            Self::Optimizer(Optimizer::AdamWFused) => "the same updates, at no cost",
            Self::Optimizer(Optimizer::AdamW8bit) => "8-bit optimizer state, with bitsandbytes",
            Self::Optimizer(Optimizer::PagedAdamW8bit) => {
                "8-bit optimizer state that spills to host RAM, which is slow"
            }
            Self::Optimizer(_) => "different updates",
            Self::Precision(Precision::AmpBf16 | Precision::AmpFp16) => "16-bit arithmetic, usually harmless",
            Self::Precision(Precision::Bf16 | Precision::Fp16) => "16-bit weights, which are less exact",
            Self::Precision(Precision::Fp32) => "slower",
            Self::Batch(_) => "fewer samples at a time",
            Self::Lora(_) => "trains only adapters",
            Self::Quantize(Quantization::Nf4 | Quantization::Int8) => "slower, and slightly less accurate",
            Self::Quantize(Quantization::Fp8) => "slightly less accurate",
            Self::Quantize(_) => "a smaller GGUF, which is less accurate",
            Self::TextOnly => "no images or sound",
            Self::MaxNumSeqs(_) => "the most requests at once",
            Self::Utilization(_) => "vLLM's share of the card",
            Self::FlashKernel => "usually faster too",
            Self::Split { .. } => "slower, and needs host RAM",
            Self::Cache(_) => "a slightly less accurate cache",
            Self::Seq(_) => "longer sequences are cut",
            Self::Image(_) | Self::InputScale(_) => "less detail",
            Self::Crop(_) => "each animal must still fit in the crop",
            Self::FewerAdapters => "the experts are not trained",
            Self::Sharding(_) => "more traffic between the cards",
            Self::Offload => "slow, and needs much host RAM",
            Self::Cards(_) => "more cards",
            Self::Card(_) => "another card",
        }
    }

    pub(super) fn shrinks(&self) -> Shrinks {
        match self {
            Self::KeepOnlyLoss
            | Self::Checkpointing
            | Self::ChunkedLoss
            | Self::CutLoss
            | Self::Liger
            | Self::OffloadActivations
            | Self::EvalBatch(_)
            | Self::OffloadEvalLogits
            | Self::FlashAttention
            | Self::FlashKernel
            | Self::MaxNumSeqs(_)
            | Self::Utilization(_)
            | Self::VaeSlicing
            | Self::VaeTiling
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
            Self::Lora(_) | Self::FreezeTower => Shrinks::Gradients,
            Self::PrecomputeReference | Self::CacheLatents | Self::OffloadModels => Shrinks::Weights,
            Self::Precision(_)
            | Self::Quantize(_)
            | Self::TextOnly
            | Self::Split { .. }
            | Self::FewerAdapters
            | Self::Sharding(_)
            | Self::Offload => Shrinks::Weights,
        }
    }
}
