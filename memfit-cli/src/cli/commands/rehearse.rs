//! `memfit rehearse`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use memfit_estimate::Budget;
use serde::Serialize;

use super::{Answer, Report, exit, forgotten_dashes, python_of, sbatch, status_of};
use crate::cli::files::{self, Output};
use crate::cli::flags::{CardFlags, ProtectionFlags, RankFlags, units};
use crate::cli::render::rehearse::{Waiting, failure, figures, report};
use crate::cli::{export, render};
use crate::process::notebook;
use crate::process::rehearse::{Findings, NullGpu, Options, Outcome, rehearse};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memfit rehearse --gpu a100-40gb -- python train.py --batch 32
  memfit rehearse --gpu h100 --gpus 8 -- python train_fsdp.py
  memfit rehearse --gpu 24GiB --snapshot memory.pickle -- python train.py
  memfit rehearse --sbatch -- python train.py
  memfit rehearse finetune.ipynb --gpu t4

The script runs unchanged, on a CUDA runtime that computes nothing. It needs a CUDA build of PyTorch, and no GPU. \
Once its steps repeat, it skips ahead to its longest batch, its validation and its later epochs. No weights are downloaded. \
What it writes is discarded, but for new downloads, and its uploads and experiment logs are held back.

Exit status: 0 if the job fits or is tight, or there is no card to judge by; 1 if it does not fit; 2 on an error; \
3 if the verdict is unknown.")]
pub(crate) struct Args {
    /// A Jupyter notebook, whose code cells are run in order
    #[arg(conflicts_with = "command", value_parser = notebook_path)]
    notebook: Option<PathBuf>,

    /// The command that runs the script, after --
    #[arg(last = true, required_unless_present = "notebook")]
    command: Vec<OsString>,

    /// The Python that runs a notebook, or its environment [default: the first that has PyTorch and IPython, in the active
    /// environment or on the PATH]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,

    /// End the script after so many optimizer steps [default: skip ahead through its whole run]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    steps: Option<u64>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// Print the #SBATCH lines that ask Slurm for the job. With no --gpu, they name the smallest card that has room
    #[arg(long, conflicts_with = "json")]
    sbatch: bool,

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
    let command = args.command()?;
    let python = python_of(&command);
    let card = if args.sbatch { args.card.card_for_slurm(python)? } else { args.card.card(python)? };
    let budget = args.card.budget_on(card.gpu.clone());
    if let Some(folder) = &args.bare {
        return become_command(&command, args.ranks.count(), &budget, folder);
    }
    files::ensure_distinct([&args.summary, &args.snapshot])?;
    let summary_file = args.summary.clone().map(|path| Output::new("--summary", path)).transpose()?;
    let snapshot_file = args.snapshot.clone().map(|path| Output::new("--snapshot", path)).transpose()?;
    let options = Options {
        command: &command,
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
        Ok(Outcome::Failed { tracked, notes }) => return Ok(Answer::failure(&failure(&tracked, &notes))),
        Err(error) => return exit::die_if_interrupted(error),
    };

    if let Some((output, mut snapshot)) = snapshot_file.zip(snapshot) {
        output.write(|file| Ok(std::io::copy(&mut snapshot, file).map(drop)?))?;
    }
    let assumed = args.card.assumed(&budget.clone().overhead_bytes(findings.overhead_bytes));
    let json = serde_json::to_string_pretty(&Json { findings: &findings, assumed: &assumed })?;
    if let Some(file) = summary_file {
        file.write_text(&json)?;
    }
    let report =
        Report { json, text: report(&findings, &assumed), status: status_of(findings.measured.verdict) };
    if args.sbatch {
        return sbatch::of_rehearsal(&findings, &budget, report);
    }
    report.illustrated(args.json, |text| export::notebook::figures(&figures(&findings), text))
}

impl Args {
    /// A notebook may also come after the dashes.
    fn command(&self) -> Result<Vec<OsString>> {
        let after_dashes = if let [only] = &self.command[..] { Some(Path::new(only)) } else { None };
        match self.notebook.as_deref().or(after_dashes.filter(|path| notebook::is_one(path))) {
            Some(path) => notebook::command(path, self.python.as_deref()),
            None if self.python.is_some() => {
                bail!("--python is for a notebook; begin the command with that Python instead")
            }
            None => Ok(self.command.clone()),
        }
    }
}

fn notebook_path(word: &str) -> Result<PathBuf, String> {
    let tip = || format!("it is no .ipynb; {}", forgotten_dashes(word));
    Some(PathBuf::from(word)).filter(|path| notebook::is_one(path)).ok_or_else(tip)
}

/// For the project's own checks, which need a GPU that is there and no more.
fn become_command(command: &[OsString], count: u16, budget: &Budget, folder: &Path) -> Result<Answer> {
    let card = NullGpu { budget, count, is_limited: true };
    let variables = card.install(&std::path::absolute(folder)?)?;
    let error = std::process::Command::new(&command[0]).args(&command[1..]).envs(variables).exec();
    Err(error).with_context(|| format!("cannot run {:?}", command[0]))
}
