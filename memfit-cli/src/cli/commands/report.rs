//! `memfit report`.

use std::path::PathBuf;

use anyhow::Result;

use super::{Answer, sbatch};
use crate::cli::files::{self, Output};
use crate::cli::{export, render};
use crate::process::comparison::Named;
use crate::process::run_log::RunLog;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memfit report run.jsonl
  memfit report run-*.jsonl --html ranks.html
  memfit report run.jsonl --follow
  memfit report run.jsonl --sbatch")]
pub(crate) struct Args {
    /// Logs that "memfit track --log" wrote. Several are compared side by side
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// Write every sample as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    /// Write one self-contained page with the curves, stages, alerts and limit
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Print the #SBATCH lines that ask Slurm for a run like this one. Several logs are the ranks of one job
    #[arg(long, conflicts_with_all = ["json", "follow"])]
    sbatch: bool,

    /// Keep the view up to date while the job runs
    #[arg(long, short, conflicts_with_all = ["json", "csv"])]
    follow: bool,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    files::ensure_distinct([&args.csv, &args.html])?;
    let csv = args.csv.clone().map(|path| Output::new("--csv", path)).transpose()?;
    let html = args.html.clone().map(|path| Output::new("--html", path)).transpose()?;
    let mut logs = RunLog::open_all(&args.logs)?;

    if args.follow {
        render::follow(&mut logs)?;
        for log in logs.iter().filter(|log| log.is_abandoned()) {
            render::progress(&format!(
                "{}: its memfit is gone, so the log ends here; the job may go on",
                log.run.name
            ));
        }
    }
    match csv {
        None => logs.iter_mut().try_for_each(|log| log.read(true, |_, _| Ok(())))?,
        Some(csv) => csv.write(|file| {
            let mut rows = export::Csv::new(file)?;
            logs.iter_mut().try_for_each(|log| log.read(true, |run, record| rows.add(run, record)))?;
            rows.finish()
        })?,
    }
    for log in logs.iter().filter(|log| log.skipped() > 0) {
        render::progress(&format!("{}: skipped {} damaged line(s)", log.run.name, log.skipped()));
    }

    let runs: Vec<Named> = logs.into_iter().map(|log| log.run).collect();
    if let Some(html) = html {
        html.write_text(&export::html(&runs))?;
    }
    if args.sbatch {
        return Ok(sbatch::of_runs(&runs));
    }
    let text = if args.json { format!("{:#}", export::summaries(&runs)) } else { render::runs(&runs) };
    Ok(Answer { text, status: 0 })
}
