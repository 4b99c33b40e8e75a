//! The largest size of a simulated job, whose trials are cheap and always end the same way.

use std::collections::BTreeMap;

use crate::search::{Memory, Outcome, Search, SearchError};

/// The sizes that are checked below an answer lie one part in this many apart. Up to twice this, that is every size.
const CHECK_EVERY: u64 = 50;

/// Searches over a simulation. It is asked about each size once, however many searches there are.
///
/// An allocator can fail one batch and run a larger one, whose tensors happen to fill its holes. An epoch's last,
/// smaller batch would not have that luck. So an answer stands only if the sizes down to two thirds of it pass too.
/// Further down, a batch would have to waste half its own size again to fail.
///
/// ```
/// use memfit_search::SimulatedSearch;
///
/// // Batch 35 fails although its peak is within the budget, so the lucky batches above it do not count.
/// let mut search = SimulatedSearch::new(|batch| Ok::<_, ()>((batch != 35 && batch <= 40, batch * 100)));
/// assert_eq!(search.largest(1000, 4000, |&result| result).ok(), Some(34));
/// ```
#[derive(Debug)]
pub struct SimulatedSearch<T, F> {
    simulate: F,
    results: BTreeMap<u64, T>,
}

impl<T, E, F: FnMut(u64) -> Result<T, E>> SimulatedSearch<T, F> {
    /// `simulate` takes a size, such as a batch or a context's length.
    pub fn new(simulate: F) -> Self {
        Self { simulate, results: BTreeMap::new() }
    }

    /// What the simulation says of one size.
    ///
    /// # Errors
    /// Its own.
    pub fn result(&mut self, size: u64) -> Result<&T, E> {
        if !self.results.contains_key(&size) {
            self.results.insert(size, (self.simulate)(size)?);
        }
        Ok(&self.results[&size])
    }

    /// The largest size up to `max` that passes, or 0. `judge` says whether a result passes, and what its peak
    /// is. The peaks forecast where `budget_bytes` is reached.
    ///
    /// # Errors
    /// If the simulation fails for a size that the answer depends on.
    pub fn largest(
        &mut self,
        mut max: u64,
        budget_bytes: u64,
        judge: impl Fn(&T) -> (bool, u64),
    ) -> Result<u64, SearchError<E>> {
        let passes = |result: &T| judge(result).0;
        while max > 0 {
            let known_to_pass = self.results.range(..=max).rev().find(|(_, result)| passes(result));
            let start = known_to_pass.map_or(1, |(&size, _)| size);
            let search = Search::new().start(start).max(max).budget(Memory::Gpu, budget_bytes);
            let report = search.run(|size| {
                let (has_passed, peak) = judge(self.result(size)?);
                // A peak over the budget fails by itself, and also tells the forecast by how much.
                Ok(if has_passed || peak > budget_bytes {
                    Outcome::fitted_on_gpu(peak)
                } else {
                    Outcome::OutOfMemory
                })
            })?;
            let Some(best) = report.batch else { break };
            match sizes_below(best).find(|&size| self.result(size).is_ok_and(|result| !passes(result))) {
                Some(failed) => max = failed - 1,
                None => return Ok(best),
            }
        }
        Ok(0)
    }
}

/// The smallest first. They are the same sizes for every answer, so that two answers share their checks.
fn sizes_below(answer: u64) -> impl Iterator<Item = u64> {
    let sizes = std::iter::successors(Some(1), |size| Some(size + (size / CHECK_EVERY).max(1)));
    sizes.skip_while(move |&size| size < answer - answer / 3).take_while(move |&size| size < answer)
}
