//! A recorded job at any batch, from a few recordings.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::budget::Budget;
use crate::error::Error;
use crate::estimate::estimate;
use crate::estimator::Estimator;
use crate::job::Job;
use crate::model::Model;
use crate::recipe::Recordings;
use crate::report::Estimate;
use crate::resolve::resolve;

/// A forecast counts as right if its allocated peak is within one part in this many.
const PRECISION: u64 = 1000;

/// Estimates of one job at any batch. A search tries dozens of batches, and a recording takes seconds. So batches
/// are forecast from two that were recorded, and only the search's answer is [confirmed](Self::confirm).
#[derive(Debug)]
pub struct Forecast<'a> {
    estimator: &'a Estimator<'a>,
    recordings: &'a Recordings,
    job: Job,
    budget: Budget,
    recorded: BTreeMap<u64, Arc<Estimate>>,
    /// The model that forecasts, once one is needed.
    model: Option<Model>,
    /// The batch whose requests it has, and the one that shows how they grow.
    anchors: [u64; 2],
    forecasts: BTreeMap<u64, Arc<Estimate>>,
}

impl Estimator<'_> {
    /// `None` for a described model, whose estimates are quick at any batch.
    pub fn forecast(&self, job: &Job, budget: &Budget) -> Option<Forecast<'_>> {
        let recordings = self.model().recordings()?;
        // A lone example takes shortcuts, such as views in place of copies, so no forecast starts from it.
        let anchors = if job.batch == 1 { [2, 1] } else { [job.batch, job.batch + 1] };
        Some(Forecast {
            estimator: self,
            recordings,
            job: job.clone(),
            budget: budget.clone(),
            recorded: BTreeMap::from([(job.batch, self.estimate(job, budget).ok()?)]),
            model: None,
            anchors,
            forecasts: BTreeMap::new(),
        })
    }
}

impl Forecast<'_> {
    /// The job at this `batch`: as it was recorded, or else as it is forecast.
    ///
    /// # Errors
    /// If a batch that the forecast rests on cannot be recorded, or the sizes overflow.
    pub fn estimate(&mut self, batch: u64) -> Result<Arc<Estimate>, Error> {
        if let Some(known) = self.recorded.get(&batch).or(self.forecasts.get(&batch)) {
            return Ok(known.clone());
        }
        let model = match self.model.take() {
            Some(model) => model,
            None => self.forecasting_model()?,
        };
        let forecast =
            Arc::new(estimate(self.model.insert(model), &self.job.clone().batch(batch), &self.budget)?);
        self.forecasts.insert(batch, forecast.clone());
        Ok(forecast)
    }

    /// Records this `batch`, and says whether its forecast was right. If not, later forecasts start from it.
    ///
    /// # Errors
    /// If it cannot be recorded.
    pub fn confirm(&mut self, batch: u64) -> Result<bool, Error> {
        let forecast = self.estimate(batch)?;
        let real = self.estimator.estimate(&self.job.clone().batch(batch), &self.budget)?;
        let error = real.peak_allocated_bytes.abs_diff(forecast.peak_allocated_bytes);
        let is_close = error <= real.peak_allocated_bytes / PRECISION;
        if !is_close && batch > 1 {
            self.anchors = [batch, self.anchors[0]];
            self.model = None;
            self.forecasts.clear();
        }
        let is_right = is_close && real.verdict == forecast.verdict;
        self.recorded.insert(batch, real);
        Ok(is_right)
    }

    /// The batches that were recorded, the smallest first.
    pub fn recorded(&self) -> impl Iterator<Item = (u64, &Estimate)> {
        self.recorded.iter().map(|(&batch, estimate)| (batch, &**estimate))
    }

    fn forecasting_model(&self) -> Result<Model, Error> {
        let model = self.estimator.model();
        let plan = resolve(&self.job, model, &self.budget.gpu)?.plan;
        Ok(model.with_recordings(self.recordings.forecasting(&plan, self.anchors, &self.budget.gpu)?))
    }
}
