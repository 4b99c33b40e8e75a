//! Where an estimate is less sure than usual, or not what its reader may expect.

use crate::step::MOST_DECODE_STEPS;
use crate::{Attention, Engine, Gap, Gpu, Head, Job, Loss, Mode, Model, Parallel, Precision};

/// From so many tokens on, one pass over all prompts takes gigabytes.
const LONG_PASS: u64 = 8192;

/// The parts of a job that were never measured.
fn unmeasured(job: &Job) -> impl Iterator<Item = &'static str> {
    let parts = [
        (
            job.engine == Some(Engine::Vllm),
            "Approximate: this follows the source of vLLM 0.35, and is unmeasured. Its CUDA graphs must fit in the headroom.",
        ),
        (
            job.engine == Some(Engine::LlamaCpp),
            "Approximate: the working memory follows llama.cpp's graph, and is unmeasured on a GPU.",
        ),
        (
            job.parallel == Some(Parallel::Tensor),
            "Approximate: the weights are taken to be shared out evenly.",
        ),
        (
            job.expandable_segments,
            "Approximate: expandable segments follow PyTorch's documented rules, and are unmeasured.",
        ),
        (
            job.attention == Some(Attention::Flash),
            "Approximate: FlashAttention 2 follows its source, and is unmeasured. Padding is counted as tokens.",
        ),
        (
            job.loss == Some(Loss::Chunked),
            "Approximate: the chunked loss follows the source of Liger-Kernel 0.8. Liger's other kernels save more.",
        ),
        (
            job.parallel.is_some_and(Parallel::is_deepspeed),
            "Approximate: ZeRO follows the source of DeepSpeed 0.20, with buckets of 500M values, and is unmeasured.",
        ),
    ];
    parts.into_iter().filter_map(|(applies, note)| applies.then_some(note))
}

pub(crate) fn is_approximate(job: &Job) -> bool {
    unmeasured(job).next().is_some()
}

pub(crate) fn too_high(gap: &Gap) -> String {
    format!("The job needs less than this. Not modelled: {}.", gap.what)
}

pub(crate) fn for_job(model: &Model, job: &Job, gpu: &Gpu) -> Vec<String> {
    let mut notes = model.notes(job);
    let mut note_if = |applies: bool, note: &str| notes.extend(applies.then(|| note.to_owned()));
    let major = gpu.compute_capability.map(|(major, _)| major);

    unmeasured(job).for_each(|note| note_if(true, note));

    note_if(
        job.mode == Mode::Generate && job.tokens_fed_back() > MOST_DECODE_STEPS,
        &format!(
            "Of the decoding steps, at most {MOST_DECODE_STEPS} were simulated, the last among them. \
             The allocated peak holds; the reserved one is approximate."
        ),
    );
    note_if(
        major.is_none() && job.engine != Some(Engine::LlamaCpp),
        "This card has no known CUDA compute capability. It is taken to run an A100's kernels, which is unmeasured.",
    );
    note_if(
        matches!(major, Some(9 | 10))
            && job.attention == Some(Attention::Sdpa)
            && job.precision != Precision::Fp32,
        "On this card PyTorch often picks cuDNN's attention. It keeps the same tensors as the kernel named \
         here, but its workspace is unmeasured.",
    );
    note_if(
        gpu.predates_ampere()
            && job.engine.is_none_or(|engine| engine == Engine::Transformers)
            && matches!(job.precision, Precision::Bf16 | Precision::AmpBf16),
        "This card has no bf16 hardware: it runs slowly, and attention is quadratic. Prefer fp16, or amp-fp16 in training.",
    );
    note_if(
        gpu.name.is_none()
            && gpu.capacity_bytes.is_some_and(|bytes| bytes > 0 && bytes.is_multiple_of(1_000_000_000)),
        "The card's size is in decimal GB. The figure on a card's box is nearer to GiB, which is 7% more.",
    );
    note_if(
        model.channels().is_some() && !model.description().is_transformer,
        "cuDNN's workspaces for convolutions are not counted. PyTorch makes do with less when memory is short.",
    );
    note_if(
        job.mode == Mode::Train && job.head == Some(Head::None),
        "With no head, the loss is taken to start from one vector for each sequence.",
    );
    note_if(
        job.engine == Some(Engine::Transformers)
            && job.head == Some(Head::CausalLm)
            && job.batch * job.tokens() > LONG_PASS,
        "transformers reads all prompts in one pass. With `engine` vllm they are read in pieces, which takes less.",
    );
    note_if(
        gpu.unified_memory,
        "This card shares the host's RAM, so the system, Python and the data loaders take from it too.",
    );
    note_if(
        matches!(job.memory_fraction(), Ok(Some(..1.0))),
        "PYTORCH_CUDA_ALLOC_CONF lets the job have only a fraction of the card. The rest is shown as withheld.",
    );
    notes
}
