//! A search over real jobs, which believes a trial only if it did the work at that batch.

use std::collections::BTreeMap;

use super::answer::Answer;
use super::growth::Growth;
use super::remembered::{Remembered, comparable_peak};
use super::settings::{Goal, Search};
use super::trial::{Memory, Observation, Outcome, Peaks, SearchError};
use super::verdict::{Doubt, Symptoms, Verdict};
use crate::cache::Entry;
use crate::error::Error;

/// A job that calls so many batches too small has another fault.
const MOST_TOO_SMALL: usize = 3;
/// No change of kernel halves a peak, so a trial that far below a smaller batch's has skipped the work.
const COLLAPSE: u64 = 2;

/// What to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Run this batch, and [record](Inquiry::record) what is seen.
    Try(u64),
    /// Nothing: the search is over.
    Done(Answer),
}

/// A [`Search`] for a job that may end well without having done its work.
///
/// A later trial can put an earlier one in doubt. So the caller runs the trials, and each [`next`](Self::next)
/// works the search out afresh from all that has been seen. No batch is tried twice.
///
/// ```
/// use memfit_search::{Answer, Inquiry, Next, Observation, Peaks, Search};
///
/// // A loader that drops its last batch has nothing to give above 100 samples.
/// let mut inquiry = Inquiry::new(Search::new());
/// while let Next::Try(batch) = inquiry.next()? {
///     inquiry.record(batch, Observation::Ran { peaks: Peaks::default(), steps: Some(100 / batch) });
/// }
/// assert_eq!(inquiry.next()?, Next::Done(Answer::Found(100)));
/// # Ok::<(), memfit_search::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Inquiry {
    search: Search,
    seen: BTreeMap<u64, Observation>,
    first: Option<u64>,
    /// What tells this search from others in a cache.
    settings: String,
    remembered: Option<Remembered>,
}

impl Inquiry {
    /// One that has seen no trial yet.
    pub fn new(search: Search) -> Self {
        Self::with_cache(search, None, "")
    }

    /// One that makes use of what a cache holds for the job. `conditions` names whatever else decides the answer, such
    /// as the headroom in the budgets.
    ///
    /// If `known` is from the same search, its batch is tried once more, and stands unless it no longer fits or its
    /// peak has fallen by 2%. Otherwise it is only the first batch to try, if the search has no [start](Search::start).
    pub fn with_cache(mut search: Search, known: Option<&Entry>, conditions: &str) -> Self {
        let settings = format!("{} {conditions}", search.fingerprint());
        let remembered = known.and_then(|entry| Remembered::of(entry, &search, &settings));
        // For a decrease, the start is part of the question.
        if search.goal != Goal::Decrease {
            search.start = search.start.or(known.map(|entry| entry.batch));
        }
        Self { search, seen: BTreeMap::new(), first: None, settings, remembered }
    }

    /// Whether the answer is the cache's, which one trial has confirmed.
    pub fn is_cached(&self) -> bool {
        self.remembered.is_some_and(|it| {
            self.seen.get(&it.batch).is_some_and(|&seen| it.is_confirmed_by(seen, &self.search))
        })
    }

    /// What a cache should [remember](crate::Cache::remember). `None` until a new batch has been found.
    pub fn cache_entry(&self) -> Option<Entry> {
        let Ok(Next::Done(answer)) = self.next() else { return None };
        if self.is_cached() {
            return None;
        }
        let batch = answer.batch()?;
        let (_, peaks) = self.believed().find(|&(tried, _)| tried == batch)?;
        Some(Entry {
            batch,
            too_large: self.seen.keys().copied().find(|&tried| tried > batch),
            peak_bytes: comparable_peak(peaks),
            settings: Some(self.settings.clone()),
        })
    }

    /// What a new trial says about its batch, in view of the budgets and the trials so far.
    pub fn judge(&self, symptoms: &Symptoms) -> Verdict {
        let fits = |peaks| self.search.is_within_budgets(peaks);
        match symptoms.verdict(self.believed().any(|(_, peaks)| fits(peaks))) {
            Some(verdict) => verdict,
            None if fits(symptoms.peaks) => Verdict::Fits,
            None => Verdict::OverBudget,
        }
    }

    /// Adds a trial. It need not be one that [`next`](Self::next) asked for.
    pub fn record(&mut self, batch: u64, observation: Observation) {
        self.first.get_or_insert(batch);
        self.seen.insert(batch, observation);
    }

    /// Why the trial of `batch` is not believed, in view of all trials so far. It then counts as too large.
    pub fn doubt(&self, batch: u64) -> Option<Doubt> {
        let Some(&Observation::Ran { peaks, steps }) = self.seen.get(&batch) else { return None };
        if steps > Some(0) {
            return None;
        }
        // That only larger batches have stepped is no doubt of this one. It may need more passes for a step.
        if self.runs().any(|(smaller, _, steps)| smaller < batch && steps > Some(0)) {
            return Some(Doubt::NoStep);
        }
        let memory = if peaks.of(Memory::Gpu).is_some() { Memory::Gpu } else { Memory::Host };
        let has_fallen_from = |(smaller, before, _): (u64, Peaks, _)| {
            // The first trial may also download or prepare data, on the host.
            let is_comparable = smaller < batch && (memory == Memory::Gpu || Some(smaller) != self.first);
            let pair = peaks.of(memory).zip(before.of(memory));
            is_comparable
                && pair
                    .is_some_and(|(now, before)| now.saturating_add(memory.noise(before)) < before / COLLAPSE)
        };
        self.runs().any(has_fallen_from).then_some(Doubt::PeakFell)
    }

    /// The next batch to try, or the answer.
    ///
    /// # Errors
    /// If the search's settings are wrong.
    pub fn next(&self) -> Result<Next, Error> {
        self.search.check()?;
        match self.remembered {
            Some(known) if !self.seen.contains_key(&known.batch) => return Ok(Next::Try(known.batch)),
            Some(known) if self.is_cached() => return Ok(Next::Done(known.answer)),
            _ => {}
        }
        let Some(search) = self.above_too_small() else { return Ok(Next::Done(Answer::AlwaysTooSmall)) };
        let (smallest, largest) = search.ends()?;
        let best = match self.replay(&search, |_| true)? {
            Replayed::Wants(batch) => return Ok(Next::Try(batch)),
            Replayed::Ends(None) => return Ok(Next::Done(Answer::NothingFits)),
            Replayed::Ends(Some(best)) => best,
        };
        let is_idle = self.runs().any(|(batch, _, steps)| batch == best && steps == Some(0));
        // Even the first batch may have been larger than the data set, so the smallest has the last word.
        let no_grounds = match self.seen.contains_key(&smallest) {
            true => Next::Done(Answer::NoGrounds { is_idle }),
            false => Next::Try(smallest),
        };
        if is_idle {
            return Ok(no_grounds);
        }
        if best < largest {
            return Ok(Next::Done(Answer::Found(best)));
        }

        // Nothing failed, so only the peaks can show that the batch was used.
        let believed: Vec<(u64, Peaks)> = self.believed().collect();
        Ok(match Growth::up_to(best, &believed) {
            Growth::Continues => Next::Done(Answer::AtMaximum { batch: best, is_flat: false }),
            Growth::Stopped { memory, level } => self.start_of_plateau(search, memory, level)?,
            _ if self.search.is_open_ended() => no_grounds,
            growth => Next::Done(Answer::AtMaximum { batch: best, is_flat: growth == Growth::Never }),
        })
    }

    fn runs(&self) -> impl Iterator<Item = (u64, Peaks, Option<u64>)> {
        self.seen.iter().filter_map(|(&batch, observation)| match *observation {
            Observation::Ran { peaks, steps } => Some((batch, peaks, steps)),
            _ => None,
        })
    }

    fn believed(&self) -> impl Iterator<Item = (u64, Peaks)> {
        self.runs().filter(|&(batch, ..)| self.doubt(batch).is_none()).map(|(batch, peaks, _)| (batch, peaks))
    }

    /// Above a batch that ran, that error is about a last, partial batch, and says nothing of smaller ones.
    fn too_small(&self) -> impl Iterator<Item = u64> {
        let first_run = self.believed().next().map_or(u64::MAX, |(batch, _)| batch);
        let below = self.seen.range(..first_run);
        below.filter(|&(_, &observation)| observation == Observation::TooSmall).map(|(&batch, _)| batch)
    }

    /// The search without the batches that are too small. `None` if that leaves no hope.
    fn above_too_small(&self) -> Option<Search> {
        let Some(floor) = self.too_small().last() else { return Some(self.search.clone()) };
        if self.too_small().count() > MOST_TOO_SMALL && self.believed().next().is_none() {
            return None;
        }
        let failed = self.seen.range(floor..).find(|&(_, &observation)| observation == Observation::TooLarge);
        let start = match failed {
            _ if self.search.goal == Goal::Decrease => self.search.first_batch(),
            Some((&failed, _)) if self.believed().next().is_none() => floor.midpoint(failed),
            // A double would often leave the same last batch.
            _ => self.believed().next().map_or(2 * floor + 1, |(batch, _)| batch),
        };
        let search = self.search.clone().min(floor + 1).start(start);
        search.check().is_ok().then_some(search)
    }

    /// Runs `search` on what has been seen. A trial that is not `wanted` counts as too large.
    fn replay(&self, search: &Search, is_wanted: impl Fn(Peaks) -> bool) -> Result<Replayed, Error> {
        let outcome = |batch| match self.seen[&batch] {
            Observation::Ran { peaks, .. } if self.doubt(batch).is_none() && is_wanted(peaks) => {
                Outcome::Fitted(peaks)
            }
            _ => Outcome::OutOfMemory,
        };
        let (smallest, _) = search.ends()?;
        let trial = |batch| {
            let batch = self.stand_in(search, batch);
            let mut known = self.seen.range(smallest..=batch).rev();
            match known.find(|&(&seen, &observation)| seen == batch || observation != Observation::TooSmall) {
                Some((&same, _)) if same == batch => Ok(outcome(batch)),
                // A doubt can send the search down another path, on which this saves trials.
                Some((&smaller, _)) if outcome(smaller) == Outcome::OutOfMemory => Ok(Outcome::OutOfMemory),
                _ => Err(batch),
            }
        };
        match search.run(trial) {
            Ok(report) => Ok(Replayed::Ends(report.batch.map(|batch| self.stand_in(search, batch)))),
            Err(SearchError::Trial { source: batch, .. }) => Ok(Replayed::Wants(batch)),
            Err(SearchError::Settings(error)) => Err(error),
        }
    }

    /// A batch that leaves too small a last one says nothing about memory, so the next one speaks for it.
    fn stand_in(&self, search: &Search, batch: u64) -> u64 {
        let next = |&batch: &u64| {
            let is_unlucky = self.seen.get(&batch) == Some(&Observation::TooSmall);
            Some(is_unlucky.then(|| search.clone().min(batch + 1).ends())?.ok()?.0)
        };
        std::iter::successors(Some(batch), next).take(1 + MOST_TOO_SMALL).last().unwrap_or(batch)
    }

    /// The first batch whose peak passes `level` is the largest that the job really runs.
    fn start_of_plateau(&self, search: Search, memory: Memory, level: u64) -> Result<Next, Error> {
        let is_below = |peaks: Peaks| peaks.of(memory) <= Some(level);
        let search = search.goal(Goal::Largest).budget(memory, level);
        Ok(match self.replay(&search, is_below)? {
            Replayed::Wants(batch) => Next::Try(batch),
            Replayed::Ends(below) => {
                let first = self.believed().find(|&(batch, peaks)| Some(batch) > below && !is_below(peaks));
                let first = first.filter(|&(_, peaks)| self.search.is_within_budgets(peaks));
                Next::Done(
                    first.map(|(batch, _)| batch).or(below).map_or(Answer::NothingFits, Answer::Plateau),
                )
            }
        })
    }
}

enum Replayed {
    Wants(u64),
    Ends(Option<u64>),
}
