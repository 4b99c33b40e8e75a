//! `cargo xtask add-rows`: measures new jobs, and adds them to a file of reference rows.

use anyhow::{Result, ensure};
use serde_json::json;

use super::file;
use super::flags::{RowFlags, object};
use super::pytorch::PyTorch;
use super::remake::changes;
use super::row::{Object, Row};
use crate::workspace::Workspace;

#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  cargo xtask add-rows options config.json --layers 2 '{"batch": 2, "seq": 512}' '{"mode": "infer", "seq": 900}'
  cargo xtask add-rows parameters config.json --layers 2 '{"head": "causal-lm"}' '{"head": "none"}'"#)]
pub(crate) struct Args {
    /// A file in memfit-estimate/tests/estimate/data, without ".jsonl". Rows for "parameters" get names and shapes
    file: String,
    #[command(flatten)]
    row: RowFlags,
    /// The fields of a job in JSON, one for each new row
    #[arg(value_name = "JOB", value_parser = object)]
    jobs: Vec<Object>,
}

pub(crate) fn run(workspace: &Workspace, args: &Args) -> Result<()> {
    let files = file::all(workspace)?;
    let path = file::folder(workspace).join(&args.file).with_extension("jsonl");
    let names: Vec<_> = files.iter().filter_map(|file| file.file_stem()?.to_str()).collect();
    ensure!(
        files.contains(&path),
        "no file of rows is named {:?}; choose from {}",
        args.file,
        names.join(", ")
    );

    let mut new: Vec<Row> = if args.jobs.is_empty() {
        vec![args.row.row(None)?]
    } else {
        args.jobs.iter().map(|job| args.row.row(Some(job))).collect::<Result<_>>()?
    };
    if path.ends_with("parameters.jsonl") {
        for row in &mut new {
            row.0.insert("parameters".to_owned(), json!([]));
        }
    }
    let mut rows = file::read(&path)?;
    PyTorch::prepare(workspace)?.measure(&new, |index, measured| {
        println!("{}: {}", measured.title(), changes(&new[index], &measured));
        if !rows.contains(&measured) {
            rows.push(measured);
        }
        file::write(&path, &rows)
    })?;
    println!("The rows are in {}. `cargo xtask accuracy` holds the estimator against them.", path.display());
    Ok(())
}
