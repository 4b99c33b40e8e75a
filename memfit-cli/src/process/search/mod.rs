//! Finds the batch for a command, by running it in protected trials. `memfit_search` decides what to try and believe.

mod budgets;
mod found;
mod options;
mod scaling;
mod symptoms;
mod trials;
mod tried;

use anyhow::Result;
use memfit_search::{Answer, Inquiry, Next, Verdict};
use memfit_track::Results;
use memfit_track::supervise::interruption;

use super::cached_batch::CachedBatch;
use super::protection::Protection;
use super::warnings::Warnings;
pub(crate) use budgets::Budgets;
pub(crate) use found::Found;
pub(crate) use options::Options;
use scaling::Forecast;
use trials::Trials;
pub(crate) use tried::Tried;

/// Follows a search as it goes.
pub(crate) trait Progress {
    /// All is ready for the first trial.
    fn start(&mut self, budgets: &Budgets, protection: Protection);
    fn begin_trial(&mut self, batch: u64);
    /// It is called every two seconds.
    fn update_trial(&mut self, batch: u64, results: &Results);
    fn end_trial(&mut self, tried: &Tried);
}

/// A trial that fails, or a signal, ends the search early and is no error.
pub(crate) fn search(options: &Options, warnings: &Warnings, progress: &mut impl Progress) -> Result<Found> {
    options.search.check()?;
    let trials = Trials::prepare(options, warnings)?;
    let mut cached =
        CachedBatch::new(options.uses_cache, options.command, &options.card, options.limit, warnings);
    if let Some(gpus) = options.rehearsed_gpus {
        let card = options.card.gpu.name.as_deref().unwrap_or("GPU");
        cached.key.device = Some(format!("{gpus} x {card}, rehearsed"));
    }
    let conditions = format!("{}% {}", options.budget.headroom_percent, trials.budgets.overhead);
    let search = trials.budgets.applied_to(options.search.clone());
    let mut inquiry = Inquiry::with_cache(search, cached.get().as_ref(), &conditions);

    progress.start(&trials.budgets, trials.sandbox.protection);
    let mut tried = Vec::new();
    let answer = inquire(&mut inquiry, &trials, &mut tried, progress);
    let interrupted_by = interruption();
    let answer = if interrupted_by.is_some() { None } else { answer? };
    if answer.is_some()
        && let Some(entry) = inquiry.cache_entry()
    {
        cached.remember(entry);
    }

    let mut found = Found::new(answer, tried, &trials.budgets, &trials.sandbox);
    found.accumulate = found.batch.and_then(|batch| options.search.accumulation(batch));
    found.cached = answer.is_some() && inquiry.is_cached();
    found.is_rehearsed = options.rehearsed_gpus.is_some();
    found.interrupted_by = interrupted_by;
    Ok(found)
}

/// Runs trials until there is an answer. `None` if a trial failed for another reason than its batch, or a signal came.
fn inquire(
    inquiry: &mut Inquiry,
    trials: &Trials,
    tried: &mut Vec<Tried>,
    progress: &mut impl Progress,
) -> Result<Option<Answer>> {
    while interruption().is_none() && tried.last().is_none_or(|last| last.outcome != Verdict::Failed) {
        let batch = match inquiry.next()? {
            Next::Try(batch) => batch,
            Next::Done(answer) => return Ok(Some(answer)),
        };
        let batch =
            match trials.rehearsed_budget().and_then(|budget| scaling::forecast(inquiry, tried, budget)) {
                Some(Forecast::Try(batch)) => batch,
                Some(Forecast::Settled(scaled)) => {
                    *inquiry = *scaled;
                    continue;
                }
                None => batch,
            };
        progress.begin_trial(batch);
        let trial = trials.run(batch, inquiry, tried, |results| progress.update_trial(batch, results))?;
        if interruption().is_some() {
            break;
        }
        if let Some(observation) = trial.observation {
            inquiry.record(batch, observation);
        }
        tried.push(trial);
        // The new trial may put earlier ones in doubt too.
        for trial in tried.iter_mut() {
            trial.put_in_doubt(inquiry.doubt(trial.batch));
        }
        progress.end_trial(&tried[tried.len() - 1]);
    }
    Ok(None)
}
