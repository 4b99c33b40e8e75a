//! `memfit run`.

use std::cell::RefCell;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use memfit_search::{Cache, Diagnoser, Retry};
use memfit_track::{Results, Tracker};

use super::{Answer, track};
use crate::batch::{Remembered, Template};
use crate::card::Card;
use crate::flags::{PatternFlags, WatchFlags, units};
use crate::job::{self, Input, Plan, Target, Tracked};
use crate::{cause, render};

const DEFAULT_START: u64 = 32;

#[derive(clap::Args)]
#[command(mut_arg("capture", |flag| flag.hide(true)), after_help = "\
Examples:
  memfit run --start 64 -- python train.py --batch {batch}
  memfit run --start 256 --limit 32GiB -- ./train.sh {batch}

{batch} is replaced in any argument, and is also in $MEMFIT_BATCH. The job starts over with the same input, and what a failed try \
wrote stays. Its standard error is read on the way through, and so is no terminal; its standard output is not.

Exit status: that of the last try; 127 or 126 if it cannot be started; 2 if memfit's own flags are wrong.")]
pub(crate) struct Args {
    /// The command to run, after --
    #[arg(last = true, required = true)]
    command: Vec<OsString>,

    /// The batch to begin with, unless it is known to fail [default: what worked last time, or 32]
    #[arg(long, value_name = "N", value_parser = units::positive_count, allow_negative_numbers = true)]
    start: Option<u64>,

    /// The smallest batch to try
    #[arg(long, value_name = "N", default_value = "1", value_parser = units::positive_count)]
    min: u64,

    /// Start again only if the job ran out of memory within this time of its start
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = units::time)]
    retry_window: Duration,

    /// Neither use nor keep what worked
    #[arg(long)]
    no_cache: bool,

    /// Print no summary at the end
    #[arg(long, short)]
    quiet: bool,

    #[command(flatten)]
    patterns: PatternFlags,

    #[command(flatten)]
    watch: WatchFlags,
}

/// A try that was not the last word.
enum Setback {
    OutOfMemory(Box<Results>),
    Error(anyhow::Error),
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    args.watch.check()?;
    if let Some(start) = args.start.filter(|&start| start < args.min) {
        anyhow::bail!("--min {} is above --start {start}; lower the first or raise the second", args.min);
    }
    let (command, diagnoser) = (Template::new(&args.command)?, args.patterns.diagnoser()?);
    let card = Card::of_this_machine(args.watch.device)?;
    let mut remembered = Remembered::new(!args.no_cache, &command, &card, args.watch.limit);
    let (cache, known) = (Cache::new(), remembered.get());
    let start = args.start.or(known.as_ref().map(|entry| entry.batch)).unwrap_or(DEFAULT_START);
    known.iter().for_each(|entry| cache.set(remembered.key.clone(), entry.clone()));

    let retry = Retry::when(start, |setback| {
        matches!(setback, Setback::OutOfMemory(_)) && job::interruption().is_none()
    });
    let input = RefCell::new(Input::of_this_process());
    let mut failed = None;
    let last = retry.min(args.min).key(remembered.key.clone()).cache(Some(&cache)).run(|batch| {
        let is_first = failed.is_none();
        render::progress(&match failed.replace(batch) {
            Some(failed) => {
                format!("memfit: batch {failed} ran out of memory; starting again with batch {batch}")
            }
            None if batch < start => {
                format!("memfit: running with batch {batch}, since {start} is remembered as too large; --no-cache tries it")
            }
            None if known.as_ref().is_some_and(|entry| entry.batch == batch) => {
                format!("memfit: running with batch {batch}, which worked here before")
            }
            None => format!("memfit: running with batch {batch}"),
        });
        attempt(args, &command, &card, &diagnoser, &input, batch).map_err(|setback| match setback {
            // Only the first try still has all of its input without our help.
            Setback::Error(error) if is_first => {
                Setback::Error(track::without_memfit(error, &command.words(batch), &[Template::variable(batch)]))
            }
            other => other,
        })
    });
    let results = match last {
        Ok(results) => {
            let found = cause::of(&results, &diagnoser);
            // A job that was stopped after hours has shown that its batch works. A quick crash has not.
            let has_worked = found
                .is_none_or(|it| !it.smaller_batch_may_help && results.duration() > args.retry_window)
                && !cause::passed_limit(&results)
                && cause::hidden_by_success(&results, &diagnoser).is_none();
            let learnt =
                cache.get(&remembered.key).filter(|entry| has_worked && Some(entry) != known.as_ref());
            learnt.into_iter().for_each(|entry| remembered.set(entry));
            results
        }
        Err(gave_up) => match gave_up.source {
            Setback::Error(error) => return track::not_started(error),
            Setback::OutOfMemory(results) if gave_up.is_out_of_memory => {
                render::progress(&format!("memfit: even batch {} runs out of memory", gave_up.batch));
                *results
            }
            Setback::OutOfMemory(results) => *results,
        },
    };
    if !args.quiet {
        render::progress(&format!("\n{}", render::run(&results)));
    }
    Ok(Answer::silent(results.ending().and_then(job::pass_on).unwrap_or(crate::ERROR)))
}

fn attempt(
    args: &Args,
    command: &Template,
    card: &Card,
    diagnoser: &Diagnoser,
    input: &RefCell<Input>,
    batch: u64,
) -> Result<Results, Setback> {
    let (words, watch) = (command.words(batch), WatchFlags { capture: true, ..args.watch.clone() });
    let plan = Plan {
        gpus: Some(card.watched.clone()),
        variables: vec![Template::variable(batch)],
        diagnoser: diagnoser.clone(),
        input: Some(input),
        ..Plan::new(Target::Command(&words), &watch)
    };
    let begin = || Tracker::builder().run(job::describe(&plan.target));
    let Tracked { results, tree, .. } = job::track(&plan, begin, |_| {}).map_err(Setback::Error)?;
    if tree.pids().is_empty() {
        input.borrow_mut().settle();
    }
    if !cause::of(&results, diagnoser).is_some_and(|found| found.is_worth_retrying) {
        return Ok(results);
    }
    if results.duration() > args.retry_window {
        render::progress(
            "memfit: the job ran out of memory after --retry-window, so it is not started again",
        );
        return Ok(results);
    }
    // Workers that live on would hold the memory that the next try needs.
    job::end(&tree, watch.grace);
    if !input.borrow_mut().rewind() {
        render::progress(
            "memfit: the job is not started again, since what it read from its input could not be kept; give it a file",
        );
        return Ok(results);
    }
    Err(Setback::OutOfMemory(Box::new(results)))
}
