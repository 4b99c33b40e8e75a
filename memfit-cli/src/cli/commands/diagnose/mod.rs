//! `memfit diagnose`.

mod ending;

use std::path::PathBuf;

use anyhow::Result;
use ending::EndingFlags;

use super::{Answer, Report};
use crate::cli::flags::PatternFlags;
use crate::cli::render;
use crate::process::diagnose::diagnose;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memfit diagnose 4242
  memfit diagnose slurm-4242.out
  memfit diagnose train.out train.err --exit-code 0:125
  kubectl logs trainer | memfit diagnose - --exit-code 137

With neither --exit-code nor --signal, the job is taken to have failed.
Exit status: 0 whatever the cause, 2 on an error.")]
pub(crate) struct Args {
    /// A Slurm job's id, or files about one job: its output, sacct's report, or logs of "memfit track". - reads standard input
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,

    #[command(flatten)]
    ending: EndingFlags,

    #[command(flatten)]
    patterns: PatternFlags,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let found = diagnose(&args.logs, args.ending.exit(), &args.patterns.diagnoser()?, &render::warnings())?;
    let text = render::diagnosis(&found, args.logs.len() > 1);
    Report { json: serde_json::to_string_pretty(&found)?, text, status: 0 }.answer(args.json)
}
