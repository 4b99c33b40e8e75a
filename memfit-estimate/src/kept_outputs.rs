//! What a hand-written training loop keeps beyond the simulated one.
//!
//! The simulated loop keeps only the loss, as the Trainer does. After `outputs = model(**batch)`, the logits and the
//! key-value cache live on through the next forward pass.

use crate::model::Memory;
use crate::step::{Caching, Recording};
use crate::tensor::product;
use crate::{Gap, Job, Mode, Model, Precision};

/// Their size, for a resolved `job` whose loop may keep them.
pub(crate) fn bytes(model: &Model, job: &Job, recording: &Recording) -> u64 {
    if job.mode != Mode::Train || job.keep_outputs == Some(false) {
        return 0;
    }
    // transformers turns the cache off under checkpointing.
    let footprint = model.description().footprint.as_ref();
    let cached = footprint.filter(|_| model.caching() != Caching::Off && !job.checkpointing);
    let values_of = |memory: &Memory| match *memory {
        Memory::Keys { heads, width, .. } => product(&[heads, width]),
        Memory::Latent(width) => width,
        Memory::State { .. } => 0,
    };
    let each_token = cached.iter().flat_map(|it| &it.layers).map(values_of).fold(0, u64::saturating_add);
    let float_bytes = if matches!(job.precision, Precision::Bf16 | Precision::Fp16) { 2 } else { 4 };
    recording.logits_bytes.saturating_add(product(&[each_token, job.tokens(), job.batch, float_bytes]))
}

/// For a job that runs only without them.
pub(crate) fn gap() -> Gap {
    Gap::more("the outputs that a hand-written loop keeps (the Trainer keeps none: add `no_keep_outputs`)")
}
