//! The Trainer's `evaluation_loop`, between two steps of training.

use super::loaded::LoadedModel;
use super::loss::supervised_pass;
use super::runner::Runner;
use crate::choice::{Loss, Trainer};
use crate::plan::{Evaluation, Training};
use crate::script::Kind;
use crate::tensor::Tensor;

/// The kept logits are copied anew for each batch. So many of the last batches show what holes that leaves, and all
/// of them would take minutes.
const LAST_BATCHES: u64 = 16;

/// `read_batches_of` sets the size of the batches that follow.
pub(super) fn evaluate(
    runner: &Runner,
    model: &LoadedModel,
    training: &Training,
    evaluation: Evaluation,
    read_batches_of: impl Fn(u64),
) {
    let loss = match training.loss {
        _ if evaluation.kept_samples.is_some() => Loss::Full,
        // Liger-Kernel makes whole logits outside training, unless the Trainer itself has turned it on.
        Loss::Chunked if training.trainer != Some(Trainer::Transformers) => Loss::Full,
        loss => loss,
    };
    // `prediction_step` returns all that the model does but its loss, and the labels.
    let predict = || -> Vec<Tensor> {
        let batch = model.batch();
        let outputs =
            runner.forward_without_grad(model, || supervised_pass(model, &batch, training, loss, None));
        let others = outputs.others.into_iter().map(|tensor| model.as_returned(tensor, training));
        outputs.logits.into_iter().chain(others).chain(batch.targets).collect()
    };
    let samples = evaluation.kept_samples.unwrap_or(1);
    let batches = samples.div_ceil(evaluation.batch);
    if batches == 1 {
        return drop(predict());
    }
    let shaped_like = runner.device.without_memory(predict);
    let joined = |samples: u64| -> Vec<Tensor> {
        let join = |one: &Tensor| one.new_empty(&[samples, one.numel().div_ceil(evaluation.batch)]);
        shaped_like.iter().map(|one| join(one).labelled(Kind::Logits)).collect()
    };
    let earlier = batches.saturating_sub(LAST_BATCHES).max(1);
    // The loop's variables hold one batch's predictions until the next one's are made.
    let mut _newest = predict();
    let mut _kept = if earlier == 1 { _newest.clone() } else { joined(earlier * evaluation.batch) };
    for done in (earlier..batches).map(|count| count * evaluation.batch) {
        let size = evaluation.batch.min(samples - done);
        read_batches_of(size);
        _newest = predict();
        _kept = joined(done + size);
    }
}
