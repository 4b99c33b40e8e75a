//! The crate's tests, through its public interface. They are one program, so that it is linked once.

mod advice;
mod cards;
mod case;
mod configs;
mod gaps;
mod gpus;
mod images;
mod jobs;
mod llama_cpp;
mod measured;
mod parameters;
mod properties;
mod quantized;
mod real_cards;
mod real_servers;
mod recorded;
mod serving;
mod settings;
mod sleap;
mod suggestions;
mod trainer_configs;
mod trainer_runs;
mod verdicts;
mod vision;
mod vllm;
mod weights;
mod writers;

use memfit_estimate::{Budget, Error, Estimate, Gpu, Job, Model, estimate};
use serde_json::{Map, Value};

const MIB: u64 = 1 << 20;

/// A built-in model's config, with some fields changed.
fn config(name: &str, changes: &Value) -> Map<String, Value> {
    let entries: Vec<Value> = serde_json::from_str(include_str!("../../data/models.json")).unwrap();
    let entry = entries.iter().find(|entry| entry["name"] == name).unwrap();
    let mut config = entry["config"].as_object().unwrap().clone();
    config.extend(changes.as_object().cloned().unwrap_or_default());
    config
}

fn model_from(config: &Map<String, Value>) -> Result<Model, Error> {
    Model::from_config(serde_json::to_vec(config).unwrap().as_slice())
}

fn unlimited(model: &Model, job: &Job) -> Result<Estimate, Error> {
    estimate(model, job, &Budget::new(Gpu::unlimited()))
}

#[track_caller]
fn assert_says(error: &Error, words: &str) {
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
}
