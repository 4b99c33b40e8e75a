//! The estimator's accuracy and speed.

use std::fs;
use std::io::Write;

use anyhow::Result;
use memfit_estimate::{Budget, Gpu, Job, Mode, Model, Optimizer, estimate};
use serde_json::{Value, json};

use super::harness::{Bench, Row, beside, median, shown, time};

const RUNS: usize = 21;
const PEER_RUNS: usize = 5;
const REPOSITORY: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const REFERENCE: &str = include_str!("../../../memfit-estimate/tests/estimate/data/models.jsonl");

pub(super) fn rows(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = vec![accuracy()?];
    rows.push([
        "`estimate` of a sparse 100 GB weights file".to_owned(),
        sparse(bench, 100)?,
        sparse(bench, 1000)?,
        String::new(),
    ]);
    rows.extend(from_the_hub(bench)?);
    Ok(rows)
}

/// The rule that `accelerate estimate-memory` prints for Adam is four times the weights.
fn accuracy() -> Result<Row> {
    let mut errors = Vec::new();
    for line in REFERENCE.lines() {
        let row: Value = serde_json::from_str(line)?;
        let job: Job = serde_json::from_value(row["job"].clone())?;
        let is_adam = job.mode == Mode::Train
            && job.lora_rank.is_none()
            && job.optimizer.is_none_or(|it| matches!(it, Optimizer::AdamW | Optimizer::AdamWFused));
        let (Some(name), Some(want)) = (row["model"].as_str(), row["peak_allocated"].as_f64()) else {
            continue;
        };
        if is_adam && row.get("override").is_none() && row.get("gpu").is_none() {
            let got = estimate(
                &Model::builtin(name)?,
                &job.clone().keep_outputs(false),
                &Budget::new(Gpu::unlimited()),
            )?;
            let width = if ["bf16", "fp16"].contains(&job.precision.to_string().as_str()) { 2 } else { 4 };
            errors.push((
                got.params,
                [got.peak_allocated_bytes, 4 * width * got.params]
                    .map(|bytes| 100.0 * (bytes as f64 / want - 1.0).abs()),
            ));
        }
    }
    let spread = |which: usize, sizes: std::ops::Range<u64>| {
        let some: Vec<f64> = errors
            .iter()
            .filter(|(params, _)| sizes.contains(params))
            .map(|(_, errors)| errors[which])
            .collect();
        format!(
            "median {:.2}%, worst {:.2}% of {}",
            median(some.clone()),
            some.iter().copied().fold(0.0, f64::max),
            some.len()
        )
    };
    const LARGE: u64 = 3_000_000_000;
    let what = "Error of the allocated peak, on reference jobs with Adam, below and above 3B parameters";
    Ok([
        what.to_owned(),
        spread(0, 0..LARGE),
        spread(0, LARGE..u64::MAX),
        format!("accelerate's rule: {}", spread(1, 0..u64::MAX)),
    ])
}

fn sparse(bench: &Bench, gigabytes: u64) -> Result<String> {
    const TENSOR: u64 = 100_000_000;
    let entry = |place: u64| {
        (
            format!("layers.{place}.weight"),
            json!({"dtype": "BF16", "shape": [TENSOR / 2], "data_offsets": [place * TENSOR, (place + 1) * TENSOR]}),
        )
    };
    let header = Value::Object((0..10 * gigabytes).map(entry).collect()).to_string();
    let mut file = fs::File::create(bench.scratch.path().join("large.safetensors"))?;
    file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())?;
    file.set_len(8 + header.len() as u64 + 10 * gigabytes * TENSOR)?;
    Ok(shown(time(RUNS, bench.memfit("estimate large.safetensors --gpu unlimited"))?))
}

/// These need the hub, so a quick run has none.
fn from_the_hub(bench: &Bench) -> Result<Vec<Row>> {
    let hf_mem = || bench.peer("hf-mem", &format!("--model-id {REPOSITORY}"));
    let download = bench.peer("hf", &format!("download {REPOSITORY} config.json model.safetensors --quiet"));
    let accelerate =
        bench.peer("accelerate", &format!("estimate-memory {REPOSITORY} --library_name transformers"));
    let (Some(first), Some(again), Some(download), Some(accelerate)) =
        (hf_mem(), hf_mem(), download, accelerate)
    else {
        return Ok(Vec::new());
    };
    let row = |what: &str, flags: &str, name: &str, peer| {
        let ours = time(RUNS, bench.memfit(&format!("estimate {REPOSITORY} {flags}")))?;
        anyhow::Ok([what.to_owned(), shown(ours), String::new(), beside(name, time(PEER_RUNS, peer)?, ours)])
    };
    let serve = "--mode serve --gpu t4";
    let remote = row("Serving SmolLM2-135M, from the hub", serve, "hf-mem", first)?;
    time(1, download)?;
    Ok(vec![
        remote,
        row("The same from the cache", serve, "hf-mem", again)?,
        row(
            "Training it, from the cache, with the largest batch and advice",
            "--batch 32 --gpu t4",
            "accelerate",
            accelerate,
        )?,
    ])
}
