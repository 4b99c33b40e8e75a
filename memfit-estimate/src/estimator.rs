//! Estimates of one model that are remembered, since searches and advice ask about the same jobs.

use std::sync::{Arc, Mutex, PoisonError};

use crate::budget::Budget;
use crate::error::Error;
use crate::estimate::{Room, Simulation, if_it_has_room};
use crate::job::Job;
use crate::model::Model;
use crate::report::Estimate;
use crate::verdict::Verdict;

/// Estimates jobs of one model, and each of them only once. Threads can share it.
#[derive(Debug)]
pub struct Estimator<'a> {
    model: &'a Model,
    estimates: Memo<Arc<Estimate>>,
    rooms: Memo<Option<Room>>,
}

/// A job's estimate with its recorded allocations, from which its need is found without simulating it again.
pub struct Recorded<'a> {
    /// Its estimate.
    pub estimate: Arc<Estimate>,
    simulation: Simulation<'a>,
}

impl Recorded<'_> {
    /// What [`required_bytes`](crate::required_bytes) says of the job.
    ///
    /// # Errors
    /// If the job's sizes overflow.
    pub fn required_bytes(&self) -> Result<u64, Error> {
        self.simulation.required_bytes()
    }
}

impl<'a> Estimator<'a> {
    /// One that has estimated nothing yet.
    pub fn new(model: &'a Model) -> Self {
        Self { model, estimates: Memo(Mutex::default()), rooms: Memo(Mutex::default()) }
    }

    pub(crate) fn model(&self) -> &'a Model {
        self.model
    }

    /// What [`estimate`](crate::estimate()) says of `job` on this model.
    ///
    /// # Errors
    /// As [`estimate`](crate::estimate()).
    pub fn estimate(&self, job: &Job, budget: &Budget) -> Result<Arc<Estimate>, Error> {
        match self.estimates.get(job, budget) {
            Some(known) => Ok(known),
            None => Ok(self.record(job, budget)?.estimate),
        }
    }

    /// The same, for a job whose need may be wanted too. Recordings are large, so only the estimate is remembered.
    ///
    /// # Errors
    /// As [`estimate`](crate::estimate()).
    pub fn record(&self, job: &Job, budget: &Budget) -> Result<Recorded<'a>, Error> {
        let simulation = Simulation::new(self.model, job, budget)?;
        if let Some(estimate) = self.estimates.get(job, budget) {
            return Ok(Recorded { estimate, simulation });
        }
        let estimate = Arc::new(simulation.estimate()?);
        self.estimates.insert(job, budget, estimate.clone());
        // Later questions start from the job with its defaults filled in.
        if estimate.job != *job {
            self.estimates.insert(&estimate.job, budget, estimate.clone());
        }
        Ok(Recorded { estimate, simulation })
    }

    /// `None` unless the simulated job leaves the headroom free and holds its batch. A "no" is cheaper than an estimate.
    pub(crate) fn room(&self, job: &Job, budget: &Budget) -> Option<Room> {
        if let Some(known) = self.estimates.get(job, budget) {
            let Estimate { verdict, peak_allocated_bytes, overhead_bytes, .. } = *known;
            match verdict {
                _ if !known.holds_batch() => return None,
                Verdict::Fits | Verdict::NoCard => {
                    return Some(Room {
                        job: known.job.clone(),
                        peak_allocated_bytes,
                        overhead_bytes,
                        verdict,
                    });
                }
                Verdict::Tight | Verdict::DoesNotFit => return None,
                // This verdict does not say how the simulated job fared.
                Verdict::Unknown => {}
            }
        }
        if let Some(known) = self.rooms.get(job, budget) {
            return known;
        }
        let room = if_it_has_room(self.model, job, budget);
        self.rooms.insert(job, budget, room.clone());
        room
    }
}

/// One answer asks about some hundred jobs at most, so a list is fast enough.
#[derive(Debug)]
struct Memo<T>(Mutex<Vec<(Job, Budget, T)>>);

impl<T: Clone> Memo<T> {
    fn get(&self, job: &Job, budget: &Budget) -> Option<T> {
        let budget = budget.for_job(job);
        let entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = entries.iter().find(|(own_job, own_budget, _)| own_job == job && *own_budget == budget);
        entry.map(|(_, _, value)| value.clone())
    }

    fn insert(&self, job: &Job, budget: &Budget, value: T) {
        let entry = (job.clone(), budget.for_job(job), value);
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(entry);
    }
}
