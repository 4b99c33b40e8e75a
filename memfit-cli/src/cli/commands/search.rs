//! `memfit search`.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use memfit_track::supervise::die_as;

use super::{Answer, ERROR, Report, python_of};
use crate::cli::flags::{CardFlags, GoalFlags, PatternFlags, ProtectionFlags, RankFlags, TrialFlags, units};
use crate::cli::render::{self, TrialTable};
use crate::cli::{caller, export};
use crate::process::search::{Found, Options, search};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memfit search -- python train.py --batch {batch}
  memfit search --global-batch 256 -- python train.py --batch {batch}
  memfit search --rehearse --gpu h100 -- python train.py --batch {batch}
  batch=$(memfit search --limit 16GiB --trial-time 30s -- ./train.sh {batch})

{batch} is replaced in any argument, and is also in $MEMFIT_BATCH. Each trial is a real run of the command, \
with MEMFIT_TRIAL=1 and no input. Files that it writes are discarded, except new downloads. Its uploads and \
experiment logs are not sent. A PyTorch trial skips ahead to its longest batch, its validation and its later epochs.

Exit status: 0 with a batch, 1 if nothing fits, 2 on an error or if no trial shows that the job used its batch.")]
pub(crate) struct Args {
    /// The command to try, after --
    #[arg(last = true, required = true)]
    command: Vec<OsString>,

    /// The host memory that the job may have [default: what is available now, or half of that with --rehearse]
    #[arg(long, value_name = "SIZE", value_parser = units::limit)]
    limit: Option<u64>,

    /// Do not read or update the cache of remembered batches
    #[arg(long)]
    no_cache: bool,

    /// Search for a GPU that you do not have, by running each trial as "memfit rehearse" does
    #[arg(long, conflicts_with = "trial_time")]
    rehearse: bool,

    #[command(flatten)]
    ranks: RankFlags,

    #[command(flatten)]
    patterns: PatternFlags,

    /// Print JSON instead of the batch alone
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    goal: GoalFlags,

    #[command(flatten)]
    trials: TrialFlags,

    #[command(flatten)]
    card: CardFlags,

    #[command(flatten)]
    protection: ProtectionFlags,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    ensure!(
        args.rehearse || args.ranks.gpus.is_none(),
        "--gpus is for rehearsed trials; add --rehearse, or leave it out"
    );
    let goal = args.goal.search()?;
    let card = args.card.card(python_of(&args.command))?;
    let options = Options {
        command: &args.command,
        search: goal,
        budget: args.card.budget_on(card.gpu.clone()),
        card,
        limit: args.limit,
        rehearsed_gpus: args.rehearse.then(|| args.ranks.count()),
        steps: args.trials.steps,
        trial_time: args.trials.trial_time,
        timeout: args.trials.timeout,
        shows_output: args.trials.verbose,
        uses_cache: !args.no_cache,
        diagnoser: args.patterns.diagnoser()?,
        protection: args.protection.options(),
    };

    let found =
        search(&options, &render::warnings(), &mut TrialTable::new(&options.card, args.trials.verbose))?;
    let status = if found.complete { u8::from(found.batch.is_none()) } else { ERROR };
    if caller::is_python() && found.interrupted_by.is_none() {
        return for_python(&found, status);
    }
    render::progress(&render::conclusion(&found));
    if let Some(signal) = found.interrupted_by {
        return Ok(Answer::silent(die_as(signal)));
    }
    let text = match found.batch {
        _ if args.json => serde_json::to_string_pretty(&found)?,
        Some(batch) if found.complete => batch.to_string(),
        _ => String::new(),
    };
    Ok(Answer { text, status })
}

/// A batch that is only the best so far is no answer, so it is raised and not returned.
fn for_python(found: &Found, status: u8) -> Result<Answer> {
    if !found.complete {
        return Ok(Answer::failure(&render::conclusion(found)));
    }
    let text = format!("{}\n{}", render::trial_table(found), render::conclusion(found));
    let report = Report { json: serde_json::to_string(found)?, text, status };
    report.illustrated(false, |_| export::notebook::search(found))
}
