//! The same job at other sizes.

use serde::Serialize;

use crate::budget::Budget;
use crate::choice::SweepOver;
use crate::error::Error;
use crate::estimator::Estimator;
use crate::job::{Field, Job};
use crate::report::Estimate;
use crate::sleap::Training;
use crate::verdict::Verdict;

const MOST_HALVINGS: u32 = 6;
const MOST_DOUBLINGS: u32 = 12;
/// Without a card, no size fails and ends the sweep.
const DOUBLINGS_WITHOUT_A_CARD: u32 = 4;
/// The shortest sequence, and the smallest side of an image.
const SMALLEST_INPUT: u64 = 32;

/// What a job needs as one of its sizes is halved and doubled.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Sweep {
    /// The size that changes.
    pub over: SweepOver,
    /// Whether the images are SLEAP's square crops.
    #[serde(skip)]
    pub is_of_crops: bool,
    /// The smallest first, up to the first that does not fit or that the model refuses.
    pub points: Vec<SweepPoint>,
}

/// The job at one size.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SweepPoint {
    /// Its batch.
    pub batch: u64,
    /// Its sequences' length.
    pub seq: Option<u64>,
    /// Its images' size. For SLEAP, that of the frames or crops before scaling and padding.
    pub image: Option<[u64; 2]>,
    /// Whether it fits.
    pub verdict: Verdict,
    /// What it [needs](crate::required_bytes).
    pub required_bytes: u64,
    /// Its allocated peak.
    pub peak_allocated_bytes: u64,
    /// Whether this is the size that the sweep started from.
    #[serde(skip)]
    pub is_own: bool,
}

impl Estimator<'_> {
    /// Sweeps around the job of `known`, which needs `known_required_bytes`. `sleap` is the run that the model is from.
    ///
    /// # Errors
    /// If the model has no such size.
    pub fn sweep(
        &self,
        over: SweepOver,
        known: &Estimate,
        known_required_bytes: u64,
        budget: &Budget,
        sleap: Option<&Training>,
    ) -> Result<Sweep, Error> {
        if over == SweepOver::Seq && known.job.seq.is_none() {
            return Err(Error::setting(
                Field::Seq,
                "cannot be swept, since this model reads images; use image",
            ));
        }
        if over == SweepOver::Image && known.job.image.is_none() {
            return Err(Error::setting(
                Field::Image,
                "cannot be swept, since this model reads text; use seq",
            ));
        }
        let image = sleap.map_or(known.job.image, Training::input_size);
        let sweeper = Sweeper { estimator: self, over, job: &known.job, image, budget, sleap };

        let halved = (1..=MOST_HALVINGS).rev().filter_map(|times| sweeper.scaled(|size| size >> times));
        let mut points: Vec<SweepPoint> = halved.collect();
        points.push(SweepPoint { is_own: true, ..SweepPoint::new(known, image, known_required_bytes) });
        let doublings =
            if budget.gpu.capacity_bytes.is_some() { MOST_DOUBLINGS } else { DOUBLINGS_WITHOUT_A_CARD };
        for times in 1..=doublings {
            // What is not modelled can leave the verdict open however large the job is.
            let is_too_large = |point: &SweepPoint| match point.verdict {
                Verdict::Unknown => budget.gpu.capacity_bytes.is_some_and(|card| point.required_bytes > card),
                verdict => verdict == Verdict::DoesNotFit,
            };
            if points.last().is_some_and(is_too_large) {
                break;
            }
            let Some(point) = sweeper.scaled(|size| size << times) else { break };
            points.push(point);
        }
        let is_of_crops = sleap.is_some_and(|training| training.resolved().crop.is_some());
        Ok(Sweep { over, is_of_crops, points })
    }
}

impl SweepPoint {
    fn new(estimate: &Estimate, image: Option<[u64; 2]>, required_bytes: u64) -> Self {
        Self {
            batch: estimate.job.batch,
            seq: estimate.job.seq,
            image,
            verdict: estimate.verdict,
            required_bytes,
            peak_allocated_bytes: estimate.peak_allocated_bytes,
            is_own: false,
        }
    }
}

struct Sweeper<'a> {
    estimator: &'a Estimator<'a>,
    over: SweepOver,
    job: &'a Job,
    /// The images' size as the user sets it.
    image: Option<[u64; 2]>,
    budget: &'a Budget,
    sleap: Option<&'a Training>,
}

impl Sweeper<'_> {
    /// `None` if the size is too small to be of interest, or the model refuses it.
    fn scaled(&self, scale: impl Fn(u64) -> u64) -> Option<SweepPoint> {
        let scale_input = |size| Some(scale(size)).filter(|&scaled| scaled >= SMALLEST_INPUT.min(size));
        let job = self.job.clone();
        match self.over {
            SweepOver::Batch => self.point(self.estimator, &job.batch(scale(self.job.batch)), self.image),
            SweepOver::Seq => self.point(self.estimator, &job.seq(scale_input(self.job.seq?)?), self.image),
            SweepOver::Image => {
                let [height, width] = self.image?;
                let image = [scale_input(height)?, scale_input(width)?];
                let Some(training) = self.sleap else {
                    return self.point(self.estimator, &job.image(image), Some(image));
                };
                // A SLEAP model is made for one size of input, and supplies the job's.
                let model = training.with_input_size(image).model().ok()?;
                self.point(&Estimator::new(&model), &Job { image: None, ..job }, Some(image))
            }
        }
    }

    fn point(&self, estimator: &Estimator, job: &Job, image: Option<[u64; 2]>) -> Option<SweepPoint> {
        let recorded = estimator.record(job, self.budget).ok()?;
        Some(SweepPoint::new(&recorded.estimate, image, recorded.required_bytes().ok()?))
    }
}
