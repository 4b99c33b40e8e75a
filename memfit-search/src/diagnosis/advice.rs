//! From the way a job ended to a reason in words, and to remedies that fit.

use super::context::Context;
use super::ending::{Ending, classify};
use super::findings::{Finding, Findings};
use super::remedy::Remedy::{self, *};
use super::rules::Hint;
use super::sizes::Card;
use super::verdict::{Cause, Diagnosis, Exit};

/// A request of this size on the host is more likely a whole data set than a batch.
const HUGE_ARRAY: u64 = 8 << 30;
/// A single request of this size is a hundred large cards' worth, which a batch seldom explains.
const ABSURD_REQUEST: u64 = 8 << 40;

struct Advice {
    reason: &'static str,
    remedies: Vec<Remedy>,
    smaller_batch_may_help: bool,
}

impl Advice {
    fn new(reason: &'static str, remedies: &[Remedy]) -> Self {
        Self { reason, remedies: remedies.into(), smaller_batch_may_help: remedies.contains(&SmallerBatch) }
    }

    /// A smaller batch is not the remedy here, but it does free some memory.
    fn or_a_smaller_batch(self) -> Self {
        Self { smaller_batch_may_help: true, ..self }
    }
}

pub(super) fn diagnose(found: &Findings, exit: Exit) -> Diagnosis {
    let (ending, finding) = classify(found, exit);
    // Status 0 decides the cause, but the user should hear of an OOM that it may hide.
    let hidden = if ending == Ending::Succeeded { found.oom.as_ref() } else { None };
    let finding = finding.or(hidden);
    let requested = finding.and_then(Finding::requested);
    let mut context = finding.map(|finding| finding.context.clone()).unwrap_or_default();
    // A kill is reported from outside, often in another log than the job's last words.
    if requested.is_none()
        && matches!(ending, Ending::Killed | Ending::KilledByKernel | Ending::Oom(Cause::HostOom))
    {
        context.join(&found.context);
    }
    let card = match (ending, finding.zip(requested)) {
        (Ending::Oom(Cause::GpuOom), Some((finding, bytes))) => Card::read(&finding.message(), bytes),
        _ => Card::default(),
    };
    let advice = match hidden {
        Some(_) => Advice::new(
            "The exit status is 0, but the log shows that memory ran out, with no sign that the job recovered. A script or a pipeline exits with the status of its last command, which can hide a failure.",
            &[],
        ),
        None => advise(ending, &context, &card, requested),
    };
    Diagnosis {
        cause: cause_of(ending),
        reason: advice.reason,
        requested_bytes: requested,
        held_by_others_bytes: card.held_by_others,
        line: finding.map(|finding| finding.line.clone()),
        log: finding.map(|finding| finding.log),
        smaller_batch_may_help: advice.smaller_batch_may_help,
        is_worth_retrying: advice.smaller_batch_may_help && ending != Ending::Killed,
        remedies: advice.remedies,
    }
}

fn cause_of(ending: Ending) -> Cause {
    match ending {
        Ending::Oom(cause) => cause,
        Ending::KilledByKernel => Cause::HostOom,
        Ending::Killed | Ending::BusError => Cause::MaybeOom,
        _ => Cause::NotOom,
    }
}

fn advise(ending: Ending, context: &Context, card: &Card, requested: Option<u64>) -> Advice {
    match ending {
        Ending::Oom(Cause::GpuOom | Cause::HostOom) if requested >= Some(ABSURD_REQUEST) => Advice::new(
            "One request asked for far more memory than any machine has, which points to a wrong shape or index.",
            &[CheckShapes],
        )
        .or_a_smaller_batch(),
        Ending::Oom(Cause::GpuOom) => for_gpu(context, card, requested),
        Ending::Oom(Cause::HostOom) if context.is_loading() => {
            for_host("The host ran out of memory while the model was loading.", context, requested)
        }
        Ending::Oom(Cause::HostOom) => for_host("The host ran out of memory.", context, requested),
        Ending::Oom(Cause::ShmExhausted) => {
            Advice::new("Shared memory (/dev/shm) ran out.", &[MoreSharedMemory, FewerWorkers])
        }
        Ending::Oom(_) => for_doubtful_error(context),
        Ending::KilledByKernel if context.is_loading() => for_host(
            "The kernel killed a process of the job for lack of host memory, while the model was loading.",
            context,
            None,
        ),
        Ending::KilledByKernel => {
            for_host("The kernel killed a process of the job for lack of host memory.", context, None)
        }
        Ending::Killed if context.shows(Hint::WithinLimit) => {
            let reason = "A process was killed, but not at its container's memory limit. Either the whole host ran out, or somebody stopped it.";
            let mut advice = for_host(reason, context, None);
            advice.remedies.retain(|&remedy| remedy != MoreHostMemory);
            advice.remedies.insert(0, AskTheHost);
            advice
        }
        Ending::Killed => {
            let reason = if context.is_loading() {
                "A process was killed while the model was loading. That is most often the kernel, for lack of host memory."
            } else {
                "A process was killed. The kernel does that for lack of host memory, but so do people and schedulers."
            };
            let mut advice = for_host(reason, context, None);
            advice.remedies.insert(0, AskTheKernel);
            advice
        }
        Ending::BusError => Advice::new(
            "A process died of a bus error. A full /dev/shm causes that, but so does a mapped file that was cut short.",
            &[MoreSharedMemory, FewerWorkers],
        ),
        Ending::BatchTooLarge => Advice::new(
            "A tensor exceeded a GPU kernel's size limit. More memory would not help, but a smaller batch may.",
            &[SmallerBatch],
        ),
        Ending::BatchTooSmall => {
            Advice::new("The batch is too small for this model to train on.", &[LargerBatch])
        }
        Ending::KilledByAnother => Advice::new(
            "The kernel killed nothing for lack of memory, so a person or a program ended the job.",
            &[],
        ),
        Ending::Stopped => Advice::new("The log gives a reason other than memory.", &[]),
        Ending::Unrelated => {
            Advice::new("The job failed with an error that has nothing to do with memory.", &[])
        }
        Ending::Succeeded => Advice::new("The job succeeded.", &[]),
        Ending::Unexplained => Advice::new("Nothing points to a lack of memory.", &[]),
    }
}

/// The flags of the serving engine that was running, if one was.
fn engine_flags(context: &Context) -> Option<Remedy> {
    // Each comes before the engines whose code it uses.
    let engines = [
        (Hint::Sglang, SglangFlags),
        (Hint::Tgi, TgiFlags),
        (Hint::Vllm, VllmFlags),
        (Hint::Ollama, OllamaOptions),
        (Hint::LlamaCpp, LlamaCppFlags),
    ];
    engines.into_iter().find(|&(hint, _)| context.shows(hint)).map(|(_, flags)| flags)
}

/// Whether the engine with these flags divides a model between the card and the host.
fn can_offload(flags: &Remedy) -> bool {
    matches!(flags, LlamaCppFlags | OllamaOptions)
}

fn for_gpu(context: &Context, card: &Card, requested: Option<u64>) -> Advice {
    const PLAIN: &str = "The GPU ran out of memory.";
    const SHARED: &str = "The GPU ran out of memory, and other processes hold much of it.";
    const LOADING: &str = "The GPU ran out of memory while the model was loading, before any batch.";
    let engine = engine_flags(context);
    let is_outside_batch = !context.shows(Hint::Batch);
    let is_unpickling = context.shows(Hint::Unpickling) && is_outside_batch;

    if context.shows(Hint::CardTaken) {
        let reason = "The server is set to take more GPU memory than is free.";
        Advice::new(reason, &[FreeTheCard, SmallerShare])
    } else if context.shows(Hint::NewContext) && is_outside_batch && requested.is_none() {
        let reason = "The GPU was already full when this process started. Other processes hold its memory.";
        Advice::new(reason, &[FreeTheCard])
    } else if is_unpickling && card.held_by_others.is_none() {
        let reason = "The GPU ran out of memory while torch.load was loading a checkpoint onto it.";
        Advice::new(reason, &[LoadOnCpu, FreeTheCard])
    } else if context.shows(Hint::NoRoomForCache) {
        let remedy = match engine {
            Some(VllmFlags) => VllmCacheFlags,
            Some(SglangFlags) => SglangCacheFlags,
            other => other.unwrap_or(SmallerContext),
        };
        Advice::new("The GPU has too little room for the KV cache beside the model.", &[remedy, SmallerModel])
    } else if card.held_by_others.is_some() {
        match (context.is_loading(), card.others_hold_most) {
            _ if is_unpickling => Advice::new(SHARED, &[FreeTheCard, LoadOnCpu]),
            (true, _) => Advice::new(SHARED, &[FreeTheCard, SmallerModel]),
            (false, false) if engine.is_none() => Advice::new(SHARED, &[FreeTheCard, SmallerBatch]),
            (false, _) => Advice::new(SHARED, &[FreeTheCard]).or_a_smaller_batch(),
        }
    } else if context.is_loading() {
        let offload = engine.filter(can_offload);
        Advice::new(LOADING, &Vec::from_iter(offload.into_iter().chain([SmallerModel, FreeTheCard])))
    } else if let Some(flags) = engine {
        Advice::new(PLAIN, &[flags, FreeTheCard]).or_a_smaller_batch()
    } else if card.is_held_outside_pytorch {
        let reason = "The GPU ran out of memory, and this process holds much of it outside PyTorch.";
        Advice::new(reason, &[NoPreallocation, SmallerBatch])
    } else if context.shows(Hint::Predictions) {
        let reason = "The GPU ran out of memory while an evaluation gathered its predictions.";
        Advice::new(reason, &[OffloadPredictions]).or_a_smaller_batch()
    } else if context.shows(Hint::Optimizer) && is_outside_batch {
        let reason = "The GPU ran out of memory in the optimizer. The optimizer's memory does not depend on the batch size.";
        Advice::new(reason, &[SmallerOptimizer]).or_a_smaller_batch()
    } else if context.shows(Hint::WholeData) {
        Advice::new(PLAIN, &[DataInPieces, FreeTheCard]).or_a_smaller_batch()
    } else if card.is_fragmented {
        Advice::new(PLAIN, &[Defragment, SmallerBatch])
    } else if context.shows(Hint::Jax) {
        Advice::new(PLAIN, &[SmallerBatch, LargerJaxShare, FreeTheCard])
    } else if context.shows(Hint::TensorFlow) && is_outside_batch {
        // Its own allocator's errors count as a batch's. This one is from a library that found nothing left.
        Advice::new(PLAIN, &[NoPreallocation, FreeTheCard, SmallerBatch])
    } else if card.is_alone {
        Advice::new(PLAIN, &[SmallerBatch])
    } else {
        Advice::new(PLAIN, &[SmallerBatch, FreeTheCard])
    }
}

fn for_host(reason: &'static str, context: &Context, requested: Option<u64>) -> Advice {
    let is_served_from_host = engine_flags(context).as_ref().is_some_and(can_offload);
    if context.shows(Hint::PageFile) {
        Advice::new(reason, &[LargerPageFile, FewerWorkers]).or_a_smaller_batch()
    } else if is_served_from_host {
        let advice = Advice::new(reason, &[SmallerModel, SmallerContext, MoreHostMemory]);
        if context.is_loading() { advice } else { advice.or_a_smaller_batch() }
    } else if context.is_loading() {
        Advice::new(reason, &[LoadInPieces, MoreHostMemory])
    } else if context.shows(Hint::LoadingNews) {
        // The job may have gone on to train in silence.
        Advice::new(reason, &[LoadInPieces, MoreHostMemory]).or_a_smaller_batch()
    } else if !context.shows(Hint::Batch) && context.shows(Hint::WholeData) {
        Advice::new(reason, &[DataInPieces, MoreHostMemory]).or_a_smaller_batch()
    } else if requested.is_some_and(|bytes| bytes >= HUGE_ARRAY) {
        Advice::new(reason, &[DataInPieces, SmallerBatch, MoreHostMemory])
    } else {
        Advice::new(reason, &[FewerWorkers, SmallerBatch, MoreHostMemory])
    }
}

fn for_doubtful_error(context: &Context) -> Advice {
    const REASON: &str = "A lack of memory often causes this error, but so do other faults.";
    if context.is_loading() {
        let offload = engine_flags(context).filter(can_offload);
        Advice::new(REASON, &Vec::from_iter(offload.into_iter().chain([SmallerModel, FreeTheCard])))
    } else if let Some(flags) = engine_flags(context) {
        Advice::new(REASON, &[flags, FreeTheCard]).or_a_smaller_batch()
    } else if context.shows(Hint::Jax) || context.shows(Hint::TensorFlow) {
        Advice::new(REASON, &[NoPreallocation, FreeTheCard, SmallerBatch])
    } else {
        Advice::new(REASON, &[SmallerBatch, FreeTheCard])
    }
}
