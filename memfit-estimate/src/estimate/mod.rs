//! Joins the layers: simulates a job once, and judges it under each limit that the verdict needs.

mod run;

use self::run::{Run, Totals};
use crate::budget::Budget;
use crate::error::Error;
use crate::gap::{Effect, Gap};
use crate::gpu::Gpu;
use crate::job::Job;
use crate::model::Model;
use crate::note::Note;
use crate::notes;
use crate::plan::Plan;
use crate::report::Estimate;
use crate::resolve::{Resolved, resolve};
use crate::script::Usage;
use crate::serve::Serving;
use crate::step::{self, Role};
use crate::verdict::{Bounds, Outcome, Verdict};

const SCHEMA: u32 = 1;

/// What `job` needs on `model`, and whether that fits `budget`.
///
/// # Errors
/// If the job's settings are out of range, or contradict each other or the model.
pub fn estimate(model: &Model, job: &Job, budget: &Budget) -> Result<Estimate, Error> {
    Simulation::new(model, job, budget)?.estimate()
}

/// The capacity that `job` needs, overhead included and headroom not, to within 0.1%.
///
/// The reserved peak overstates the need, because an allocator that meets its limit gives cached
/// segments back and carries on. So this lowers the limit, from the card's if the job runs there and
/// otherwise from no limit, until the job first fails. The answer is above the card's capacity exactly
/// if the simulated job does not fit. It costs a few estimates.
///
/// A lower limit changes which segments the allocator takes, so a job may run again on a still smaller
/// card. That is luck, and is not counted on.
///
/// # Errors
/// As [`estimate`].
pub fn required_bytes(model: &Model, job: &Job, budget: &Budget) -> Result<u64, Error> {
    Simulation::new(model, job, budget)?.required_bytes()
}

/// Every request to the allocator in the job's first two steps: bytes taken, or given back if negative.
///
/// This is for holding the estimator against PyTorch's own timeline, and is not a stable interface.
#[doc(hidden)]
pub fn timeline(model: &Model, job: &Job, gpu: &Gpu) -> Result<Vec<i128>, Error> {
    Ok(match Simulation::new(model, job, &Budget::new(gpu.clone()))?.run {
        Run::Recorded(recording, _) => recording.script.timeline(),
        Run::Tallied(_) => Vec::new(),
    })
}

/// Each parameter's name and shape, and whether it needs a gradient, as the job would load the model.
///
/// This is for holding a description against PyTorch's `named_parameters()`, and is not a stable interface.
#[doc(hidden)]
pub fn named_parameters(model: &Model, job: &Job) -> Result<Vec<(String, Vec<u64>, bool)>, Error> {
    let plan = resolve(job, model, &Gpu::unlimited())?.plan;
    let parameters = step::parameters(model, &plan, Role::Evaluated)?.all.into_iter();
    let name = |path: &str| model.description().parameter_name(path, plan.head).to_owned();
    Ok(parameters.map(|it| (name(&it.name), it.whole.shape().to_vec(), it.requires_grad)).collect())
}

/// A simulated job that leaves the headroom free.
#[derive(Clone, Debug)]
pub(crate) struct Room {
    /// The job, with its defaults filled in.
    pub(crate) job: Job,
    pub(crate) peak_allocated_bytes: u64,
    pub(crate) overhead_bytes: u64,
    /// It is unknown if the real job may need more than the simulated one.
    pub(crate) verdict: Verdict,
}

/// `None` unless the simulated job leaves the headroom free and holds its whole batch.
/// A "no" is cheaper than an estimate.
pub(crate) fn if_it_has_room(model: &Model, job: &Job, budget: &Budget) -> Option<Room> {
    let simulation = Simulation::up_to(budget.for_job(job).usable_bytes(), model, job, budget).ok()?;
    let Simulation { run, budget, plan, .. } = &simulation;
    let usage = run.usage_with_headroom(budget, 0)?;
    if run.serving().is_some_and(|serving| !serving.holds(plan.batch)) {
        return None;
    }
    let outcome = budget.limit_bytes().map(|_| Outcome::Ran { left_headroom: true });
    let verdict = simulation.bounds(&simulation.gaps(), &usage).judge(outcome);
    let overhead_bytes = budget.overhead();
    Some(Room { job: simulation.job, peak_allocated_bytes: usage.peak_allocated, overhead_bytes, verdict })
}

/// A job's run, ready to be judged on its card.
pub(crate) struct Simulation<'a> {
    model: &'a Model,
    /// With its defaults written in.
    job: Job,
    plan: Plan,
    run: Run,
    /// What the job may have of the card.
    budget: Budget,
}

impl<'a> Simulation<'a> {
    pub(crate) fn new(model: &'a Model, job: &Job, budget: &Budget) -> Result<Self, Error> {
        Self::up_to(None, model, job, budget)
    }

    /// One that is given up once it has passed a `limit`, and then only tells that it has no room.
    fn up_to(limit: Option<u64>, model: &'a Model, job: &Job, budget: &Budget) -> Result<Self, Error> {
        budget.check()?;
        let Resolved { job, plan } = resolve(job, model, &budget.gpu)?;
        let budget = budget.for_job(&job);
        let run = Run::new(model, &plan, &budget, limit)?;
        let budget = run.narrow(budget, job.memory_fraction()?);
        Ok(Self { model, job, plan, run, budget })
    }

    pub(crate) fn estimate(&self) -> Result<Estimate, Error> {
        let (outcome, usage) = self.run.play(&self.budget)?;
        let mut gaps = self.gaps();
        let bounds = self.bounds(&gaps, &usage);
        let verdict = bounds.judge(outcome);
        let all_are = |effect| !gaps.is_empty() && gaps.iter().all(|gap| gap.effect == effect);
        let lower_bound = all_are(Effect::More);
        let upper_bound = all_are(Effect::Less);

        let mut notes = notes::for_job(self.model, &self.job, &self.plan, &self.budget.gpu);
        notes.extend(self.run.notes(&self.job));
        if verdict.runs() {
            // A job that runs even as it was overcounted leaves nothing open. A config's keys stay accounted for.
            notes.extend(gaps.extract_if(.., |gap| gap.key.is_none()).map(|gap| Note::Overcounted(gap.what)));
        }
        let mut serving = self.run.serving().cloned();
        if let (Some(serving), Verdict::DoesNotFit) = (&mut serving, verdict) {
            serving.engine_flags.clear();
        }
        let Totals { params, trainable_params, host_bytes, attention_kernels } = self.run.totals();
        Ok(Estimate {
            schema: SCHEMA,
            verdict,
            params,
            trainable_params,
            peak_allocated_bytes: usage.peak_allocated,
            peak_reserved_bytes: usage.peak_reserved,
            overhead_bytes: self.budget.overhead(),
            withheld_bytes: self.budget.withheld(),
            headroom_bytes: self.budget.headroom(),
            host_bytes,
            approximate: notes::is_approximate(&self.job),
            lower_bound,
            upper_bound,
            least_allocated_bytes: bounds.lower_floor(),
            not_modelled: gaps,
            cache_bytes: self.model.footprint().and(serving.as_ref()).map(Serving::cache_bytes),
            serving,
            peak_phase: usage.peak_phase,
            breakdown: usage.breakdown,
            attention_kernels: attention_kernels.to_vec(),
            recorded_with: self.model.recorded_with().map(<[String]>::to_vec),
            job: self.job.clone(),
            gpu: self.budget.gpu.clone(),
            notes,
            curve: usage.curve,
        })
    }

    pub(crate) fn required_bytes(&self) -> Result<u64, Error> {
        let budget = &self.budget;
        Ok(self.run.need(budget)? + budget.overhead() + budget.withheld())
    }

    fn gaps(&self) -> Vec<Gap> {
        let has_room = |model: &Model, plan: &Plan, spare: u64| {
            let run = Run::new(model, plan, &self.budget, self.budget.usable_bytes());
            run.is_ok_and(|run| run.usage_with_headroom(&self.budget, spare).is_some())
        };
        let mut gaps = self.model.gaps(&self.plan, &self.budget.gpu, has_room);
        gaps.extend(self.run.gaps().iter().cloned());
        gaps.extend(self.job.alloc_gaps());
        gaps
    }

    fn bounds(&self, gaps: &[Gap], usage: &Usage) -> Bounds {
        let one_bit_weights = self.run.totals().params / self.plan.gpus / u64::from(u8::BITS);
        Bounds::new(gaps, &usage.breakdown, one_bit_weights)
    }
}
