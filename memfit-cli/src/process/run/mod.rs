//! Runs the user's real job, and starts it again with half the batch if it runs out of memory.

mod attempt;

use std::cell::RefCell;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, bail};
use memfit_search::{Diagnoser, Entry, Remedy, Retry};
use memfit_track::supervise::{Input, interruption};
use memfit_track::{Tracker, printable};

use super::cached_batch::CachedBatch;
use super::job::{self, CannotTrack, Plan, Role, Target, Tracked, Watch};
use super::template::Template;
use super::warnings::Warnings;
use crate::card::Card;
pub(crate) use attempt::{Attempt, TooLarge};

const DEFAULT_START: u64 = 32;

pub(crate) struct Options<'a> {
    /// It has `{batch}` in it, or reads `$MEMFIT_BATCH`.
    pub(crate) command: &'a [OsString],
    pub(crate) start: Option<u64>,
    pub(crate) min: u64,
    /// A job that runs out of memory later than this is not started again.
    pub(crate) retry_window: Duration,
    pub(crate) uses_cache: bool,
    pub(crate) diagnoser: Diagnoser,
    pub(crate) watch: Watch,
}

pub(crate) enum Progress {
    Starting {
        batch: u64,
        is_remembered: bool,
    },
    Retrying {
        failed: TooLarge,
        batch: u64,
    },
    /// Even the smallest batch has failed.
    GivingUp(TooLarge),
}

/// Returns the last attempt. A job that fails is no error.
pub(crate) fn run(
    options: &Options,
    warnings: &Warnings,
    mut progress: impl FnMut(Progress),
) -> Result<Attempt> {
    options.watch.check()?;
    if let Some(start) = options.start.filter(|&start| start < options.min) {
        bail!("--min {} is above --start {start}; lower the first or raise the second", options.min);
    }
    let runner = Runner {
        options,
        command: Template::new(options.command)?,
        card: Card::of_this_machine(options.watch.device)?,
        input: RefCell::new(Input::of_this_process()),
        warnings,
    };
    let mut cached =
        CachedBatch::new(options.uses_cache, options.command, &runner.card, options.watch.limit, warnings);
    let remembered = cached.get().map(|entry| entry.batch);
    let start = options.start.or(remembered).unwrap_or(DEFAULT_START);

    let mut last_failure = None;
    let retry =
        Retry::when(start, |setback| matches!(setback, Setback::TooLarge(_)) && interruption().is_none());
    let outcome = retry.min(options.min).cache(None).run(|batch| {
        progress(match last_failure {
            Some(failed) => Progress::Retrying { failed, batch },
            None => Progress::Starting { batch, is_remembered: remembered == Some(batch) },
        });
        let (attempt, can_retry) = runner.attempt(batch, last_failure.is_none()).map_err(Setback::Error)?;
        if can_retry {
            last_failure = Some(attempt.too_large());
            return Err(Setback::TooLarge(Box::new(attempt)));
        }
        Ok(attempt)
    });

    match outcome {
        Ok(attempt) => {
            // The entry of a search has more in it, so the same batch does not replace that.
            let is_news = remembered != Some(attempt.batch);
            if is_news && attempt.shows_that_batch_works(options.retry_window, &options.diagnoser) {
                let mut entry = Entry::new(attempt.batch);
                entry.too_large = last_failure.map(|failed| failed.batch);
                cached.remember(entry);
            }
            Ok(attempt)
        }
        Err(gave_up) => match gave_up.source {
            Setback::Error(error) => Err(error),
            Setback::TooLarge(mut attempt) => {
                if gave_up.is_out_of_memory {
                    progress(Progress::GivingUp(attempt.too_large()));
                }
                if let (Some(failure), 1) = (&mut attempt.failure, attempt.batch) {
                    failure.remedies.retain(|&remedy| remedy != Remedy::SmallerBatch);
                }
                Ok(*attempt)
            }
        },
    }
}

/// Why an attempt is not the result.
enum Setback {
    TooLarge(Box<Attempt>),
    Error(anyhow::Error),
}

/// What all attempts have in common.
struct Runner<'a> {
    options: &'a Options<'a>,
    command: Template<'a>,
    card: Card,
    input: RefCell<Input>,
    warnings: &'a Warnings,
}

impl Runner<'_> {
    /// Also returns whether all is ready for another attempt with a smaller batch.
    fn attempt(&self, batch: u64, is_first: bool) -> Result<(Attempt, bool)> {
        let tracked = self.follow(batch, is_first)?;
        let attempt = Attempt::of(batch, &tracked, &self.options.diagnoser);
        if let Some(line) = attempt.failure.as_ref().and_then(|failure| failure.line.as_ref())
            && attempt.results.ending().is_some_and(|ending| !ending.is_failure())
        {
            self.warnings.warn(format!("the job exited with 0, but it had said: {}", printable(line, 600)));
            self.warnings.warn("if that is not an OOM, add --pattern not_oom=TEXT");
        }
        if let Some(error) = &tracked.output.write_error {
            self.warnings.warn(format!("the job's standard output could not be written: {error}"));
        }
        if tracked.tree.pids().is_empty() {
            self.input.borrow_mut().settle();
        }
        let is_worth_retrying = attempt.failure.as_ref().is_some_and(|failure| failure.is_worth_retrying);
        let can_retry = is_worth_retrying && self.prepare_retry(&tracked);
        Ok((attempt, can_retry))
    }

    fn follow(&self, batch: u64, is_first: bool) -> Result<Tracked> {
        let words = self.command.words(batch);
        let plan = Plan {
            target: Target::Command(&words),
            role: Role::Retryable { input: &self.input, window: self.options.retry_window },
            watch: &self.options.watch,
            gpus: Some(self.card.watched.clone()),
            variables: vec![Template::variable(batch)],
            diagnoser: &self.options.diagnoser,
            warnings: self.warnings,
        };
        let tracker = || Tracker::builder().run(job::describe(plan.target));
        match job::follow(&plan, tracker, |_| {}) {
            // Only the first attempt still has all of its input without our help.
            Err(error) if is_first => Err(CannotTrack::if_no_room(error, &words, plan.variables)),
            result => result,
        }
    }

    /// Returns false, with a warning, if the job cannot be started again.
    fn prepare_retry(&self, tracked: &Tracked) -> bool {
        if tracked.results.duration() > self.options.retry_window {
            self.warnings.warn("the job ran out of memory after --retry-window, so it is not started again");
            return false;
        }
        // Workers that live on would hold the memory that the next attempt needs.
        if !tracked.tree.end(self.options.watch.grace) {
            self.warnings.warn(job::CANNOT_END);
        }
        let has_input = self.input.borrow_mut().rewind();
        if !has_input {
            self.warnings.warn(
                "the job is not started again, since what it read from its input could not be kept; give it a file",
            );
        }
        has_input
    }
}
