//! One job at any size, and the search for the largest that meets a goal.

use memfit_estimate::{Budget, Error, Estimate, Estimator, Forecast, Job, Verdict};
use memfit_search::SimulatedSearch;

/// Each round records one batch. A job whose requests grow evenly needs a single round.
const MOST_ROUNDS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Size {
    Batch,
    Seq,
}

/// What a size must do to count.
#[derive(Clone, Copy)]
pub(super) enum Goal {
    Fits,
    Runs,
    MayRun,
}

impl Goal {
    fn is_met_by(self, verdict: Verdict) -> bool {
        match self {
            Self::Fits => verdict == Verdict::Fits,
            Self::Runs => verdict.runs(),
            Self::MayRun => verdict != Verdict::DoesNotFit,
        }
    }
}

/// What the estimate of one size says.
#[derive(Clone, Copy)]
pub(super) struct Trial {
    pub(super) verdict: Verdict,
    peak_bytes: u64,
    pub(super) is_lower_bound: bool,
}

impl Trial {
    fn of(estimate: Result<impl AsRef<Estimate>, Error>) -> Result<Self, Error> {
        match estimate {
            Ok(estimate) => {
                let estimate = estimate.as_ref();
                // A server that makes some of its sequences wait does not count as having room for them.
                let verdict = if estimate.holds_batch() { estimate.verdict } else { Verdict::DoesNotFit };
                Ok(Self {
                    verdict,
                    peak_bytes: estimate.peak_allocated_bytes,
                    is_lower_bound: estimate.lower_bound,
                })
            }
            Err(Error::TooLarge) => {
                Ok(Self { verdict: Verdict::DoesNotFit, peak_bytes: 0, is_lower_bound: false })
            }
            Err(error) => Err(error),
        }
    }
}

type Simulate<'a> = Box<dyn Fn(u64) -> Result<Trial, Error> + 'a>;

pub(super) struct Sizes<'a> {
    /// For a described model.
    search: SimulatedSearch<Trial, Simulate<'a>>,
    /// For a recorded one, in its place.
    forecast: Option<Forecast<'a>>,
    budget: Budget,
}

impl<'a> Sizes<'a> {
    pub(super) fn new(estimator: &'a Estimator, job: &'a Job, budget: &Budget, size: Size) -> Self {
        let budget = budget.for_job(job);
        let own_budget = budget.clone();
        let resize = if size == Size::Batch { Job::batch } else { Job::seq };
        let simulate = move |size| Trial::of(estimator.estimate(&resize(job.clone(), size), &own_budget));
        let forecast = estimator.forecast(job, &budget).filter(|_| size == Size::Batch);
        Self { search: SimulatedSearch::new(Box::new(simulate)), forecast, budget }
    }

    pub(super) fn smallest(&mut self) -> Option<Trial> {
        let Some(forecast) = &mut self.forecast else { return self.search.result(1).ok().copied() };
        // A "yes" goes on to a search, whose answer is confirmed. Anything else is the answer.
        if !forecast.estimate(1).ok()?.verdict.runs() {
            forecast.confirm(1).ok()?;
        }
        Trial::of(forecast.estimate(1)).ok()
    }

    pub(super) fn largest(&mut self, goal: Goal, most: u64) -> Option<u64> {
        let budget_bytes = match goal {
            Goal::Fits => self.budget.usable_bytes()?,
            Goal::Runs | Goal::MayRun => self.budget.limit_bytes()?,
        };
        let judge = |trial: &Trial| (goal.is_met_by(trial.verdict), trial.peak_bytes);
        let Some(forecast) = &mut self.forecast else {
            return self.search.largest(most, budget_bytes, judge).ok();
        };
        for _ in 0..MOST_ROUNDS {
            let mut search = SimulatedSearch::new(|batch| Trial::of(forecast.estimate(batch)));
            let batch = search.largest(most, budget_bytes, judge).ok()?;
            if forecast.confirm(batch.max(1)).ok()? {
                return Some(batch);
            }
        }
        let passing =
            forecast.recorded().take_while(|&(batch, it)| batch <= most && goal.is_met_by(it.verdict));
        passing.last().map(|(batch, _)| batch)
    }
}
