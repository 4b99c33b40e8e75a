//! Joins the estimator to the search: the largest batch of a job on a card, and its longest context.

use memfit_estimate::{Budget, Estimate, Estimator, Job, Verdict};
use serde::{Serialize, Serializer};

use super::sizes::{Goal, Size, Sizes};

/// How large a job can be. No figure depends on the size that it was asked about.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Largest {
    /// Its batch.
    pub batch: Limits,
    /// Its context, in serving. The figures stop at the model's own limit.
    pub seq: Limits,
}

/// How large one size can be. Each figure is 0 if not even 1 fits, and `None` if there are no grounds for it.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Limits {
    /// The largest that runs.
    pub max: Option<u64>,
    /// The largest that also leaves the headroom free.
    pub recommended: Option<u64>,
    /// For a lower bound: nothing larger runs, and this may not either.
    pub at_most: Option<u64>,
}

impl Serialize for Largest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([
            ("max_batch", self.batch.max),
            ("recommended_batch", self.batch.recommended),
            ("max_seq", self.seq.max),
            ("recommended_seq", self.seq.recommended),
            ("batch_at_most", self.batch.at_most),
            ("seq_at_most", self.seq.at_most),
        ])
    }
}

pub(super) fn find(estimator: &Estimator, known: &Estimate, budget: &Budget) -> Largest {
    let seq = match &known.serving {
        Some(serving) if known.job.seq.is_some() => {
            limits(estimator, known, budget, Size::Seq, serving.context_limit)
        }
        _ => Limits::default(),
    };
    Largest { batch: batch(estimator, known, budget), seq }
}

pub(super) fn batch(estimator: &Estimator, known: &Estimate, budget: &Budget) -> Limits {
    let engine_limit = known.serving.as_ref().and_then(|serving| serving.batch_limit);
    limits(estimator, known, budget, Size::Batch, engine_limit)
}

/// The largest batch with which the simulation of `job` leaves the headroom free, for advice.
pub(super) fn batch_with_room(estimator: &Estimator, job: &Job, budget: &Budget) -> u64 {
    let mut sizes = Sizes::new(estimator, job, budget, Size::Batch);
    if sizes.smallest().is_none_or(|trial| trial.verdict != Verdict::Unknown) {
        return sizes.largest(Goal::Fits, Job::LARGEST_COUNT).unwrap_or(0);
    }
    // A lower bound never "fits". With the headroom counted as overhead, "may run" asks the same of it.
    let overhead = budget.for_job(job).overhead() + budget.headroom().unwrap_or(0);
    let mut sizes = Sizes::new(estimator, job, &budget.clone().overhead_bytes(overhead), Size::Batch);
    sizes.largest(Goal::MayRun, Job::LARGEST_COUNT).unwrap_or(0)
}

fn limits(estimator: &Estimator, known: &Estimate, budget: &Budget, size: Size, most: Option<u64>) -> Limits {
    if budget.gpu.capacity_bytes.is_none() {
        return Limits::default();
    }
    let most = most.unwrap_or(Job::LARGEST_COUNT);
    let mut sizes = Sizes::new(estimator, &known.job, budget, size);
    let Some(smallest) = sizes.smallest() else { return Limits::default() };
    // Where a served model's cache is unknown, the size changes nothing that is counted.
    let size_is_counted = known.serving.is_none() || known.cache_bytes.is_some();

    if smallest.verdict == Verdict::DoesNotFit {
        Limits { max: Some(0), recommended: Some(0), at_most: None }
    } else if smallest.verdict.runs() {
        let max = sizes.largest(Goal::Runs, most);
        Limits { max, recommended: max.and_then(|max| sizes.largest(Goal::Fits, max)), at_most: None }
    } else if smallest.is_lower_bound && size_is_counted {
        Limits { at_most: sizes.largest(Goal::MayRun, most), ..Limits::default() }
    } else {
        Limits::default()
    }
}
