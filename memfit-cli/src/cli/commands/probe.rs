//! `memfit probe`.

use anyhow::Result;

use super::Answer;
use crate::cli::{export, render};
use crate::machine;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  memfit probe\n  memfit probe --json")]
pub(crate) struct Args {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let probe = machine::probe();
    let host = probe.host();
    let gpus = probe.gpus();
    let text =
        if args.json { format!("{:#}", export::probe(&host, &gpus)) } else { render::probe(&host, &gpus) };
    Ok(Answer { text, status: 0 })
}
