//! The batches that the constraints allow, in order.

use crate::error::Error;
use crate::wrong_setting::{Problem, WrongSetting};

/// Divisors are found by trial division, which this keeps to milliseconds.
const LARGEST_GLOBAL_BATCH: u64 = 1 << 40;

#[derive(Clone, Copy, Debug)]
pub(super) struct Constraints {
    pub(super) min: u64,
    pub(super) max: u64,
    pub(super) multiple_of: u64,
    pub(super) power_of_two: bool,
    pub(super) divisor_of: Option<u64>,
    /// With `drop_last`, the data set's size.
    pub(super) samples: Option<u64>,
}

/// Rungs count from 1: first evenly spaced ones, which may be billions, and then listed ones.
#[derive(Debug)]
pub(super) struct Ladder {
    first: u64,
    step: u64,
    spaced: u64,
    listed: Vec<u64>,
}

impl Ladder {
    pub(super) fn new(rules: Constraints) -> Result<Self, Error> {
        let Constraints { min, max, multiple_of: step, samples, .. } = rules;
        rules.check()?;
        let first = min.div_ceil(step);
        let last = max.min(samples.map_or(u64::MAX, |all| all / 2)) / step;
        let (spaced, mut listed): (u64, Vec<u64>) = match rules.divisor_of {
            Some(whole) => {
                let small = (1..=whole.isqrt()).filter(|&part| whole.is_multiple_of(part));
                (0, small.flat_map(|part| [part, whole / part]).collect())
            }
            None if rules.power_of_two => (0, (0..u64::BITS).map(|power| 1 << power).collect()),
            None => (last.saturating_sub(first - 1), samples.into_iter().collect()),
        };
        listed.retain(|&batch| rules.allow(batch));
        listed.sort_unstable();
        listed.dedup();
        let ladder = Self { first: first.saturating_mul(step), step, spaced, listed };
        if ladder.len() == 0 { Err(rules.impossible()) } else { Ok(ladder) }
    }

    pub(super) fn len(&self) -> u64 {
        self.spaced + self.listed.len() as u64
    }

    pub(super) fn batch(&self, rung: u64) -> u64 {
        match (rung - 1).checked_sub(self.spaced) {
            None => self.first + (rung - 1) * self.step,
            Some(place) => self.listed[place as usize],
        }
    }

    /// The highest rung that is not above `batch`, or 0.
    pub(super) fn rung(&self, batch: u64) -> u64 {
        let spaced = batch.checked_sub(self.first).map_or(0, |above| above / self.step + 1).min(self.spaced);
        spaced + self.listed.partition_point(|&own| own <= batch) as u64
    }
}

impl Constraints {
    fn allow(&self, batch: u64) -> bool {
        (self.min..=self.max).contains(&batch)
            && batch.is_multiple_of(self.multiple_of)
            && (batch.is_power_of_two() || !self.power_of_two)
            && self.samples.is_none_or(|all| batch <= all / 2 || batch == all)
    }

    fn check(&self) -> Result<(), Error> {
        let Self { min, max, .. } = *self;
        let problem = if min > max {
            Problem::MinAboveMax { min, max }
        } else if let Some(count) = self.divisor_of
            && count > LARGEST_GLOBAL_BATCH
        {
            Problem::OutOfRange { name: "global_batch", count, most: LARGEST_GLOBAL_BATCH }
        } else {
            return Ok(());
        };
        Err(WrongSetting(problem).into())
    }

    fn impossible(&self) -> Error {
        let demands = [
            (self.multiple_of > 1).then_some(("multiple_of", Some(self.multiple_of))),
            self.power_of_two.then_some(("power_of_two", None)),
            self.divisor_of.map(|whole| ("global_batch", Some(whole))),
            self.samples.is_some().then_some(("drop_last", None)),
        ];
        let demands = demands.into_iter().flatten().collect();
        WrongSetting(Problem::NoBatch { min: self.min, max: self.max, demands }).into()
    }
}
