//! The settings of a search, and its loop.

use super::bracket::Bracket;
use super::forecast;
use super::ladder::{Constraints, Ladder};
use super::trial::{Memory, Outcome, Peaks, Report, SearchError, Trial};
use crate::error::Error;
use crate::wrong_setting::{Problem, WrongSetting};

const DEFAULT_START: u64 = 8;
/// No batch is larger, which keeps the arithmetic exact in floating point.
const LARGEST_BATCH: u64 = 1 << 48;
/// Many kernels give each sample a row of CUDA's grid, which has no more rows than this.
const DEFAULT_MAX: u64 = 65_535;

/// Which batch is wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Goal {
    /// The largest that fits.
    #[default]
    Largest,
    /// The [start](Search::start) if it fits, and otherwise the largest smaller one that does.
    Decrease,
    /// The first whose peak is in the [band](Search::band), or else the largest below the band.
    BigEnough,
}

/// The settings of a search. Each method sets one.
///
/// Whatever the trials answer: the result was tried and fitted, no batch is tried twice, and there are
/// at most five trials more than the maximum has binary digits.
#[derive(Clone, Debug)]
#[must_use]
pub struct Search {
    pub(super) goal: Goal,
    pub(super) start: Option<u64>,
    min: Option<u64>,
    max: Option<u64>,
    multiple_of: u64,
    power_of_two: bool,
    global_batch: Option<u64>,
    drop_last: bool,
    tolerance_percent: f64,
    band_percent: [f64; 2],
    budgets: [Option<u64>; 2],
    capacities: [Option<u64>; 2],
}

impl Default for Search {
    fn default() -> Self {
        Self::new()
    }
}

impl Search {
    /// A search for exactly the largest batch from 1 to 65,535, which starts at 8.
    pub fn new() -> Self {
        Self {
            goal: Goal::Largest,
            start: None,
            min: None,
            max: None,
            multiple_of: 1,
            power_of_two: false,
            global_batch: None,
            drop_last: false,
            tolerance_percent: 0.0,
            band_percent: [80.0, 85.0],
            budgets: [None; 2],
            capacities: [None; 2],
        }
    }

    /// Which batch is wanted.
    pub fn goal(self, goal: Goal) -> Self {
        Self { goal, ..self }
    }

    /// The first batch to try. One that the constraints rule out is moved to the nearest below that they allow.
    pub fn start(self, start: u64) -> Self {
        Self { start: Some(start), ..self }
    }

    /// The smallest batch to try. Default: 1, and 2 for [`Goal::BigEnough`].
    pub fn min(self, min: u64) -> Self {
        Self { min: Some(min), ..self }
    }

    /// The largest batch to try, such as the data set's size.
    pub fn max(self, max: u64) -> Self {
        Self { max: Some(max), ..self }
    }

    /// Allows only multiples of this.
    pub fn multiple_of(self, multiple_of: u64) -> Self {
        Self { multiple_of, ..self }
    }

    /// Allows only powers of two.
    pub fn power_of_two(self, power_of_two: bool) -> Self {
        Self { power_of_two, ..self }
    }

    /// Allows only divisors of this, so that gradient accumulation can make it up exactly.
    pub fn global_batch(self, batch: u64) -> Self {
        Self { global_batch: Some(batch), ..self }
    }

    /// Rules out batches between half the maximum and the maximum. A loader that drops its last batch would
    /// get one of those from the data set, and waste the rest.
    pub fn drop_last(self, drop_last: bool) -> Self {
        Self { drop_last, ..self }
    }

    /// Stops once no batch that is more than this much larger than the best can fit.
    pub fn tolerance_percent(self, tolerance_percent: f64) -> Self {
        Self { tolerance_percent, ..self }
    }

    /// The peaks that are [big enough](Goal::BigEnough), in percent of the capacity. Default: 80 to 85.
    pub fn band(self, low: f64, high: f64) -> Self {
        Self { band_percent: [low, high], ..self }
    }

    /// The highest peak that counts as fitting. A memory's peaks guide the search only if it has a budget.
    pub fn budget(mut self, memory: Memory, bytes: u64) -> Self {
        self.budgets[memory as usize] = Some(bytes);
        self
    }

    /// What the band is a share of. Default: the budget.
    pub fn capacity(mut self, memory: Memory, bytes: u64) -> Self {
        self.capacities[memory as usize] = Some(bytes);
        self
    }

    /// Checks the settings, as [`run`](Self::run) does first.
    ///
    /// # Errors
    /// If one is out of range, or no batch meets them all.
    pub fn check(&self) -> Result<(), Error> {
        self.ladder().map(drop)
    }

    /// The smallest and the largest batch that the settings allow.
    ///
    /// # Errors
    /// As [`check`](Self::check).
    pub fn ends(&self) -> Result<(u64, u64), Error> {
        self.ladder().map(|ladder| (ladder.batch(1), ladder.batch(ladder.len())))
    }

    /// Calls `trial` with one batch after another, and believes what it says. For a job that may end well without
    /// doing its work, use an [`Inquiry`](crate::Inquiry).
    ///
    /// # Errors
    /// If the settings are wrong, or a trial returns an error. That nothing fits is no error.
    pub fn run<E>(&self, mut trial: impl FnMut(u64) -> Result<Outcome, E>) -> Result<Report, SearchError<E>> {
        let ladder = self.ladder()?;
        let mut bracket = Bracket::new(&ladder, self.tolerance_percent / 100.0);
        let mut trials = Vec::new();
        let mut batch = bracket.near(self.first_batch());
        loop {
            let tried = match trial(batch) {
                Ok(outcome) => Trial { batch, outcome },
                Err(source) => {
                    let so_far = Report { batch: bracket.best(), trials };
                    return Err(SearchError::Trial { batch, source, so_far });
                }
            };
            trials.push(tried);
            // The smallest batch is an answer even above the band, as long as it is within the budget.
            let is_smallest = batch == ladder.batch(1);
            let ceiling =
                |memory| if is_smallest { self.budgets[memory as usize] } else { self.ceiling(memory) };
            let is_within =
                |memory| tried.peak(memory).zip(ceiling(memory)).is_none_or(|(peak, top)| peak <= top);
            let fits = tried.outcome != Outcome::OutOfMemory && Memory::BOTH.into_iter().all(is_within);
            bracket.narrow(batch, fits);
            if bracket.is_closed() || fits && self.is_big_enough(&tried) {
                return Ok(Report { batch: bracket.best(), trials });
            }
            batch = bracket.next(self.forecast(&trials));
        }
    }

    fn ladder(&self) -> Result<Ladder, Error> {
        let start = self.first_batch();
        let max = self.max.unwrap_or(DEFAULT_MAX);
        let min = self.min.unwrap_or(if self.goal == Goal::BigEnough { max.clamp(1, 2) } else { 1 });
        let counts = [("max", max), ("start", start), ("min", min), ("multiple_of", self.multiple_of)];
        let wrong = |problem| Err(WrongSetting(problem).into());
        for (name, count) in counts.into_iter().chain(self.global_batch.map(|batch| ("global_batch", batch)))
        {
            if !(1..=LARGEST_BATCH).contains(&count) {
                return wrong(Problem::OutOfRange { name, count, most: LARGEST_BATCH });
            }
        }
        let [low, high] = self.band_percent;
        if !(0.0 < low && low <= high && high <= 100.0) {
            return wrong(Problem::Band { low_percent: low, high_percent: high });
        }
        if !(0.0..=100.0).contains(&self.tolerance_percent) {
            return wrong(Problem::Tolerance { percent: self.tolerance_percent });
        }
        if self.goal == Goal::Decrease && start < min {
            return wrong(Problem::StartBelowMin { start, min });
        }
        Ladder::new(Constraints {
            min,
            max: if self.goal == Goal::Decrease { max.min(start) } else { max },
            multiple_of: self.multiple_of,
            power_of_two: self.power_of_two,
            divisor_of: self.global_batch,
            samples: self.drop_last.then_some(max),
        })
    }

    /// Whether the largest batch that it allows is one that nobody has asked for.
    pub fn is_open_ended(&self) -> bool {
        self.max.is_none() && self.global_batch.is_none() && self.goal != Goal::Decrease
    }

    /// The gradient accumulation with which `batch` makes up the [global batch](Self::global_batch), if there is one.
    pub fn accumulation(&self, batch: u64) -> Option<u64> {
        self.global_batch?.checked_div(batch)
    }

    pub(super) fn first_batch(&self) -> u64 {
        self.start.unwrap_or(DEFAULT_START)
    }

    /// All that decides the answer, as text. Budgets are left out, since they follow the free memory.
    pub(super) fn fingerprint(&self) -> String {
        // Only the other goals may stop at the start.
        let start = if self.goal == Goal::Largest { None } else { self.start };
        let values = serde_json::json!([
            start,
            self.min,
            self.max,
            self.tolerance_percent,
            self.multiple_of,
            self.power_of_two,
            self.global_batch,
            self.drop_last,
            self.band_percent,
        ]);
        format!("{:?} {values}", self.goal)
    }

    pub(super) fn is_within_budgets(&self, peaks: Peaks) -> bool {
        let is_within =
            |memory| self.budgets[memory as usize].is_none_or(|most| peaks.of(memory) <= Some(most));
        Memory::BOTH.into_iter().all(is_within)
    }

    /// The band in bytes, if the goal has one.
    fn band_of(&self, memory: Memory) -> Option<[u64; 2]> {
        let whole = self.capacities[memory as usize].or(self.budgets[memory as usize])?;
        (self.goal == Goal::BigEnough)
            .then(|| self.band_percent.map(|share| (whole as f64 * share / 100.0) as u64))
    }

    fn ceiling(&self, memory: Memory) -> Option<u64> {
        self.budgets[memory as usize].into_iter().chain(self.band_of(memory).map(|[_, high]| high)).min()
    }

    fn is_big_enough(&self, trial: &Trial) -> bool {
        let reaches = |memory| self.band_of(memory).is_some_and(|[low, _]| trial.peak(memory) >= Some(low));
        Memory::BOTH.into_iter().any(reaches)
    }

    /// The batch at which the first memory fills up.
    fn forecast(&self, trials: &[Trial]) -> Option<f64> {
        let of = |memory| {
            let ceiling = self.ceiling(memory)?;
            let aim = self.band_of(memory).map_or(ceiling, |[low, _]| low.min(ceiling).midpoint(ceiling));
            let point = |trial: &Trial| Some((trial.batch as f64, trial.peak(memory)? as f64));
            forecast::batch_at(aim as f64, trials.iter().filter_map(point).collect())
        };
        Memory::BOTH.into_iter().filter_map(of).min_by(f64::total_cmp)
    }
}
