//! Runs a row in a real trainer, in that trainer's own environment, under `memfit rehearse`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::row::{Object, Row};
use crate::workspace::Workspace;

/// The lines of a failed run that are shown.
const LAST_LINES: usize = 40;

/// The file that pins a trainer. The Trainer itself runs in TRL's environment.
pub(crate) fn requirements(trainer: &str) -> String {
    format!("xtask/trainers/{}.txt", environment(trainer))
}

fn environment(trainer: &str) -> &str {
    if trainer == "transformers" { "trl" } else { trainer }
}

/// What `xtask/python/run_trainer.py` finds: the peaks, and if `with_timeline` each allocation and free. Paths in the
/// row's settings start from `folder`.
pub(crate) fn run(workspace: &Workspace, row: &Row, folder: &Path, with_timeline: bool) -> Result<Object> {
    let trainer = row.trainer().context("the row names no trainer")?;
    let python = workspace.environment(environment(trainer), &requirements(trainer))?.join("python");
    let scratch = tempfile::tempdir_in(&workspace.target)?;
    let mut whole = row.0.clone();
    whole.insert("config".to_owned(), row.config()?.into());
    whole.insert("timeline".to_owned(), with_timeline.into());
    fs::write(scratch.path().join("row.json"), Value::Object(whole).to_string())?;

    let gpu = if row.gpu_name() == "unlimited" { "a100-80gb" } else { row.gpu_name() };
    let gpus = row.0.get("job").and_then(|job| job["gpus"].as_u64()).unwrap_or(1).to_string();
    let scripts = workspace.root.join("xtask/python");
    let mut command = Command::new(workspace.debug_memfit()?);
    // The script writes only to its scratch folder, and ends itself.
    command.args([
        "rehearse",
        "--gpu",
        gpu,
        "--gpus",
        &gpus,
        "--protect",
        "none",
        "--steps",
        "1000000",
        "--verbose",
        "--",
    ]);
    command.arg(python).arg(scripts.join("run_trainer.py")).arg(scratch.path()).current_dir(folder);
    command.env("PYTHONPATH", scripts.join("stand_ins")).env("PYTHONDONTWRITEBYTECODE", "1");
    command.env("HF_DATASETS_CACHE", scratch.path().join("datasets")).env("HF_HUB_OFFLINE", "1");
    let output = command.output().context("cannot start memfit")?;

    let Ok(result) = fs::read(scratch.path().join("result.json")) else {
        let log = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<&str> = log.lines().collect();
        bail!(
            "{trainer} did not finish three steps:\n{}",
            lines[lines.len().saturating_sub(LAST_LINES)..].join("\n")
        );
    };
    Ok(serde_json::from_slice(&result)?)
}

/// The row with the peaks that its trainer reaches.
pub(crate) fn measure(workspace: &Workspace, row: &Row) -> Result<Row> {
    let mut peaks = run(workspace, row, &workspace.root, false)?;
    peaks.remove("events");
    Ok(Row(row.0.clone().into_iter().chain(peaks).collect()))
}
