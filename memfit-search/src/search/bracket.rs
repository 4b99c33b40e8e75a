//! The two rungs between which the answer lies, and the choice of the next trial.

use super::ladder::Ladder;

/// How many trials beyond plain bisection's a forecast may waste.
const SPARE_TRIALS: u32 = 5;
/// Until something runs, each batch is this many times smaller.
const SHRINK: u64 = 8;
/// A trial is at most this many times the best batch, since a wild one can take a machine down.
const MOST_GROWTH: u64 = 16;
/// The growth where there is no peak to go by.
const BLIND_GROWTH: u64 = 4;

pub(super) struct Bracket<'a> {
    ladder: &'a Ladder,
    tolerance: f64,
    /// The highest rung that fitted, or 0.
    low: u64,
    /// The lowest rung that did not, or one past the last.
    high: u64,
    trials_left: u32,
    /// How often the forecast has said that the answer was reached.
    nudges: u32,
}

impl<'a> Bracket<'a> {
    pub(super) fn new(ladder: &'a Ladder, tolerance: f64) -> Self {
        let trials_left = ladder.len().ilog2() + 1 + SPARE_TRIALS;
        Self { ladder, tolerance, low: 0, high: ladder.len() + 1, trials_left, nudges: 0 }
    }

    pub(super) fn best(&self) -> Option<u64> {
        (self.low > 0).then(|| self.ladder.batch(self.low))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.high <= self.good_enough() + 1
    }

    pub(super) fn narrow(&mut self, batch: u64, fits: bool) {
        *(if fits { &mut self.low } else { &mut self.high }) = self.ladder.rung(batch);
        self.trials_left -= 1;
    }

    /// The allowed batch that is nearest to `batch` from below.
    pub(super) fn near(&self, batch: u64) -> u64 {
        self.safe(self.ladder.rung(batch))
    }

    /// What to try, given the batch at which the peaks say that the budget is reached.
    pub(super) fn next(&mut self, forecast: Option<f64>) -> u64 {
        let ladder = self.ladder;
        let failed = (self.high <= ladder.len()).then(|| ladder.batch(self.high));
        // A forecast that a trial has refuted is worth nothing.
        let forecast = forecast
            .filter(|&batch| batch > f64::NEG_INFINITY && failed.is_none_or(|failed| batch < failed as f64));
        // With a tolerance, aim at its middle, so that one trial on each side ends the search.
        let aim = forecast.map(|batch| ladder.rung((batch / (1.0 + self.tolerance / 2.0)) as u64));
        let Some(best) = self.best() else {
            return self.safe(aim.unwrap_or_else(|| ladder.rung(failed.unwrap_or(0) / SHRINK)));
        };
        let middle = failed.map(|failed| match failed / BLIND_GROWTH > best {
            true => ladder.rung((best as f64 * failed as f64).sqrt() as u64),
            false => self.low.midpoint(self.high),
        });
        let rung = match aim {
            None => middle.unwrap_or_else(|| ladder.rung(best.saturating_mul(BLIND_GROWTH))),
            Some(rung) if rung > self.good_enough() => rung,
            // Only a failure just above proves the answer. Steps of 1, 1, 2, 4… get past a wrong forecast.
            Some(_) => {
                self.nudges += 1;
                let step = 2u64.saturating_pow(self.nudges.saturating_sub(2));
                let least = self.good_enough() + 1;
                least.saturating_add(step - 1).min(middle.unwrap_or(u64::MAX)).max(least)
            }
        };
        self.safe(rung.min(ladder.rung(best.saturating_mul(MOST_GROWTH))))
    }

    /// The highest rung that the best batch is within the tolerance of.
    fn good_enough(&self) -> u64 {
        let reach = |best: u64| best.saturating_add((best as f64 * self.tolerance) as u64);
        self.best().map_or(0, |best| self.ladder.rung(reach(best)))
    }

    /// The batch nearest to `rung` that is untried, and after which bisection could still finish in time.
    fn safe(&self, rung: u64) -> u64 {
        let side = 2u64.saturating_pow(self.trials_left - 1);
        let least = self.high.saturating_sub(side);
        let most = self.low.saturating_add(side);
        self.ladder.batch(rung.clamp(least.max(self.low + 1), most.min(self.high - 1)))
    }
}
