//! Joins the estimator to the search: the largest batch of a job on a card, and its longest context.

use std::collections::BTreeMap;

use memfit_estimate::{Budget, Error, Estimate, Job, Model, Verdict, estimate};
use memfit_search::{Memory, Outcome, Search};
use serde::Serialize;

/// Sizes below an answer are checked one part in this many apart, which is every one up to twice that.
const CHECK_EVERY: u64 = 50;

/// Each is 0 if not even one sample fits, and `None` without grounds for an answer.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Largest {
    /// The largest that runs.
    pub(crate) max_batch: Option<u64>,
    /// The largest that also leaves the headroom free.
    pub(crate) recommended_batch: Option<u64>,
    /// The same for the context, in serving. They stop at the model's limit.
    pub(crate) max_seq: Option<u64>,
    pub(crate) recommended_seq: Option<u64>,
    /// For a lower bound: nothing larger runs, and these may not either.
    pub(crate) batch_at_most: Option<u64>,
    pub(crate) seq_at_most: Option<u64>,
}

/// No answer depends on the size that `known` was asked for.
pub(crate) fn find(model: &Model, known: &Estimate, budget: &Budget) -> Largest {
    let trials = |resize| Trials::new(model, &known.job, budget, resize);
    let batch_limit = known.serving.as_ref().and_then(|serving| serving.batch_limit);
    let [max_batch, recommended_batch, batch_at_most] = trials(Job::batch).answers(known, batch_limit);
    let [max_seq, recommended_seq, seq_at_most] = match &known.serving {
        Some(serving) if known.job.seq.is_some() => trials(Job::seq).answers(known, serving.context_limit),
        _ => [None; 3],
    };
    Largest { max_batch, recommended_batch, max_seq, recommended_seq, batch_at_most, seq_at_most }
}

/// The largest batch with which the simulation of `job` leaves the headroom free, for advice.
pub(crate) fn with_room(model: &Model, job: &Job, budget: &Budget) -> u64 {
    // With the headroom counted as overhead, a lower bound can tell this too.
    let mut budget = budget.for_job(job);
    let headroom =
        budget.limit_bytes().zip(budget.usable_bytes()).map_or(0, |(limit, usable)| limit - usable);
    let mut trials = Trials::new(model, job, &budget, Job::batch);
    if !trials.see(1).is_ok_and(|seen| seen.verdict == Verdict::Unknown) {
        return trials.largest(Bar::Fits, Job::LARGEST_COUNT).unwrap_or(0);
    }
    budget.overhead_bytes = Some(budget.overhead() + headroom);
    Trials::new(model, job, &budget, Job::batch).largest(Bar::MayRun, Job::LARGEST_COUNT).unwrap_or(0)
}

/// What a size must reach.
#[derive(Clone, Copy)]
enum Bar {
    Fits,
    Runs,
    MayRun,
}

impl Bar {
    fn is_met_by(self, verdict: Verdict) -> bool {
        match self {
            Self::Fits => verdict == Verdict::Fits,
            Self::Runs => verdict.runs(),
            Self::MayRun => verdict != Verdict::DoesNotFit,
        }
    }
}

#[derive(Clone, Copy)]
struct Seen {
    verdict: Verdict,
    peak: u64,
    is_lower_bound: bool,
}

struct Trials<'a> {
    model: &'a Model,
    job: &'a Job,
    resize: fn(Job, u64) -> Job,
    budget: Budget,
    seen: BTreeMap<u64, Seen>,
}

impl<'a> Trials<'a> {
    fn new(model: &'a Model, job: &'a Job, budget: &Budget, resize: fn(Job, u64) -> Job) -> Self {
        Self { model, job, resize, budget: budget.for_job(job), seen: BTreeMap::new() }
    }

    /// The largest that runs, the largest that fits, and for a lower bound the largest that may run.
    fn answers(mut self, known: &Estimate, limit: Option<u64>) -> [Option<u64>; 3] {
        let limit = limit.unwrap_or(Job::LARGEST_COUNT);
        let Ok(smallest) = self.see(1) else { return [None; 3] };
        match smallest.verdict {
            Verdict::DoesNotFit => [Some(0), Some(0), None],
            verdict if verdict.runs() => {
                let max = self.largest(Bar::Runs, limit);
                [max, max.and_then(|max| self.largest(Bar::Fits, max)), None]
            }
            // With an unknown cache, the size changes nothing that is counted.
            Verdict::Unknown
                if smallest.is_lower_bound && known.serving.is_some() == known.cache_bytes.is_some() =>
            {
                [None, None, self.largest(Bar::MayRun, limit)]
            }
            _ => [None; 3],
        }
    }

    /// The allocator can fail a batch and run a larger one, whose tensors happen to fill its holes. An epoch's
    /// last, smaller batch would not have that luck. So an answer stands only if the third below it runs too.
    /// Further down, the batch's own tensors would have to waste half their size again for one to fail.
    fn largest(&mut self, bar: Bar, mut max: u64) -> Option<u64> {
        let bytes = if let Bar::Fits = bar { self.budget.usable_bytes() } else { self.budget.limit_bytes() }?;
        while max > 0 {
            // Starting from what is known to pass saves trials, and what is known never depends on the user's size.
            let passed = self.seen.range(..=max).rev().find(|(_, seen)| bar.is_met_by(seen.verdict));
            let search = Search::new().start(passed.map_or(1, |(&size, _)| size)).max(max);
            let report = search.budget(Memory::Gpu, bytes).run(|size| {
                // A peak over the budget fails by itself, and also shows by how much.
                let Seen { verdict, peak, .. } = self.see(size)?;
                let is_telling = bar.is_met_by(verdict) || peak > bytes;
                Ok::<_, Error>(if is_telling { Outcome::fitted_on_gpu(peak) } else { Outcome::OutOfMemory })
            });
            let Some(best) = report.ok()?.batch else { break };
            let fails = |&size: &u64| self.see(size).is_ok_and(|seen| !bar.is_met_by(seen.verdict));
            match checked_below(best).find(fails) {
                Some(failed) => max = failed - 1,
                None => return Some(best),
            }
        }
        Some(0)
    }

    fn see(&mut self, size: u64) -> Result<Seen, Error> {
        if let Some(&seen) = self.seen.get(&size) {
            return Ok(seen);
        }
        let seen = match estimate(self.model, &(self.resize)(self.job.clone(), size), &self.budget) {
            Ok(got) => {
                Seen { verdict: got.verdict, peak: got.peak_allocated_bytes, is_lower_bound: got.lower_bound }
            }
            Err(Error::TooLarge) => Seen { verdict: Verdict::DoesNotFit, peak: 0, is_lower_bound: false },
            Err(error) => return Err(error),
        };
        Ok(*self.seen.entry(size).or_insert(seen))
    }
}

/// The smallest first. They are the same sizes for every answer, so that two answers share their checks.
fn checked_below(answer: u64) -> impl Iterator<Item = u64> {
    let sizes = std::iter::successors(Some(1), |size| Some(size + (size / CHECK_EVERY).max(1)));
    sizes.skip_while(move |&size| size < answer - answer / 3).take_while(move |&size| size < answer)
}
