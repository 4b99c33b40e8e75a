//! `memfit run`.

use std::cell::RefCell;
use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use memfit_search::{Cache, Cause, Diagnoser, Diagnosis, Remedy, Retry};
use memfit_track::{Results, Tracker};

use super::{Answer, track};
use crate::batch::{Remembered, Template};
use crate::card::Card;
use crate::flags::{PatternFlags, WatchFlags, units};
use crate::job::{self, Input, Plan, Stop, Target, Tracked};
use crate::{cause, render};

const DEFAULT_START: u64 = 32;

#[derive(clap::Args)]
#[command(mut_arg("capture", |flag| flag.hide(true)), after_help = "\
Examples:
  memfit run --start 64 -- python train.py --batch {batch}
  memfit run --start 256 --limit 32GiB -- ./train.sh {batch}

{batch} is replaced in any argument, and is also in $MEMFIT_BATCH. The job starts over with the same input, and what a failed try \
wrote stays. Its output is read on the way through. A job that hangs after one of its processes ran out of memory is ended.

Exit status: that of the last try, but never 0 if that ran out of memory or passed --limit; 127 or 126 if it cannot be started; 2 if memfit's own flags are wrong.")]
pub(crate) struct Args {
    /// The command to run, after --
    #[arg(last = true, required = true)]
    command: Vec<OsString>,

    /// The batch to begin with [default: what worked last time, or 32]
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

/// A try that is over.
struct Try {
    results: Results,
    /// Why it failed, if it did. Its status may still be 0.
    failure: Option<Diagnosis>,
    /// Whether it went on with less after an OOM, or crashed behind a pipe. It then says nothing for its batch.
    is_doubtful: bool,
    has_lost_output: bool,
}

impl Try {
    fn trouble(&self) -> &'static str {
        match &self.failure {
            Some(found) if found.cause == Cause::NotOom => "passed a kernel's size limit",
            _ => "ran out of memory",
        }
    }
}

/// A try that was not the last word.
enum Setback {
    OutOfMemory(Box<Try>),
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
    if let Some(mut entry) = known.clone() {
        // The job may have changed, so a batch that the user names is tried even if it has failed before.
        entry.too_large.take_if(|&mut failed| failed <= start);
        cache.set(remembered.key.clone(), entry);
    }

    let retry = Retry::when(start, |setback| {
        matches!(setback, Setback::OutOfMemory(_)) && job::interruption().is_none()
    });
    let input = RefCell::new(Input::of_this_process());
    let mut failed = None;
    let last = retry.min(args.min).key(remembered.key.clone()).cache(Some(&cache)).run(|batch| {
        let is_first = failed.is_none();
        render::progress(&match failed {
            Some((failed, trouble)) => {
                format!("memfit: batch {failed} {trouble}; starting again with batch {batch}")
            }
            None if known.as_ref().is_some_and(|entry| entry.batch == batch) => {
                format!("memfit: running with batch {batch}, which worked here before")
            }
            None => format!("memfit: running with batch {batch}"),
        });
        attempt(args, &command, &card, &diagnoser, &input, batch).map_err(|setback| match setback {
            // Only the first try still has all of its input without our help.
            Setback::Error(error) if is_first => Setback::Error(track::without_memfit(
                error,
                &command.words(batch),
                &[Template::variable(batch)],
            )),
            Setback::OutOfMemory(tried) => {
                failed = Some((batch, tried.trouble()));
                Setback::OutOfMemory(tried)
            }
            other => other,
        })
    });
    let last = match last {
        Ok(last) => {
            // A job that was stopped after hours has shown that its batch works. A quick crash has not.
            let has_lasted = last.results.duration() > args.retry_window;
            let has_worked = !last.is_doubtful
                && last
                    .failure
                    .as_ref()
                    .is_none_or(|it| it.cause == Cause::NotOom && !it.is_worth_retrying && has_lasted)
                && !cause::passed_limit(&last.results)
                && cause::hidden_by_success(&last.results, &diagnoser).is_none();
            let learnt =
                cache.get(&remembered.key).filter(|entry| has_worked && Some(entry) != known.as_ref());
            learnt.into_iter().for_each(|entry| remembered.set(entry));
            last
        }
        Err(gave_up) => match gave_up.source {
            Setback::Error(error) => return track::not_started(error),
            Setback::OutOfMemory(mut last) if gave_up.is_out_of_memory => {
                render::progress(&format!("memfit: even batch {} {}", gave_up.batch, last.trouble()));
                if let (Some(found), 1) = (&mut last.failure, gave_up.batch) {
                    found.remedies.retain(|&remedy| remedy != Remedy::SmallerBatch);
                }
                *last
            }
            Setback::OutOfMemory(last) => *last,
        },
    };
    if !args.quiet {
        render::progress(&format!("\n{}", render::run_with(&last.results, last.failure.clone())));
    }
    Ok(Answer::silent(match last.results.ending().and_then(job::pass_on) {
        Some(0) if last.failure.is_some() || last.has_lost_output => 1,
        status => status.unwrap_or(crate::ERROR),
    }))
}

/// A pipeline or a wrapper can exit with 0 after its trainer has died. A job that only mentioned an OOM, and
/// then had more to say, has lived through it.
fn failure(tracked: &Tracked, diagnoser: &Diagnoser) -> Option<Diagnosis> {
    let Tracked { results, stop, output, .. } = tracked;
    // A job may say that it does without a helper that has died.
    let is_survived = stop.is_none() && output.signs.survived_lack.is_some() && !output.ends_with_error();
    let uncaught = cause::uncaught_oom(results, diagnoser).map(|(_, found)| found).filter(|_| !is_survived);
    let said = || {
        let is_fatal = *stop == Some(Stop::OutOfMemory) || output.ends_with_error();
        cause::said_oom(results, diagnoser).filter(|found| is_fatal && cause::is_oom(found))
    };
    match cause::of(results, diagnoser) {
        Some(found) if found.cause != Cause::NotOom && stop.is_none() => Some(found),
        // What follows an OOM, such as another rank's broken connection, is its effect.
        Some(found) => uncaught.or_else(|| stop.and_then(|_| said())).or(Some(found)),
        None => uncaught.or_else(said),
    }
}

fn attempt(
    args: &Args,
    command: &Template,
    card: &Card,
    diagnoser: &Diagnoser,
    input: &RefCell<Input>,
    batch: u64,
) -> Result<Try, Setback> {
    let (words, watch) = (command.words(batch), WatchFlags { capture: true, ..args.watch.clone() });
    let plan = Plan {
        gpus: Some(card.watched.clone()),
        variables: vec![Template::variable(batch)],
        diagnoser: diagnoser.clone(),
        retry: Some(job::Retry { input, window: args.retry_window }),
        ..Plan::new(Target::Command(&words), &watch)
    };
    let begin = || Tracker::builder().run(job::describe(&plan.target));
    let tracked = job::track(&plan, begin, |_| {}).map_err(Setback::Error)?;
    let failure = failure(&tracked, diagnoser);
    let Tracked { results, tree, output, .. } = tracked;
    if let Some(line) = failure.as_ref().and_then(|found| found.line.as_ref())
        && results.ending().is_some_and(|ending| !ending.is_failure())
    {
        render::progress(&format!(
            "memfit: the job exited with 0, but it had said: {}\nmemfit: if that is no OOM, add --pattern not_oom=TEXT",
            render::words::cut(line)
        ));
    }
    if let Some(error) = &output.lost {
        render::progress(&format!("memfit: the job's standard output could not be written: {error}"));
    }
    let has_hidden_crash = failure.is_none() && output.ends_with_error();
    let is_doubtful = output.signs.survived_lack.is_some() || has_hidden_crash;
    let tried = Try { results, failure, is_doubtful, has_lost_output: output.lost.is_some() };
    if tree.pids().is_empty() {
        input.borrow_mut().settle();
    }
    if !tried.failure.as_ref().is_some_and(|found| found.is_worth_retrying) {
        return Ok(tried);
    }
    if tried.results.duration() > args.retry_window {
        render::progress(
            "memfit: the job ran out of memory after --retry-window, so it is not started again",
        );
        return Ok(tried);
    }
    // Workers that live on would hold the memory that the next try needs.
    job::end(&tree, watch.grace);
    if !input.borrow_mut().rewind() {
        render::progress(
            "memfit: the job is not started again, since what it read from its input could not be kept; give it a file",
        );
        return Ok(tried);
    }
    Err(Setback::OutOfMemory(Box::new(tried)))
}
