//! Joins the layers: records a job once, and plays it under each limit that the verdict needs.

use crate::allocator::OutOfMemory;
use crate::step::{self, Recording, Usage};
use crate::verdict::{Bounds, Outcome};
use crate::{
    Budget, Effect, Engine, Error, Estimate, Gap, Gpu, Job, Mode, Model, Serving, Verdict, kept_outputs,
    notes, serve,
};

const SCHEMA: u32 = 1;

/// What `job` needs on `model`, and whether that fits `budget`.
///
/// # Errors
/// If the job's settings are out of range, or contradict each other or the model.
pub fn estimate(model: &Model, job: &Job, budget: &Budget) -> Result<Estimate, Error> {
    let (job, recording, budget) = prepare(model, job, budget)?;
    let kept_outputs_bytes = kept_outputs::bytes(model, &job, &recording);
    let (outcome, usage) = play(&recording, &budget, kept_outputs_bytes)?;
    let mut gaps = gaps(model, &job, &budget);
    if matches!(outcome, Some(Outcome::Ran { left_headroom: false }))
        && !leaves(kept_outputs_bytes, budget.limit_bytes(), &recording, &usage)
    {
        gaps.push(kept_outputs::gap());
    }
    let bounds = bounds(&gaps, &job, &recording, &usage);
    let verdict = bounds.judge(outcome);
    let all_are = |effect| !gaps.is_empty() && gaps.iter().all(|gap| gap.effect == effect);
    let (lower_bound, upper_bound) = (all_are(Effect::More), all_are(Effect::Less));
    let mut notes = notes::for_job(model, &job, &budget.gpu);
    // A job that runs even as it was overcounted leaves nothing open.
    notes.extend(gaps.extract_if(.., |_| verdict.runs()).map(|gap| notes::too_high(&gap)));
    let cache_bytes = recording
        .serving
        .as_ref()
        .filter(|_| model.description().footprint.is_some())
        .map(Serving::cache_bytes);
    let pool =
        |cache: u64| Some(budget.usable_bytes()?.saturating_sub(usage.peak_reserved.saturating_sub(cache)));
    let pool_bytes = cache_bytes.filter(|_| job.engine == Some(Engine::Vllm)).and_then(pool);
    Ok(Estimate {
        cache_bytes,
        serving: recording.serving.map(|serving| Serving { pool_bytes, ..serving }),
        lower_bound,
        upper_bound,
        least_allocated_bytes: bounds.lower_floor(),
        not_modelled: gaps,
        schema: SCHEMA,
        verdict,
        params: recording.params,
        trainable_params: recording.trainable_params,
        peak_allocated_bytes: usage.peak_allocated,
        peak_reserved_bytes: usage.peak_reserved,
        overhead_bytes: budget.overhead(),
        kept_outputs_bytes,
        withheld_bytes: budget.withheld(),
        host_bytes: recording.host_bytes,
        approximate: notes::is_approximate(&job),
        headroom_bytes: budget.headroom(),
        peak_phase: usage.peak_phase,
        breakdown: usage.breakdown(),
        notes,
        attention_kernels: recording.attention_kernels,
        job,
        gpu: budget.gpu.clone(),
        curve: usage.curve,
    })
}

/// The capacity that `job` needs, overhead included and headroom not, to within 0.1%.
///
/// The reserved peak overstates the need, because an allocator that meets its limit gives cached
/// segments back and carries on. So this lowers the limit, from the card's if the job runs there and
/// otherwise from no limit, until the job first fails. The answer is above the card's capacity exactly
/// if the simulated job does not fit. It costs about ten estimates.
///
/// A lower limit changes which segments the allocator takes, so a job may run again on a still smaller
/// card. That is luck, and is not counted on.
///
/// # Errors
/// As [`estimate`].
pub fn required_bytes(model: &Model, job: &Job, budget: &Budget) -> Result<u64, Error> {
    /// Limits are tried this far apart: 0.5%. A narrower range of failing ones may be missed.
    const STRIDE: u64 = 200;
    const PRECISION: u64 = 1000;

    let (_, Recording { script, .. }, budget) = prepare(model, job, budget)?;
    // A run is the same under every limit from its reserved peak up to the one that it had.
    let peak_under = |limit: Option<u64>| script.play(limit).ok().map(|usage| usage.peak_reserved);
    let (mut enough, mut fails) = match peak_under(budget.limit_bytes()) {
        Some(peak) => {
            (peak, budget.usable_bytes().filter(|&limit| limit < peak && peak_under(Some(limit)).is_none()))
        }
        None => (peak_under(None).ok_or(Error::TooLarge)?, budget.limit_bytes()),
    };
    loop {
        let known_to_fail = fails.unwrap_or(0);
        if enough <= known_to_fail + 1 + enough / PRECISION {
            return Ok(enough.max(known_to_fail + 1) + budget.overhead() + budget.withheld());
        }
        let trial = (enough - 1 - enough / STRIDE).max(known_to_fail.midpoint(enough));
        match peak_under(Some(trial)) {
            Some(peak) => enough = peak,
            None => fails = Some(trial),
        }
    }
}

/// Every request to the allocator in the job's first step: bytes taken, or given back if negative.
///
/// This is for holding the estimator against PyTorch's own timeline, and is not a stable interface.
#[doc(hidden)]
pub fn timeline(model: &Model, job: &Job, gpu: &Gpu) -> Result<Vec<i128>, Error> {
    Ok(record(model, job, gpu)?.1.script.timeline())
}

/// The resolved job, its allocated peak and its verdict, if the simulated job leaves the headroom free. A "no"
/// is cheaper than an estimate.
pub(crate) fn if_it_has_room(model: &Model, job: &Job, budget: &Budget) -> Option<(Job, u64, Verdict)> {
    let (job, recording, budget) = prepare(model, job, budget).ok()?;
    let usage = recording.script.play(budget.limit_bytes()).ok()?;
    leaves(kept_outputs::bytes(model, &job, &recording), budget.usable_bytes(), &recording, &usage).then(
        || {
            let outcome = budget.limit_bytes().map(|_| Outcome::Ran { left_headroom: true });
            let verdict = bounds(&gaps(model, &job, &budget), &job, &recording, &usage).judge(outcome);
            (job, usage.peak_allocated, verdict)
        },
    )
}

/// Whether a job that ran with this `usage` also does with `spare` bytes less than `limit`. A lower limit that the
/// allocator never reached would have changed nothing.
fn leaves(spare: u64, limit: Option<u64>, recording: &Recording, usage: &Usage) -> bool {
    let limit = limit.map(|limit| limit.saturating_sub(spare));
    limit.is_none_or(|limit| usage.peak_reserved <= limit || recording.script.play(Some(limit)).is_ok())
}

fn record(model: &Model, job: &Job, gpu: &Gpu) -> Result<(Job, Recording), Error> {
    let mut job = job.resolve(model)?;
    job.expandable_segments = job.has_expandable_segments();
    job.check_card(gpu)?;
    let recording = match job.mode {
        Mode::Serve => serve::record(model, &job, gpu)?,
        _ => step::record(model.architecture(), model.caching(), model.channels(), &job, gpu.chip())?,
    };
    Ok((job, recording))
}

/// The resolved job, its requests, and what it may have of the card.
fn prepare(model: &Model, job: &Job, budget: &Budget) -> Result<(Job, Recording, Budget), Error> {
    budget.check()?;
    let (job, recording) = record(model, job, &budget.gpu)?;
    let budget = budget.for_job(&job).narrowed(job.memory_fraction()?, recording.host_bytes);
    Ok((job, recording, budget))
}

/// There is no outcome on an unlimited card.
fn play(recording: &Recording, budget: &Budget, kept: u64) -> Result<(Option<Outcome>, Usage), Error> {
    let (script, limit) = (&recording.script, budget.limit_bytes());
    let Ok(usage) = script.play(limit) else {
        let usage = script.play(None).map_err(|OutOfMemory| Error::TooLarge)?;
        return Ok((limit.map(|limit| Outcome::RanOut { limit }), usage));
    };
    Ok((
        limit.map(|_| Outcome::Ran { left_headroom: leaves(kept, budget.usable_bytes(), recording, &usage) }),
        usage,
    ))
}

fn gaps(model: &Model, job: &Job, budget: &Budget) -> Vec<Gap> {
    let has_room = |model: &Model, job: &Job| if_it_has_room(model, job, budget).is_some();
    model.gaps(job, &budget.gpu, has_room).into_iter().chain(job.alloc_gaps()).collect()
}

fn bounds(gaps: &[Gap], job: &Job, recording: &Recording, usage: &Usage) -> Bounds {
    Bounds::new(gaps, &usage.breakdown(), recording.params / job.gpus / u64::from(u8::BITS))
}
