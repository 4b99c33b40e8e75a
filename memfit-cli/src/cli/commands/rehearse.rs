//! `memfit rehearse`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use memfit_estimate::Budget;
use serde::Serialize;

use super::{Answer, ERROR, exit, python_of, status_of};
use crate::cli::files::{self, Output};
use crate::cli::flags::{CardFlags, ProtectionFlags, RankFlags, units};
use crate::cli::render;
use crate::cli::render::rehearse::{Waiting, failure, report};
use crate::process::rehearse::{Findings, NullGpu, Options, Outcome, rehearse};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memfit rehearse --gpu a100-40gb -- python train.py --batch 32
  memfit rehearse --gpu h100 --gpus 8 -- python train_fsdp.py
  memfit rehearse --gpu 24GiB --snapshot memory.pickle -- python train.py

The script runs unchanged, on a CUDA runtime that computes nothing. It needs a CUDA build of PyTorch, and no GPU. \
Once its steps repeat, it skips ahead to its longest batch, its validation and its later epochs. No weights are downloaded. \
What it writes is discarded, but for new downloads, and its uploads and experiment logs are held back.

Exit status: 0 if the job fits or is tight, or there is no card to judge by; 1 if it does not fit; 2 on an error; \
3 if the verdict is unknown.")]
pub(crate) struct Args {
    /// The command that runs the script, after --
    #[arg(last = true, required = true)]
    command: Vec<OsString>,

    /// End the script after so many optimizer steps [default: skip ahead through its whole run]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// Also write the JSON to a file
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,

    /// Write PyTorch's memory snapshot, for pytorch.org/memory_viz
    #[arg(long, value_name = "FILE")]
    snapshot: Option<PathBuf>,

    /// End a script that is still running after this time, and report what was seen
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = units::positive_time)]
    timeout: Duration,

    /// End the rehearsal if it takes more host memory than this [default: half of what is available]
    #[arg(long, value_name = "SIZE", value_parser = units::limit)]
    limit: Option<u64>,

    /// Show the script's own output, on standard error
    #[arg(long, short)]
    verbose: bool,

    #[command(flatten)]
    ranks: RankFlags,

    #[command(flatten)]
    card: CardFlags,

    #[command(flatten)]
    protection: ProtectionFlags,

    /// Only become the command, on a null GPU that runs out of memory. The runtime is written to this folder
    #[arg(long, value_name = "FOLDER", hide = true)]
    bare: Option<PathBuf>,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    findings: &'a Findings,
    /// The flags that were left at their defaults.
    assumed: &'a [String],
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let card = args.card.card(python_of(&args.command))?;
    let budget = args.card.budget_on(card.gpu.clone());
    if let Some(folder) = &args.bare {
        return become_command(args, &budget, folder);
    }
    files::ensure_distinct([&args.summary, &args.snapshot])?;
    let summary_file = args.summary.clone().map(|path| Output::new("--summary", path)).transpose()?;
    let snapshot_file = args.snapshot.clone().map(|path| Output::new("--snapshot", path)).transpose()?;
    let options = Options {
        command: &args.command,
        card,
        budget: budget.clone(),
        gpus: args.ranks.count(),
        steps: args.steps,
        timeout: args.timeout,
        limit: args.limit,
        wants_snapshot: snapshot_file.is_some(),
        shows_output: args.verbose,
        protection: args.protection.options(),
    };

    let waiting = Waiting::new(args.verbose);
    let outcome = rehearse(options, &render::warnings(), move |results| waiting.update(results));
    let (findings, snapshot) = match outcome {
        Ok(Outcome::Found { findings, snapshot }) => (findings, snapshot),
        Ok(Outcome::Failed { tracked, notes }) => {
            render::progress(&failure(&tracked, &notes));
            return Ok(Answer::silent(ERROR));
        }
        Err(error) => return exit::die_if_interrupted(error),
    };

    if let Some((output, mut snapshot)) = snapshot_file.zip(snapshot) {
        output.write(|file| Ok(std::io::copy(&mut snapshot, file).map(drop)?))?;
    }
    let assumed = args.card.assumed(&budget.overhead_bytes(findings.overhead_bytes));
    let json = serde_json::to_string_pretty(&Json { findings: &findings, assumed: &assumed })?;
    if let Some(file) = summary_file {
        file.write_text(&json)?;
    }
    let text = if args.json { json } else { report(&findings, &assumed) };
    Ok(Answer { text, status: status_of(findings.measured.verdict) })
}

/// For the project's own checks, which need a GPU that is there and no more.
fn become_command(args: &Args, budget: &Budget, folder: &Path) -> Result<Answer> {
    let card = NullGpu { budget, count: args.ranks.count(), is_limited: true };
    let variables = card.install(&std::path::absolute(folder)?)?;
    let error = std::process::Command::new(&args.command[0]).args(&args.command[1..]).envs(variables).exec();
    Err(error).with_context(|| format!("cannot run {:?}", args.command[0]))
}
