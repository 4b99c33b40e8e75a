//! The command line: flags, commands, rendering and exports. Nothing outside this module imports from it.

mod caller;
pub(crate) mod commands;
mod export;
mod files;
pub(crate) mod flags;
mod naming;
pub(crate) mod render;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Arg, CommandFactory, Parser, Subcommand};

use commands::{Answer, cache, diagnose, estimate, list, manual, probe, report};

use crate::machine;

/// Tells whether a machine-learning job will fit on a GPU, before you run it, and what it used when you did.
#[derive(Parser)]
#[command(
    name = "memfit",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  memfit estimate llama-3.2-3b --seq 2048 --precision bf16 --lora-rank 16 --gpu rtx-4090
  memfit estimate --help
  memfit list gpus
  memfit probe
  memfit track -- python train.py
  memfit search -- python train.py --batch {batch}
  memfit rehearse --gpu a100-40gb -- python train.py
  memfit diagnose slurm-4242.out"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Estimate a job's peak GPU memory, and whether it fits a card
    Estimate(Box<estimate::Args>),
    /// List the built-in models or GPUs
    List(list::Args),
    /// Show the memory that this machine really has: host, container limits and GPUs
    Probe(probe::Args),
    /// Run a command unchanged, and report its peak memory and the stage that used it
    #[cfg(target_os = "linux")]
    Track(Box<commands::track::Args>),
    /// Show, compare or export the logs of tracked runs
    Report(report::Args),
    /// Find the largest batch that a command can run with, in a few trials
    #[cfg(target_os = "linux")]
    Search(Box<commands::search::Args>),
    /// Run a command, and start it again with half the batch if it runs out of memory
    #[cfg(target_os = "linux")]
    Run(Box<commands::run::Args>),
    /// Measure what a PyTorch script would need on a GPU that you do not have
    #[cfg(target_os = "linux")]
    Rehearse(Box<commands::rehearse::Args>),
    /// Read a job's logs to find whether it ran out of memory, and what to try
    Diagnose(diagnose::Args),
    /// Run a few small jobs on your GPU, to check memfit's figures and measure the card's overhead
    #[cfg(target_os = "linux")]
    Calibrate(commands::calibrate::Args),
    /// Show the batches that are remembered, or forget them and the recordings
    Cache(cache::Args),
    /// Print a script that completes memfit's flags in a shell
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { folder: std::path::PathBuf },
    /// Write the flag reference to a Markdown file
    #[command(hide = true)]
    Reference { file: std::path::PathBuf },
    /// Write the Python API's types of the flags to a file
    #[command(hide = true)]
    PythonFlags { file: std::path::PathBuf },
    #[command(name = machine::HELPER_COMMAND, hide = true)]
    AskDriver { request: String },
}

/// Runs the `memfit` command with the arguments of this process.
pub fn main() -> ExitCode {
    let failure = |error| Answer::failure(&render::error_line(&error));
    ExitCode::from(print(run().unwrap_or_else(failure)).unwrap_or_else(|error| failure(error).status))
}

fn run() -> anyhow::Result<Answer> {
    #[cfg(target_os = "linux")]
    if let Some(status) = crate::process::helpers::run_if_asked(&Vec::from_iter(std::env::args_os().skip(1)))
    {
        return status.map(Answer::silent);
    }
    let command = match parse(caller::words()).map_err(with_tip) {
        Ok(cli) => cli.command,
        Err(error) if caller::is_python() => return Ok(Answer::failure(&caller::without_usage(&error))),
        Err(error) => error.exit(),
    };
    match command {
        Command::Estimate(args) => estimate::run(&args),
        Command::List(args) => list::run(&args),
        Command::Probe(args) => probe::run(&args),
        #[cfg(target_os = "linux")]
        Command::Track(args) => commands::track::run(&args),
        Command::Report(args) => report::run(&args),
        #[cfg(target_os = "linux")]
        Command::Search(args) => commands::search::run(&args),
        #[cfg(target_os = "linux")]
        Command::Run(args) => commands::run::run(&args),
        #[cfg(target_os = "linux")]
        Command::Rehearse(args) => commands::rehearse::run(&args),
        Command::Diagnose(args) => diagnose::run(&args),
        #[cfg(target_os = "linux")]
        Command::Calibrate(args) => commands::calibrate::run(&args),
        Command::Cache(args) => cache::run(&args),
        Command::Completions { shell } => Ok(manual::completions(Cli::command(), shell)),
        Command::Man { folder } => manual::pages(Cli::command(), &folder),
        Command::Reference { file } => manual::reference(Cli::command(), file),
        Command::PythonFlags { file } => manual::python_flags(Cli::command(), file),
        Command::AskDriver { request } => {
            Ok(Answer { text: memfit_probe::answer_as_helper(&request), status: 0 })
        }
    }
}

fn parse(words: impl Iterator<Item = OsString>) -> Result<Cli, clap::Error> {
    Cli::try_parse_from(["memfit".into()].into_iter().chain(words))
}

/// Points out a forgotten `--` before a job's command, or what to write for a flag of an engine or a trainer.
fn with_tip(mut error: clap::Error) -> clap::Error {
    if let Some(tip) = dashes_tip(&error).or_else(|| renaming_tip(&error)) {
        error.remove(ContextKind::SuggestedArg);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn dashes_tip(error: &clap::Error) -> Option<String> {
    let takes_a_job = caller::words().next().is_some_and(|name| {
        Cli::command().find_subcommand(name).is_some_and(|it| it.get_positionals().any(Arg::is_last_set))
    });
    let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg) else { return None };
    let is_stray_word = error.kind() == clap::error::ErrorKind::UnknownArgument && !word.starts_with('-');
    if !(takes_a_job && is_stray_word) {
        return None;
    }
    // `rehearse` has taken the command's first word for a notebook.
    let earlier = parse(caller::words().take_while(|own| own != word.as_str())).err();
    let word = earlier
        .as_ref()
        .and_then(|it| it.get(ContextKind::InvalidValue))
        .map_or(word.clone(), ContextValue::to_string);
    Some(commands::forgotten_dashes(&word))
}

fn renaming_tip(error: &clap::Error) -> Option<String> {
    let words: Vec<String> = caller::words().map(|word| word.to_string_lossy().into()).collect();
    words.first().filter(|&command| command == "estimate")?;
    let invalid = error.get(ContextKind::InvalidArg)?.to_string();
    // clap takes `-ngl` for three flags, and names only `-n`.
    let flag = match invalid.split(' ').next()? {
        short if short.len() == 2 => words.iter().find(|word| word.starts_with(short))?,
        long => long,
    };
    let value = error.get(ContextKind::InvalidValue).map(ContextValue::to_string).unwrap_or_default();
    flags::engines::tip(flag, &value).or_else(|| flags::trainers::tip(flag))
}

/// A reader that has gone away is no error, and does not change the answer.
fn print(answer: Answer) -> anyhow::Result<u8> {
    if answer.text.is_empty() {
        return Ok(answer.status);
    }
    match writeln!(anstream::stdout(), "{}", answer.text) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write to standard output"))
        }
        _ => Ok(answer.status),
    }
}
