//! The jobs of a calibration. Between them they load the kernels of attention, convolutions, autocast and generation.

use anyhow::Result;
use memfit_estimate::{Budget, Estimate, Gpu, Model, estimate};
use serde_json::{Value, json};

/// A built-in model, and a job in the fields that the recipe and the estimator share.
pub(super) struct SmallJob {
    pub(super) model: &'static str,
    pub(super) fields: Value,
    pub(super) estimate: Estimate,
}

/// Each allocates under 3 GiB, and is estimated with this card's kernels.
pub(super) fn all(gpu: &Gpu) -> Result<Vec<SmallJob>> {
    let (half, mixed) = if gpu.predates_ampere() { ("fp16", "amp-fp16") } else { ("bf16", "amp-bf16") };
    let jobs = [
        ("smollm2-135m", json!({"batch": 2, "seq": 512, "precision": half, "keep_outputs": false})),
        ("gpt2", json!({"batch": 1, "seq": 512, "precision": "fp32", "keep_outputs": false})),
        (
            "qwen2.5-0.5b",
            json!({"mode": "generate", "batch": 8, "seq": 512, "new_tokens": 8, "precision": half}),
        ),
        (
            "distilbert-base-uncased",
            json!({"head": "text-classification", "batch": 32, "seq": 256, "padded": true, "precision": mixed, "keep_outputs": false}),
        ),
        ("resnet-50", json!({"batch": 32, "image": [224, 224], "precision": mixed, "keep_outputs": false})),
    ];
    let mut unlimited = gpu.clone();
    unlimited.capacity_bytes = None;
    let budget = Budget::new(unlimited);
    let estimated = |(model, fields): (&'static str, Value)| {
        let estimate = estimate(&Model::builtin(model)?, &serde_json::from_value(fields.clone())?, &budget)?;
        Ok(SmallJob { model, fields, estimate })
    };
    jobs.into_iter().map(estimated).collect()
}
