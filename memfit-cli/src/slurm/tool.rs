//! Runs one of Slurm's own commands.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use memfit_track::printable;

/// People set these for their own tables, and they would change ours.
const UNSET: [&str; 3] = ["SINFO_FORMAT", "SACCT_FORMAT", "SLURM_JSON"];

/// What it printed.
pub(super) fn ask(program: &str, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(program);
    for name in UNSET {
        command.env_remove(name);
    }
    // Times are then in seconds since 1970.
    command.env("SLURM_TIME_FORMAT", "%s");
    let output = command.args(arguments).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        bail!("{program} failed: {}", printable(said.lines().last().unwrap_or("it said nothing"), 200));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
