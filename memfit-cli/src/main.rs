//! The `memfit` command: flags, the joins between the libraries, and rendering.

// Other systems lack the commands that run a job, and so do not use all that those share with the rest.
#![cfg_attr(not(target_os = "linux"), expect(dead_code, unused_imports))]

#[cfg(target_os = "linux")]
mod batch;
mod card;
mod cause;
mod commands;
mod comparison;
#[cfg(target_os = "linux")]
mod descriptors;
mod export;
mod files;
mod flags;
mod folders;
mod hub;
#[cfg(target_os = "linux")]
mod job;
mod largest;
mod machine;
#[cfg(target_os = "linux")]
mod protection;
#[cfg(target_os = "linux")]
mod rehearse;
mod render;
mod secrets;
mod signal_mask;
mod source;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Arg, CommandFactory, Parser, Subcommand};

use commands::{Answer, cache, diagnose, estimate, list, manual, probe, report};

/// The exit status of an error. It is clap's too, and keeps "broke" apart from "does not fit".
const ERROR: u8 = 2;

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
    /// Run a command unchanged, and tell what memory it used and where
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
    /// Run a PyTorch script on a GPU that you do not have, and tell what it would hold there
    #[cfg(target_os = "linux")]
    Rehearse(Box<commands::rehearse::Args>),
    /// Tell from a job's output whether a lack of memory killed it, and what to try
    Diagnose(diagnose::Args),
    /// List or clear the batches that search and run remember
    Cache(cache::Args),
    /// Print a script that completes memfit's flags in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { folder: std::path::PathBuf },
    #[command(name = machine::HELPER_COMMAND, hide = true)]
    AskDriver { request: String },
    #[cfg(target_os = "linux")]
    #[command(name = protection::Entry::NAME, hide = true)]
    Enter(protection::Entry),
    #[cfg(target_os = "linux")]
    #[command(name = job::Inheritance::NAME, hide = true)]
    Heir(job::Inheritance),
    #[cfg(target_os = "linux")]
    #[command(name = job::Feeder::NAME, hide = true)]
    Feed,
}

fn main() -> ExitCode {
    let answer = match Cli::try_parse().unwrap_or_else(|error| with_tip(error).exit()).command {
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
        Command::Cache(args) => cache::run(&args),
        Command::Completions { shell } => Ok(manual::completions(Cli::command(), shell)),
        Command::Man { folder } => manual::pages(Cli::command(), &folder),
        Command::AskDriver { request } => {
            Ok(Answer { text: memfit_probe::answer_as_helper(&request), status: 0 })
        }
        #[cfg(target_os = "linux")]
        Command::Enter(entry) => entry.run().map(Answer::silent),
        // These two have no standard error to print on.
        #[cfg(target_os = "linux")]
        Command::Heir(inheritance) => Ok(Answer::silent(inheritance.run().is_err().into())),
        #[cfg(target_os = "linux")]
        Command::Feed => Ok(Answer::silent((!job::Feeder::run().unwrap_or(false)).into())),
    };
    ExitCode::from(answer.and_then(print).unwrap_or_else(|error| {
        render::error(&error);
        ERROR
    }))
}

/// Points out a forgotten `--` before a job's command.
fn with_tip(mut error: clap::Error) -> clap::Error {
    let takes_a_job = std::env::args_os().nth(1).is_some_and(|name| {
        Cli::command().find_subcommand(name).is_some_and(|it| it.get_positionals().any(Arg::is_last_set))
    });
    if let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg)
        && error.kind() == clap::error::ErrorKind::UnknownArgument
        && takes_a_job
        && !word.starts_with('-')
    {
        let tip = format!("put -- before the job's command, as in: -- {word} …");
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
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

/// A thread's result. Its panic goes on in this thread.
fn joined<T>(thread: std::thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
