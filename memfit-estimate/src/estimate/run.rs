//! What a job takes of a card: requests that are played on PyTorch's allocator, or an engine's own sum.

use crate::allocator::OutOfMemory;
use crate::arithmetic::sum;
use crate::budget::Budget;
use crate::choice::Engine;
use crate::error::Error;
use crate::gap::Gap;
use crate::job::Job;
use crate::model::Model;
use crate::note::Note;
use crate::notes;
use crate::plan::{Plan, Task};
use crate::recording::Recording;
use crate::script::{Phase, Usage};
use crate::serve::{Serving, Tally, llama_cpp, transformers, vllm};
use crate::step::{self, Role, Runner};
use crate::tensor::AttentionKernel;
use crate::verdict::Outcome;

/// No machine has this much, and sums of a few such sizes cannot overflow.
const LARGEST_TALLY: u64 = 1 << 60;

pub(super) enum Run {
    Recorded(Recording, Option<Serving>),
    Tallied(Tally),
}

/// The figures that do not depend on the card's size.
pub(super) struct Totals<'a> {
    pub(super) params: u64,
    pub(super) trainable_params: u64,
    pub(super) host_bytes: Option<u64>,
    pub(super) attention_kernels: &'a [AttentionKernel],
}

impl Run {
    /// Runs the loop of the plan's task, has the recipe run it, or follows its engine's sum.
    pub(super) fn new(
        model: &Model,
        plan: &Plan,
        budget: &Budget,
        give_up_above: Option<u64>,
    ) -> Result<Self, Error> {
        if let Some(recordings) = model.recordings() {
            return Ok(Self::Recorded(recordings.record(plan, &budget.gpu)?, None));
        }
        let runner = Runner::new(plan, budget.gpu.chip(), give_up_above);
        let run_once = |run: fn(&Runner, &step::LoadedModel, _)| {
            let loaded = runner.load(model, Role::Evaluated)?;
            run(&runner, &loaded, model.caching());
            runner.finish(1, Some(&loaded))
        };
        Ok(match &plan.task {
            Task::Train(training) => Self::Recorded(step::train(&runner, model, training)?, None),
            Task::Infer => Self::Recorded(run_once(step::infer)?, None),
            Task::Generate { .. } => Self::Recorded(run_once(step::generate)?, None),
            Task::Serve(server) => match server.engine {
                Engine::Transformers => {
                    let (recording, serving) = transformers::serve(&runner, model, server)?;
                    Self::Recorded(recording, Some(serving))
                }
                Engine::Vllm => Self::tallied(vllm::tally(model, plan, server, budget)?)?,
                Engine::LlamaCpp => Self::tallied(llama_cpp::tally(model, plan, server, budget))?,
            },
        })
    }

    fn tallied(tally: Tally) -> Result<Self, Error> {
        let all =
            sum([tally.bytes(), tally.overhead_bytes, tally.withheld_bytes, tally.serving.cache_bytes()]);
        if all > LARGEST_TALLY { Err(Error::TooLarge) } else { Ok(Self::Tallied(tally)) }
    }

    /// The `budget` without what this run cannot use. `fraction` is the job's cap on PyTorch's allocator.
    pub(super) fn narrow(&self, budget: Budget, fraction: Option<f64>) -> Budget {
        match self {
            Self::Recorded(recording, _) => budget.narrowed(fraction, recording.host_bytes),
            Self::Tallied(tally) => {
                budget.overhead_bytes(tally.overhead_bytes).withholding(tally.withheld_bytes)
            }
        }
    }

    /// The usage on the card, or on an unlimited one if the job runs out. There is no outcome on an unlimited card.
    pub(super) fn play(&self, budget: &Budget) -> Result<(Option<Outcome>, Usage), Error> {
        let limit = budget.limit_bytes();
        let (usage, left_headroom) = match self {
            Self::Recorded(Recording { script, .. }, _) => match script.play(limit) {
                Ok(usage) => {
                    let left_headroom = script.leaves_headroom(usage.peak_reserved, budget.usable_bytes());
                    (usage, Some(left_headroom))
                }
                Err(OutOfMemory) => (script.play(None).map_err(|OutOfMemory| Error::TooLarge)?, None),
            },
            Self::Tallied(tally) => {
                let is_within = |room: Option<u64>| room.is_none_or(|room| tally.bytes() <= room);
                (usage_of(tally), is_within(limit).then(|| is_within(budget.usable_bytes())))
            }
        };
        let outcome = |limit| {
            left_headroom.map_or(Outcome::RanOut { limit }, |left_headroom| Outcome::Ran { left_headroom })
        };
        Ok((limit.map(outcome), usage))
    }

    /// The usage on the card, if the job leaves the headroom free and `spare` bytes more.
    pub(super) fn usage_with_headroom(&self, budget: &Budget, spare: u64) -> Option<Usage> {
        let usable = budget.usable_bytes().map(|usable| usable.saturating_sub(spare));
        let script = match self {
            Self::Recorded(recording, _) => &recording.script,
            Self::Tallied(tally) => {
                return usable.is_none_or(|usable| tally.bytes() <= usable).then(|| usage_of(tally));
            }
        };
        if script.exceeds(usable) {
            return None;
        }
        let usage = script.play(budget.limit_bytes()).ok()?;
        script.leaves_headroom(usage.peak_reserved, usable).then_some(usage)
    }

    /// The least that it can do with, beside the budget's overhead and what that withholds.
    pub(super) fn need(&self, budget: &Budget) -> Result<u64, Error> {
        match self {
            Self::Recorded(recording, _) => {
                let need = recording.script.need(budget.limit_bytes(), budget.usable_bytes());
                need.map_err(|OutOfMemory| Error::TooLarge)
            }
            Self::Tallied(tally) => Ok(tally.bytes()),
        }
    }

    pub(super) fn totals(&self) -> Totals<'_> {
        match self {
            Self::Recorded(Recording { params, trainable_params, host_bytes, attention_kernels, .. }, _) => {
                Totals {
                    params: *params,
                    trainable_params: *trainable_params,
                    host_bytes: *host_bytes,
                    attention_kernels,
                }
            }
            Self::Tallied(Tally { params, serving, .. }) => Totals {
                params: *params,
                trainable_params: 0,
                host_bytes: serving.llama_cpp.as_ref().map(|llama_cpp| llama_cpp.host.bytes()),
                attention_kernels: &[],
            },
        }
    }

    pub(super) fn serving(&self) -> Option<&Serving> {
        match self {
            Self::Recorded(_, serving) => serving.as_ref(),
            Self::Tallied(tally) => Some(&tally.serving),
        }
    }

    pub(super) fn gaps(&self) -> &[Gap] {
        match self {
            Self::Recorded(recording, _) => &recording.gaps,
            Self::Tallied(tally) => &tally.gaps,
        }
    }

    pub(super) fn notes(&self, job: &Job) -> Vec<Note> {
        match self {
            Self::Recorded(recording, _) => {
                let targets = notes::targets_not_found(job, &recording.lora_targets_found);
                targets.into_iter().chain(recording.notes.iter().cloned()).collect()
            }
            Self::Tallied(tally) => tally.notes.clone(),
        }
    }
}

fn usage_of(tally: &Tally) -> Usage {
    Usage {
        peak_allocated: tally.bytes(),
        peak_reserved: tally.bytes(),
        peak_phase: Phase::Prefill,
        breakdown: tally.breakdown,
        curve: Vec::new(),
    }
}
