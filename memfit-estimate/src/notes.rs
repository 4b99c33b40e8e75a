//! Which notes a job and its card get.

use std::collections::BTreeSet;

use crate::choice::{Attention, Autocast, Engine, Head, Mode, Optimizer, Parallel, Precision};
use crate::gap::printable;
use crate::gpu::Gpu;
use crate::job::{EngineVersion, Job};
use crate::model::Model;
use crate::note::{Note, Unmeasured};
use crate::plan::Plan;
use crate::serve::vllm::Release;
use crate::step::MOST_DECODE_STEPS;

/// From so many tokens on, one pass over all prompts takes gigabytes.
const LONG_PASS: u64 = 8192;

fn unmeasured(job: &Job) -> impl Iterator<Item = Unmeasured> {
    let has_own_kernels = matches!(job.engine, Some(Engine::Vllm | Engine::LlamaCpp));
    let parts = [
        (Unmeasured::Vllm, job.engine == Some(Engine::Vllm)),
        (Unmeasured::LlamaCpp, job.engine == Some(Engine::LlamaCpp)),
        (Unmeasured::TensorParallel, job.parallel == Some(Parallel::Tensor) && !has_own_kernels),
        (Unmeasured::FlashAttention, job.attention == Some(Attention::Flash) && !has_own_kernels),
        (Unmeasured::Torchao, job.optimizer.is_some_and(Optimizer::is_from_torchao)),
        (Unmeasured::Zero, job.parallel.is_some_and(Parallel::is_deepspeed)),
    ];
    parts.into_iter().filter_map(|(part, applies)| applies.then_some(part))
}

pub(crate) fn is_approximate(job: &Job) -> bool {
    unmeasured(job).next().is_some()
}

pub(crate) fn for_job(model: &Model, job: &Job, plan: &Plan, gpu: &Gpu) -> Vec<Note> {
    let generation = gpu.compute_capability.map(|(major, _)| major);
    let uses_bf16 =
        matches!(job.precision, Precision::Bf16 | Precision::AmpBf16) || job.autocast == Some(Autocast::Bf16);
    let has_16_bit_sdpa = job.attention == Some(Attention::Sdpa) && job.computes_in_16_bits();
    let has_decimal_size =
        gpu.capacity_bytes.is_some_and(|bytes| bytes > 0 && bytes.is_multiple_of(1_000_000_000));
    let prefills_at_once = job.engine == Some(Engine::Transformers) && plan.head.predicts_next_token();
    let lacks_flash = gpu.predates_ampere() || !job.computes_in_16_bits();
    let has_grouped_sdpa =
        job.attention == Some(Attention::Sdpa) && !plan.padded && model.has_grouped_queries();
    let candidates = [
        (Note::DecodingCutShort(MOST_DECODE_STEPS), plan.tokens_fed_back() > MOST_DECODE_STEPS),
        (Note::UnknownCapability, generation.is_none() && job.engine != Some(Engine::LlamaCpp)),
        (Note::CudnnAttention, matches!(generation, Some(9 | 10)) && has_16_bit_sdpa),
        (Note::NoBf16, gpu.predates_ampere() && plan.runs_in_transformers() && uses_bf16),
        (
            Note::VllmInFp32,
            plan.server().is_some() && plan.precision == Precision::Fp32 && job.precision != Precision::Fp32,
        ),
        (
            Note::NewerEngine(EngineVersion::Vllm(Release::LATEST.0)),
            Release::of(job.engine_version) > Release::LATEST,
        ),
        (Note::DecimalSize, gpu.name.is_none() && has_decimal_size),
        (Note::ConvolutionWorkspaces, !model.description().is_transformer && !model.is_recorded()),
        (Note::LossWithoutHead, job.mode == Mode::Train && job.head == Some(Head::None)),
        (Note::TextAlone, model.has_tower() && job.mode != Mode::Serve && job.images.is_none()),
        (Note::ImageTokens(plan.picture.tokens), plan.picture.tokens > 0),
        (Note::RecordedTrainer, model.is_recorded() && job.trainer.is_some()),
        (Note::PlainDeltaRule, model.has_recurrence() && job.mode == Mode::Train),
        (Note::LongPrefill, prefills_at_once && plan.batch * plan.seq > LONG_PASS),
        (Note::OlderPyTorch, job.torch.is_none() && has_grouped_sdpa && lacks_flash),
        (
            Note::OlderTransformers,
            job.transformers.is_none() && !model.is_recorded() && job.fsdp_hooks_layer_inputs(),
        ),
        (Note::PagedOptimizer, job.optimizer.is_some_and(Optimizer::is_paged)),
        (Note::UnifiedMemory, gpu.unified_memory),
        (
            Note::MemoryFraction,
            plan.runs_in_transformers() && matches!(job.memory_fraction(), Ok(Some(..1.0))),
        ),
    ];

    let mut notes = model.notes(plan);
    notes.extend(unmeasured(job).map(Note::Approximate));
    notes.extend(candidates.into_iter().filter_map(|(note, applies)| applies.then_some(note)));
    notes
}

/// Only a trainer's job gets this far with such targets.
pub(crate) fn targets_not_found(job: &Job, found: &BTreeSet<usize>) -> Option<Note> {
    if job.trainer.is_none() || job.lora_targets.len() < 2 {
        return None;
    }
    let missing = job.lora_targets.iter().enumerate().filter(|(index, _)| !found.contains(index));
    let missing: Vec<String> = missing.map(|(_, target)| printable(target)).collect();
    (!missing.is_empty()).then_some(Note::TargetsNotFound(missing))
}
