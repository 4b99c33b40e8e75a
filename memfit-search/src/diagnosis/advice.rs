//! From the way a job died to a reason in words, and to remedies that fit.

use super::findings::{Finding, Findings};
use super::rules::Hint;
use super::scene::Scene;
use super::sizes::Card;
use super::weigh::{Death, weigh};
use super::{Cause, Diagnosis, Exit, Remedy, Remedy::*};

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
    let (death, finding) = weigh(found, exit);
    // Status 0 decides the cause, but the user should hear of a lack that it may hide.
    let hidden = found.lack.as_ref().filter(|_| death == Death::Succeeded);
    let finding = finding.or(hidden);
    let requested = finding.and_then(Finding::requested);
    let mut scene = finding.map(|finding| finding.scene.clone()).unwrap_or_default();
    // A kill is reported from outside, often in another log than the job's last words.
    if requested.is_none()
        && matches!(death, Death::Killed | Death::KilledByKernel | Death::Lack(Cause::HostOom))
    {
        scene.join(&found.scene);
    }
    let card = match (death, finding.zip(requested)) {
        (Death::Lack(Cause::GpuOom), Some((finding, bytes))) => Card::read(&finding.message(), bytes),
        _ => Card::default(),
    };
    let advice = match hidden {
        Some(_) => Advice::new(
            "The status is 0, but the log says that memory ran out, and not that the job recovered. A script or a pipeline has the status of its last command, which can hide a failure.",
            &[],
        ),
        None => advise(death, &scene, &card, requested),
    };
    Diagnosis {
        cause: cause_of(death),
        reason: advice.reason,
        requested_bytes: requested,
        held_by_others_bytes: card.held_by_others,
        line: finding.map(|finding| finding.line.clone()),
        log: finding.map(|finding| finding.log),
        smaller_batch_may_help: advice.smaller_batch_may_help,
        is_worth_retrying: advice.smaller_batch_may_help && death != Death::Killed,
        remedies: advice.remedies,
    }
}

fn cause_of(death: Death) -> Cause {
    match death {
        Death::Lack(cause) => cause,
        Death::KilledByKernel => Cause::HostOom,
        Death::Killed | Death::BusError => Cause::MaybeOom,
        _ => Cause::NotOom,
    }
}

fn advise(death: Death, scene: &Scene, card: &Card, requested: Option<u64>) -> Advice {
    match death {
        Death::Lack(Cause::GpuOom | Cause::HostOom) if requested >= Some(ABSURD_REQUEST) => Advice::new(
            "Memory ran out on one request far beyond any machine's, which points to a wrong shape or index.",
            &[CheckShapes],
        )
        .or_a_smaller_batch(),
        Death::Lack(Cause::GpuOom) => for_gpu(scene, card, requested),
        Death::Lack(Cause::HostOom) if scene.is_loading() => {
            for_host("The host ran out of memory while the model was loading.", scene, requested)
        }
        Death::Lack(Cause::HostOom) => for_host("The host ran out of memory.", scene, requested),
        Death::Lack(Cause::ShmExhausted) => {
            Advice::new("Shared memory (/dev/shm) ran out.", &[MoreSharedMemory, FewerWorkers])
        }
        Death::Lack(_) => for_doubtful_error(scene),
        Death::KilledByKernel if scene.is_loading() => for_host(
            "The kernel killed a process of the job for lack of host memory, while the model was loading.",
            scene,
            None,
        ),
        Death::KilledByKernel => {
            for_host("The kernel killed a process of the job for lack of host memory.", scene, None)
        }
        Death::Killed if scene.shows(Hint::WithinLimit) => {
            let reason = "A process was killed, but not at its container's memory limit. Either the whole host ran out, or somebody stopped it.";
            let mut advice = for_host(reason, scene, None);
            advice.remedies.retain(|&remedy| remedy != MoreHostMemory);
            advice.remedies.insert(0, AskTheHost);
            advice
        }
        Death::Killed => {
            let reason = if scene.is_loading() {
                "A process was killed while the model was loading. That is most often the kernel, for lack of host memory."
            } else {
                "A process was killed. The kernel does that for lack of host memory, but so do people and schedulers."
            };
            let mut advice = for_host(reason, scene, None);
            advice.remedies.insert(0, AskTheKernel);
            advice
        }
        Death::BusError => Advice::new(
            "A process died of a bus error. A full /dev/shm causes that, but so does a mapped file that was cut short.",
            &[MoreSharedMemory, FewerWorkers],
        ),
        Death::BatchTooLarge => Advice::new(
            "A tensor passed a kernel's size limit. More memory would not help, but a smaller batch may.",
            &[SmallerBatch],
        ),
        Death::BatchTooSmall => {
            Advice::new("The batch is too small for this model to train on.", &[LargerBatch])
        }
        Death::KilledByAnother => Advice::new(
            "The kernel killed nothing for lack of memory, so a person or a program ended the job.",
            &[],
        ),
        Death::Stopped => Advice::new("The log gives another reason than memory.", &[]),
        Death::Unrelated => {
            Advice::new("The job failed with an error that has nothing to do with memory.", &[])
        }
        Death::Succeeded => Advice::new("The job succeeded.", &[]),
        Death::Unexplained => Advice::new("Nothing points to a lack of memory.", &[]),
    }
}

/// The flags of the serving engine that was running, if one was.
fn engine_flags(scene: &Scene) -> Option<Remedy> {
    // Each comes before the engines whose code it uses.
    let engines = [
        (Hint::Sglang, SglangFlags),
        (Hint::Tgi, TgiFlags),
        (Hint::Vllm, VllmFlags),
        (Hint::Ollama, OllamaOptions),
        (Hint::LlamaCpp, LlamaCppFlags),
    ];
    engines.into_iter().find(|&(hint, _)| scene.shows(hint)).map(|(_, flags)| flags)
}

/// Whether the engine with these flags divides a model between the card and the host.
fn can_offload(flags: &Remedy) -> bool {
    matches!(flags, LlamaCppFlags | OllamaOptions)
}

fn for_gpu(scene: &Scene, card: &Card, requested: Option<u64>) -> Advice {
    const PLAIN: &str = "The GPU ran out of memory.";
    const SHARED: &str = "The GPU ran out of memory, much of which other processes hold.";
    const LOADING: &str = "The GPU ran out of memory while the model was loading, before any batch.";
    let engine = engine_flags(scene);
    let is_outside_batch = !scene.shows(Hint::Batch);
    let is_unpickling = scene.shows(Hint::Unpickling) && is_outside_batch;

    if scene.shows(Hint::CardTaken) {
        let reason = "Less of the GPU is free than the server is set to take.";
        Advice::new(reason, &[FreeTheCard, SmallerShare])
    } else if scene.shows(Hint::NewContext) && is_outside_batch && requested.is_none() {
        let reason = "The GPU had no room for this process to start on it, so other processes hold it.";
        Advice::new(reason, &[FreeTheCard])
    } else if is_unpickling && card.held_by_others.is_none() {
        let reason = "The GPU ran out of memory while torch.load was loading a checkpoint onto it.";
        Advice::new(reason, &[LoadOnCpu, FreeTheCard])
    } else if scene.shows(Hint::NoRoomForCache) {
        let remedy = match engine {
            Some(VllmFlags) => VllmCacheFlags,
            Some(SglangFlags) => SglangCacheFlags,
            other => other.unwrap_or(SmallerContext),
        };
        Advice::new("The GPU has too little room for the KV cache beside the model.", &[remedy, SmallerModel])
    } else if card.held_by_others.is_some() {
        match (scene.is_loading(), card.others_hold_most) {
            _ if is_unpickling => Advice::new(SHARED, &[FreeTheCard, LoadOnCpu]),
            (true, _) => Advice::new(SHARED, &[FreeTheCard, SmallerModel]),
            (false, false) if engine.is_none() => Advice::new(SHARED, &[FreeTheCard, SmallerBatch]),
            (false, _) => Advice::new(SHARED, &[FreeTheCard]).or_a_smaller_batch(),
        }
    } else if scene.is_loading() {
        let offload = engine.filter(can_offload);
        Advice::new(LOADING, &Vec::from_iter(offload.into_iter().chain([SmallerModel, FreeTheCard])))
    } else if let Some(flags) = engine {
        Advice::new(PLAIN, &[flags, FreeTheCard]).or_a_smaller_batch()
    } else if card.is_held_outside_pytorch {
        let reason = "The GPU ran out of memory, much of which this process holds outside PyTorch.";
        Advice::new(reason, &[NoPreallocation, SmallerBatch])
    } else if scene.shows(Hint::Predictions) {
        let reason = "The GPU ran out of memory while an evaluation gathered its predictions.";
        Advice::new(reason, &[OffloadPredictions]).or_a_smaller_batch()
    } else if scene.shows(Hint::Optimizer) && is_outside_batch {
        let reason = "The GPU ran out of memory for the optimizer, whose need does not depend on the batch.";
        Advice::new(reason, &[SmallerOptimizer]).or_a_smaller_batch()
    } else if scene.shows(Hint::WholeData) {
        Advice::new(PLAIN, &[DataInPieces, FreeTheCard]).or_a_smaller_batch()
    } else if card.is_fragmented {
        Advice::new(PLAIN, &[Defragment, SmallerBatch])
    } else if scene.shows(Hint::Jax) {
        Advice::new(PLAIN, &[SmallerBatch, LargerJaxShare, FreeTheCard])
    } else if scene.shows(Hint::TensorFlow) && is_outside_batch {
        // Its own allocator's errors count as a batch's. This one is from a library that found nothing left.
        Advice::new(PLAIN, &[NoPreallocation, FreeTheCard, SmallerBatch])
    } else if card.is_alone {
        Advice::new(PLAIN, &[SmallerBatch])
    } else {
        Advice::new(PLAIN, &[SmallerBatch, FreeTheCard])
    }
}

fn for_host(reason: &'static str, scene: &Scene, requested: Option<u64>) -> Advice {
    let is_served_from_host = engine_flags(scene).as_ref().is_some_and(can_offload);
    if scene.shows(Hint::PageFile) {
        Advice::new(reason, &[LargerPageFile, FewerWorkers]).or_a_smaller_batch()
    } else if is_served_from_host {
        let advice = Advice::new(reason, &[SmallerModel, SmallerContext, MoreHostMemory]);
        if scene.is_loading() { advice } else { advice.or_a_smaller_batch() }
    } else if scene.is_loading() {
        Advice::new(reason, &[LoadInPieces, MoreHostMemory])
    } else if scene.shows(Hint::LoadingNews) {
        // The job may have gone on to train in silence.
        Advice::new(reason, &[LoadInPieces, MoreHostMemory]).or_a_smaller_batch()
    } else if !scene.shows(Hint::Batch) && scene.shows(Hint::WholeData) {
        Advice::new(reason, &[DataInPieces, MoreHostMemory]).or_a_smaller_batch()
    } else if requested.is_some_and(|bytes| bytes >= HUGE_ARRAY) {
        Advice::new(reason, &[DataInPieces, SmallerBatch, MoreHostMemory])
    } else {
        Advice::new(reason, &[FewerWorkers, SmallerBatch, MoreHostMemory])
    }
}

fn for_doubtful_error(scene: &Scene) -> Advice {
    const REASON: &str = "A lack of memory often causes this error, but so do other faults.";
    if scene.is_loading() {
        let offload = engine_flags(scene).filter(can_offload);
        Advice::new(REASON, &Vec::from_iter(offload.into_iter().chain([SmallerModel, FreeTheCard])))
    } else if let Some(flags) = engine_flags(scene) {
        Advice::new(REASON, &[flags, FreeTheCard]).or_a_smaller_batch()
    } else if scene.shows(Hint::Jax) || scene.shows(Hint::TensorFlow) {
        Advice::new(REASON, &[NoPreallocation, FreeTheCard, SmallerBatch])
    } else {
        Advice::new(REASON, &[SmallerBatch, FreeTheCard])
    }
}
