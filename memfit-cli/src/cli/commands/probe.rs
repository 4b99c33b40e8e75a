//! `memfit probe`.

use anyhow::Result;

use super::{Answer, Report};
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
    let json = format!("{:#}", export::probe(&host, &gpus));
    Report { json, text: render::probe(&host, &gpus), status: 0 }.answer(args.json)
}
