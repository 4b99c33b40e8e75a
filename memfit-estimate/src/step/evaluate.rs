//! The Trainer's `evaluation_loop`, between two steps of training.

use super::loaded::LoadedModel;
use super::loss::supervised_pass;
use super::runner::Runner;
use crate::choice::{Loss, Trainer};
use crate::plan::{Evaluation, Training};
use crate::script::Kind;
use crate::tensor::Tensor;

/// The kept logits are copied anew for each batch. So many of the last batches show what holes that leaves.
const LAST_BATCHES: u64 = 3;

pub(super) fn evaluate(runner: &Runner, model: &LoadedModel, training: &Training, evaluation: Evaluation) {
    let loss = match training.loss {
        _ if evaluation.kept_samples.is_some() => Loss::Full,
        // Liger-Kernel makes whole logits outside training, unless the Trainer itself has turned it on.
        Loss::Chunked if training.trainer != Some(Trainer::Transformers) => Loss::Full,
        loss => loss,
    };
    let logits = || {
        let batch = model.batch();
        runner.forward_without_grad(model, || supervised_pass(model, &batch, training, loss, None)).logits
    };
    let batches = evaluation.kept_samples.map_or(1, |samples| samples.div_ceil(evaluation.batch));
    if batches == 1 {
        return drop(logits());
    }
    let shaped_like = runner.device.without_memory(logits);
    let joined = |batches: u64| -> Vec<Tensor> {
        let join = |one: &Tensor| one.new_empty(&[batches, one.numel()]).labelled(Kind::Logits);
        shaped_like.iter().map(join).collect()
    };
    let earlier = batches.saturating_sub(LAST_BATCHES).max(1);
    let mut _kept = joined(earlier);
    for count in earlier + 1..=batches {
        let _newest = logits();
        _kept = joined(count);
    }
}
