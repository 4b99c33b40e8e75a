//! `cargo xtask diff-timeline`: the first allocation or free at which the estimator differs from PyTorch.

mod compare;
mod recorded;
mod report;

use std::process::ExitCode;

use anyhow::{Context, Result};
use memfit_estimate::{Budget, estimate, timeline};

use self::recorded::Recorded;
use crate::reference::flags::{RowFlags, object};
use crate::reference::row::{Object, Row};
use crate::workspace::Workspace;

#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  cargo xtask diff-timeline olmo-2-7b --layers 2 '{"batch": 2, "seq": 200, "precision": "bf16"}'
  cargo xtask diff-timeline config.json --layers 1 '{"batch": 2, "seq": 200, "mode": "infer"}' --print
  cargo xtask diff-timeline qwen3-0.6b --layers 2 --trainer trl '{"use_peft": true, "max_length": 512}'
  cargo xtask diff-timeline "$(sed -n 3p memfit-estimate/tests/estimate/data/options.jsonl)"

Exit status: 0 if the timelines agree, 1 if they differ, and 2 on an error."#)]
pub(crate) struct Args {
    #[command(flatten)]
    row: RowFlags,
    /// The fields of the job in JSON, unless a whole row is given
    #[arg(value_parser = object)]
    job: Option<Object>,
    /// Leave out tensors of up to this size [default: 65536, or 16 for each token if that is more]
    #[arg(long, value_name = "BYTES")]
    ignore: Option<u64>,
    /// Show a later difference, after so many
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip: usize,
    /// How many events to show before and after the difference
    #[arg(long, value_name = "N", default_value_t = 8)]
    context: usize,
    /// Print all of PyTorch's timeline and compare nothing. The family need not be described
    #[arg(long)]
    print: bool,
    /// Run PyTorch again, even if its timeline for this job is saved under target/timelines
    #[arg(long)]
    fresh: bool,
}

pub(crate) fn run(workspace: &Workspace, args: &Args) -> Result<ExitCode> {
    let row = with_two_micro_batches(args.row.row(args.job.as_ref())?);
    let ignore = args.ignore.unwrap_or_else(|| largest_bookkeeping(&row));
    if args.print {
        let pytorch = Recorded::of(workspace, &row, args.fresh)?;
        report::whole(&pytorch.larger_than(ignore))?;
        return Ok(ExitCode::SUCCESS);
    }

    let hint = "the estimator refuses this job; --print shows PyTorch's timeline alone";
    let (model, job) = row.model_and_job().context(hint)?;
    let gpu = row.gpu()?;
    let mut ours = timeline(&model, &job, &gpu).context(hint)?;
    ours.retain(|bytes| bytes.unsigned_abs() > ignore.into());
    let estimate = estimate(&model, &job, &Budget::new(gpu))?;

    let pytorch = Recorded::of(workspace, &row, args.fresh)?;
    let theirs = pytorch.larger_than(ignore);
    let their_sizes: Vec<i128> = theirs.iter().map(|event| event.bytes).collect();
    let differences = compare::differences(&their_sizes, &ours);
    match differences.get(args.skip) {
        Some(difference) => report::difference(difference, &theirs, &ours, args.context),
        None if differences.is_empty() => {
            println!("No difference in {} allocations and frees of over {ignore} bytes.", ours.len());
        }
        None => println!("No more differences were found after the first {}.", differences.len()),
    }
    report::peaks(&pytorch, &estimate);
    let later = differences.len().saturating_sub(args.skip).saturating_sub(1);
    if later > 0 {
        println!("\nLater differences: {later}. --skip {} shows the next.", args.skip + 1);
    }
    Ok(if differences.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The estimator leaves out scalars, and some of the integers that are kept for each token.
fn largest_bookkeeping(row: &Row) -> u64 {
    const BYTES_PER_TOKEN: u64 = 16;
    const LEAST: u64 = 64 << 10;
    let count = |field| row.0.get("job").and_then(|job| job[field].as_u64()).unwrap_or(1);
    count("batch").saturating_mul(count("seq")).saturating_mul(BYTES_PER_TOKEN).max(LEAST)
}

/// The estimator acts out two micro-batches of a step, and repeats the second. PyTorch must do just as many.
fn with_two_micro_batches(mut row: Row) -> Row {
    if let Some(accumulate) = row.0.get_mut("job").and_then(|job| job.get_mut("accumulate"))
        && accumulate.as_u64() > Some(2)
    {
        *accumulate = 2.into();
    }
    row
}
