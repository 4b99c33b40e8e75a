//! Joins the layers: simulates a job once, and plays it under each limit that the verdict needs.

use crate::allocator::OutOfMemory;
use crate::budget::Budget;
use crate::choice::Engine;
use crate::error::Error;
use crate::gap::{Effect, Gap};
use crate::gpu::Gpu;
use crate::job::Job;
use crate::model::Model;
use crate::note::Note;
use crate::notes;
use crate::plan::{Plan, Task};
use crate::recording::Recording;
use crate::report::Estimate;
use crate::resolve::{Resolved, resolve};
use crate::script::Usage;
use crate::serve::{self, Serving};
use crate::step::{self, Role, Runner};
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
    Ok(Simulation::new(model, job, &Budget::new(gpu.clone()))?.recording.script.timeline())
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

/// The resolved job, its allocated peak and its verdict, if the simulated job leaves the headroom free. A "no"
/// is cheaper than an estimate.
pub(crate) fn if_it_has_room(model: &Model, job: &Job, budget: &Budget) -> Option<(Job, u64, Verdict)> {
    let simulation = Simulation::up_to(budget.for_job(job).usable_bytes(), model, job, budget).ok()?;
    let usage = simulation.usage_with_headroom(0)?;
    let outcome = simulation.budget.limit_bytes().map(|_| Outcome::Ran { left_headroom: true });
    let verdict = simulation.bounds(&simulation.gaps(), &usage).judge(outcome);
    Some((simulation.job, usage.peak_allocated, verdict))
}

/// A job's requests, ready to be played on its card.
pub(crate) struct Simulation<'a> {
    model: &'a Model,
    /// With its defaults written in.
    job: Job,
    plan: Plan,
    recording: Recording,
    serving: Option<Serving>,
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
        let (recording, serving) = record(model, &plan, &budget.gpu, limit)?;
        let budget = budget.for_job(&job).narrowed(job.memory_fraction()?, recording.host_bytes);
        Ok(Self { model, job, plan, recording, serving, budget })
    }

    pub(crate) fn estimate(&self) -> Result<Estimate, Error> {
        let (outcome, usage) = self.play()?;
        let mut gaps = self.gaps();
        let bounds = self.bounds(&gaps, &usage);
        let verdict = bounds.judge(outcome);
        let all_are = |effect| !gaps.is_empty() && gaps.iter().all(|gap| gap.effect == effect);
        let lower_bound = all_are(Effect::More);
        let upper_bound = all_are(Effect::Less);

        let mut notes = notes::for_job(self.model, &self.job, &self.plan, &self.budget.gpu);
        notes.extend(notes::targets_not_found(&self.job, &self.recording.lora_targets_found));
        notes.extend(self.recording.notes.iter().cloned());
        if verdict.runs() {
            // A job that runs even as it was overcounted leaves nothing open. A config's keys stay accounted for.
            notes.extend(gaps.extract_if(.., |gap| gap.key.is_none()).map(|gap| Note::Overcounted(gap.what)));
        }
        let cache_bytes = self.model.footprint().and(self.serving.as_ref()).map(Serving::cache_bytes);
        let pool_bytes = cache_bytes.and_then(|cache_bytes| self.vllm_pool_bytes(cache_bytes, &usage));
        Ok(Estimate {
            schema: SCHEMA,
            verdict,
            params: self.recording.params,
            trainable_params: self.recording.trainable_params,
            peak_allocated_bytes: usage.peak_allocated,
            peak_reserved_bytes: usage.peak_reserved,
            overhead_bytes: self.budget.overhead(),
            withheld_bytes: self.budget.withheld(),
            headroom_bytes: self.budget.headroom(),
            host_bytes: self.recording.host_bytes,
            approximate: notes::is_approximate(&self.job),
            lower_bound,
            upper_bound,
            least_allocated_bytes: bounds.lower_floor(),
            not_modelled: gaps,
            cache_bytes,
            serving: self.serving.clone().map(|serving| Serving { pool_bytes, ..serving }),
            peak_phase: usage.peak_phase,
            breakdown: usage.breakdown,
            attention_kernels: self.recording.attention_kernels.clone(),
            recorded_with: self.model.recorded_with().map(<[String]>::to_vec),
            job: self.job.clone(),
            gpu: self.budget.gpu.clone(),
            notes,
            curve: usage.curve,
        })
    }

    pub(crate) fn required_bytes(&self) -> Result<u64, Error> {
        let budget = &self.budget;
        let need = self.recording.script.need(budget.limit_bytes(), budget.usable_bytes());
        Ok(need.map_err(|OutOfMemory| Error::TooLarge)? + budget.overhead() + budget.withheld())
    }

    /// The usage on the card, or on an unlimited one if the job runs out. There is no outcome on an unlimited card.
    fn play(&self) -> Result<(Option<Outcome>, Usage), Error> {
        let script = &self.recording.script;
        let limit = self.budget.limit_bytes();
        let Ok(usage) = script.play(limit) else {
            let usage = script.play(None).map_err(|OutOfMemory| Error::TooLarge)?;
            return Ok((limit.map(|limit| Outcome::RanOut { limit }), usage));
        };
        let left_headroom = script.leaves_headroom(usage.peak_reserved, self.budget.usable_bytes());
        Ok((limit.map(|_| Outcome::Ran { left_headroom }), usage))
    }

    /// The usage on the card, if the job leaves the headroom free and `spare` bytes more.
    fn usage_with_headroom(&self, spare: u64) -> Option<Usage> {
        let script = &self.recording.script;
        let usable = self.budget.usable_bytes().map(|usable| usable.saturating_sub(spare));
        if script.exceeds(usable) {
            return None;
        }
        let usage = script.play(self.budget.limit_bytes()).ok()?;
        script.leaves_headroom(usage.peak_reserved, usable).then_some(usage)
    }

    fn gaps(&self) -> Vec<Gap> {
        let has_room = |model: &Model, plan: &Plan, spare: u64| {
            let Ok((recording, serving)) = record(model, plan, &self.budget.gpu, self.budget.usable_bytes())
            else {
                return false;
            };
            let job = self.job.clone();
            let budget = self.budget.clone();
            let other = Simulation { model, job, plan: plan.clone(), recording, serving, budget };
            other.usage_with_headroom(spare).is_some()
        };
        let mut gaps = self.model.gaps(&self.plan, &self.budget.gpu, has_room);
        gaps.extend(self.recording.gaps.iter().cloned());
        gaps.extend(self.job.alloc_gaps());
        gaps
    }

    fn bounds(&self, gaps: &[Gap], usage: &Usage) -> Bounds {
        let one_bit_weights = self.recording.params / self.plan.gpus / u64::from(u8::BITS);
        Bounds::new(gaps, &usage.breakdown, one_bit_weights)
    }

    /// vLLM gives its pool all that the rest of the job leaves.
    fn vllm_pool_bytes(&self, cache_bytes: u64, usage: &Usage) -> Option<u64> {
        if self.plan.server()?.engine != Engine::Vllm {
            return None;
        }
        let rest = usage.peak_reserved.saturating_sub(cache_bytes);
        Some(self.budget.usable_bytes()?.saturating_sub(rest))
    }
}

/// Runs the loop of the plan's task, or has the recipe run it.
fn record(
    model: &Model,
    plan: &Plan,
    gpu: &Gpu,
    give_up_above: Option<u64>,
) -> Result<(Recording, Option<Serving>), Error> {
    if let Some(recordings) = model.recordings() {
        return Ok((recordings.record(plan, gpu)?, None));
    }
    let runner = Runner::new(plan, gpu.chip(), give_up_above);
    let run_once = |run: fn(&Runner, &step::LoadedModel, _)| {
        let loaded = runner.load(model, Role::Evaluated)?;
        run(&runner, &loaded, model.caching());
        runner.finish(1, Some(&loaded))
    };
    Ok(match &plan.task {
        Task::Train(training) => (step::train(&runner, model, training)?, None),
        Task::Infer => (run_once(step::infer)?, None),
        Task::Generate { .. } => (run_once(step::generate)?, None),
        Task::Serve(server) => {
            let (recording, serving) = serve::serve(&runner, model, server, gpu)?;
            (recording, Some(serving))
        }
    })
}
