//! `cargo xtask bench`: memfit beside an earlier build of itself, the criterion suites, and memfit beside other tools.

mod baseline;
mod estimator;
mod harness;
mod search;
mod tracker;

use anyhow::Result;
use tempfile::TempDir;

use self::harness::Bench;
use crate::process::run;
use crate::workspace::Workspace;

#[derive(clap::Args)]
#[command(after_help = "$MEMFIT_BASELINE names the earlier build. Otherwise it is built once, under target.")]
pub(crate) struct Args {
    /// Leave out the other tools, so that no hub is needed
    #[arg(long)]
    quick: bool,
    /// Print only the CPU times of `estimate` beside the earlier build
    #[arg(long)]
    baseline_only: bool,
}

pub(crate) fn all(workspace: &Workspace, args: &Args) -> Result<()> {
    let mut bench = Bench { memfit: workspace.memfit()?, peers: None, scratch: TempDir::new()? };
    let against_baseline = baseline::table(workspace, &bench)?;
    if args.baseline_only {
        println!("{}\n\n{against_baseline}", machine()?);
        return Ok(());
    }

    run(workspace.cargo().args(["bench", "--bench", "estimate", "--bench", "poll"]))?;
    if !args.quick {
        bench.peers = Some(workspace.environment("peers", "xtask/peers.txt")?);
    }
    let rows = [estimator::rows(&bench)?, search::rows(&bench)?, tracker::rows(&bench)?].concat();
    println!("\n{}\n\n{against_baseline}", machine()?);
    println!("Times are medians, from a process's start to its exit.\n");
    println!("| what | memfit | at ten times the size | other tool |\n|---|---|---|---|");
    for row in rows {
        println!("| {} |", row.join(" | "));
    }
    Ok(())
}

fn machine() -> Result<String> {
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let processor = cpuinfo
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
        .map_or("an unknown processor", |(_, name)| name);
    let cores = std::thread::available_parallelism()?;
    Ok(format!("On {cores} cores of {processor}, under {}.", std::env::consts::OS))
}
