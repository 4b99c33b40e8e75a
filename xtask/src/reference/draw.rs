//! `cargo xtask draw`: random jobs, to show the estimator's error on jobs that nobody has tuned it to.

use anyhow::Result;
use fastrand::Rng;
use memfit_estimate::{Budget, Model, estimate};
use serde_json::{Value, json};

use super::file;
use super::pytorch::PyTorch;
use super::remake::changes;
use super::row::{Object, Row};
use crate::workspace::Workspace;

/// An A100 and three other generations of card. Each one more means another start of Python.
const GPUS: [Option<&str>; 4] = [None, Some("t4"), Some("rtx-3090"), Some("l40s")];
const PRECISIONS: [&str; 5] = ["fp32", "bf16", "fp16", "amp-bf16", "amp-fp16"];
const OPTIMIZERS: [&str; 8] =
    ["adamw", "adamw-fused", "adamw-8bit", "sgd", "sgd-momentum", "rmsprop", "adagrad", "adafactor"];
const HEADS: [&str; 6] =
    ["causal-lm", "masked-lm", "seq2seq-lm", "text-classification", "question-answering", "none"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The same seed draws the same jobs. Take a new one once the estimator has been fixed against the last jobs
    seed: u64,
    /// How many jobs to draw
    #[arg(long, default_value_t = 40)]
    count: usize,
}

pub(crate) fn rows(workspace: &Workspace, args: &Args) -> Result<Vec<Row>> {
    let newer = file::read(&file::folder(workspace).join("families.jsonl"))?;
    let mut rng = Rng::with_seed(args.seed);
    let mut rows = Vec::new();
    while rows.len() < args.count {
        let row = draw_row(&mut rng, &newer)?;
        // Settings that contradict each other get no estimate. The figures play no part in the choice.
        let (model, job) = row.model_and_job()?;
        if estimate(&model, &job, &Budget::new(row.gpu()?)).is_ok() {
            rows.push(row);
        }
    }
    Ok(rows)
}

pub(crate) fn run(workspace: &Workspace, args: &Args) -> Result<()> {
    let mut rows = rows(workspace, args)?;
    PyTorch::prepare(workspace)?.measure(&rows.clone(), |index, measured| {
        println!("{}: {}", measured.title(), changes(&rows[index], &measured));
        rows[index] = measured;
        Ok(())
    })?;
    file::write(&file::folder(workspace).join("drawn.jsonl"), &rows)
}

/// The `newer` rows have the configs of the newer families, each cut to a few layers.
fn draw_row(rng: &mut Rng, newer: &[Row]) -> Result<Row> {
    let name = if one_in(rng, 6) {
        format!("torchvision:{}", pick(rng, &Model::torchvision_names().collect::<Vec<_>>()))
    } else {
        pick(rng, &Model::builtins().map(|(name, _)| name.to_owned()).collect::<Vec<_>>())
    };
    let mut row = Row(Object::from_iter([("model".to_owned(), name.into())]));
    // Cutting would leave a hybrid without some of its kinds of layer, or a tower without its outputs.
    let is_of = |other: &Row| row.config().is_ok_and(|config| config["model_type"] == other.name());
    let is_newer = rng.bool() || newer.iter().any(is_of);
    if is_newer {
        row = pick(rng, newer);
        row.0.retain(|field, _| field == "model" || field == "config");
    }
    let config = if row.torchvision_name().is_some() { Object::new() } else { row.config()? };
    let is_transformer = !config.is_empty() && config["model_type"] != "resnet";
    if is_transformer && !is_newer {
        row.cut_to(rng.usize(2..=6))?;
    }
    if let Some(gpu) = pick(rng, &GPUS) {
        row.0.insert("gpu".to_owned(), gpu.into());
    }

    let mode = pick(rng, &["train", "train", "train", "train", "infer", "generate"]);
    let mut job = json!({"mode": mode, "precision": pick(rng, &PRECISIONS)});
    if is_newer || config.contains_key("vocab_size") {
        draw_tokens(rng, &mut job);
        if config.contains_key("vision_config") && !one_in(rng, 3) {
            draw_images(rng, &mut job);
        }
    } else {
        job["batch"] = rng.u64(2..=48).into();
        job["image"] = match config.get("image_size") {
            Some(side) => json!([side, side]),
            None => json!([rng.u64(64..=320), rng.u64(64..=320)]),
        };
    }
    if mode == "train" {
        draw_training(rng, &mut job, is_transformer);
    }
    if is_transformer && one_in(rng, 4) {
        job["attention"] = "eager".into();
    }
    row.0.insert("job".to_owned(), job);
    Ok(row)
}

fn draw_tokens(rng: &mut Rng, job: &mut Value) {
    let batch = rng.u64(1..=8);
    job["batch"] = batch.into();
    job["seq"] = rng.u64(64..=1536).into();
    if batch > 1 && one_in(rng, 3) {
        job["padded"] = true.into();
    }
    if one_in(rng, 3) {
        job["head"] = pick(rng, &HEADS).into();
    }
    if job["mode"] == "generate" {
        job["new_tokens"] = rng.u64(2..=40).into();
    }
}

fn draw_images(rng: &mut Rng, job: &mut Value) {
    job["images"] = rng.u64(1..=2).into();
    job["image"] = json!([rng.u64(100..=800), rng.u64(100..=800)]);
    if job["mode"] == "train" && rng.bool() {
        job["freeze_tower"] = true.into();
    }
}

fn draw_training(rng: &mut Rng, job: &mut Value, is_transformer: bool) {
    job["optimizer"] = pick(rng, &OPTIMIZERS).into();
    job["keep_outputs"] = rng.bool().into();
    if one_in(rng, 4) {
        job["accumulate"] = rng.u64(2..=4).into();
    }
    if is_transformer && one_in(rng, 3) {
        job["checkpointing"] = true.into();
    }
    if is_transformer && one_in(rng, 3) {
        job["lora_rank"] = pick(rng, &[4, 8, 16, 64]).into();
        if one_in(rng, 3) {
            job["quantize"] = "nf4".into();
        }
    }
    if one_in(rng, 5) {
        job["gpus"] = rng.u64(2..=8).into();
        // PyTorch cannot shard bitsandbytes' tensors or run Adafactor on shards, and the recipe finds the blocks to shard in transformers only.
        let can_shard = is_transformer
            && job["quantize"].is_null()
            && job["optimizer"] != "adamw-8bit"
            && job["optimizer"] != "adafactor";
        job["parallel"] = if can_shard && rng.bool() { "fsdp" } else { "ddp" }.into();
    }
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}
