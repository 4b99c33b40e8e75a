//! Joins the layers: records a job once, and plays it under each limit that the verdict needs.

use crate::allocator::OutOfMemory;
use crate::step::{self, Recording, Usage};
use crate::{Budget, Engine, Error, Estimate, Gpu, Job, Mode, Model, Serving, Verdict, notes, serve};

const SCHEMA: u32 = 1;

/// What `job` needs on `model`, and whether that fits `budget`.
///
/// # Errors
/// If the job's settings are out of range, or contradict each other or the model.
pub fn estimate(model: &Model, job: &Job, budget: &Budget) -> Result<Estimate, Error> {
    budget.check()?;
    let budget = &budget.for_job(job);
    let (job, recording) = record(model, job, &budget.gpu)?;
    let (verdict, usage) = judge(&recording, budget)?;
    let cache_bytes = recording
        .serving
        .as_ref()
        .filter(|_| model.description().footprint.is_some())
        .map(Serving::cache_bytes);
    let pool =
        |cache: u64| Some(budget.usable_bytes()?.saturating_sub(usage.peak_reserved.saturating_sub(cache)));
    let pool_bytes = cache_bytes.filter(|_| job.engine == Some(Engine::Vllm)).and_then(pool);
    let gaps = model.gaps(&job);
    Ok(Estimate {
        cache_bytes,
        serving: recording.serving.map(|serving| Serving { pool_bytes, ..serving }),
        lower_bound: gaps.iter().any(|gap| gap.effect == crate::Effect::More),
        not_modelled: gaps,
        schema: SCHEMA,
        verdict,
        params: recording.params,
        trainable_params: recording.trainable_params,
        peak_allocated_bytes: usage.peak_allocated,
        peak_reserved_bytes: usage.peak_reserved,
        overhead_bytes: budget.overhead(),
        host_bytes: recording.host_bytes,
        approximate: notes::is_approximate(&job),
        headroom_bytes: budget.headroom(),
        peak_phase: usage.peak_phase,
        breakdown: usage.breakdown(),
        notes: notes::for_job(model, &job, &budget.gpu),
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
/// if the job does not fit. It costs about ten estimates.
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

    budget.check()?;
    let budget = &budget.for_job(job);
    let script = record(model, job, &budget.gpu)?.1.script;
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
            return Ok(enough.max(known_to_fail + 1) + budget.overhead());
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

/// The resolved job and its allocated peak, if its verdict would be [`Verdict::Fits`]. A "no" is cheaper than an estimate.
pub(crate) fn peak_if_it_fits(model: &Model, job: &Job, budget: &Budget) -> Option<(Job, u64)> {
    let (budget, (job, recording)) = (budget.for_job(job), record(model, job, &budget.gpu).ok()?);
    let usage = recording.script.play(budget.limit_bytes()).ok()?;
    leaves_headroom(&recording, &usage, &budget).then_some((job, usage.peak_allocated))
}

/// A lower limit that the allocator never reached would have changed nothing.
fn leaves_headroom(recording: &Recording, usage: &Usage, budget: &Budget) -> bool {
    budget
        .usable_bytes()
        .is_none_or(|limit| usage.peak_reserved <= limit || recording.script.play(Some(limit)).is_ok())
}

fn record(model: &Model, job: &Job, gpu: &Gpu) -> Result<(Job, Recording), Error> {
    let job = job.resolve(model)?;
    job.check_card(gpu)?;
    let recording = match job.mode {
        Mode::Serve => serve::record(model, &job, gpu)?,
        _ => step::record(model.architecture(), model.caching(), model.channels(), &job, gpu.chip())?,
    };
    Ok((job, recording))
}

fn judge(recording: &Recording, budget: &Budget) -> Result<(Verdict, Usage), Error> {
    let script = &recording.script;
    let Ok(usage) = script.play(budget.limit_bytes()) else {
        return Ok((Verdict::DoesNotFit, script.play(None).map_err(|OutOfMemory| Error::TooLarge)?));
    };
    Ok((if leaves_headroom(recording, &usage, budget) { Verdict::Fits } else { Verdict::Tight }, usage))
}
