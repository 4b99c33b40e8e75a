//! The training loop. `xtask/python/recipe.py` has the same in PyTorch.

use super::loaded::Role;
use super::loss::supervised_pass;
use super::runner::{Recording, Runner};
use crate::error::Error;
use crate::model::Model;
use crate::plan::Training;

/// The first step makes the optimizer's state and the second runs beside it. The third shows whether
/// the holes that these left in the allocator's segments cost any more.
pub(super) const STEPS: u64 = 3;

pub(crate) fn train<'a>(
    runner: &Runner<'a>,
    model: &'a Model,
    training: &Training,
) -> Result<Recording, Error> {
    let model = runner.load(model, Role::Trained)?;
    let mut optimizer = runner.optimizer(&model, training.optimizer);
    // A hand-written loop says `outputs = model(**batch)`. The Trainer keeps nothing but a detached loss.
    let outputs = training.keep_outputs.then(|| runner.variable());

    runner.micro_batches(&model, training.accumulate, || {
        let batch = model.batch();
        let loss = runner.forward(&model, || supervised_pass(&model, &batch, training, outputs.as_ref()));
        runner.backward(&model, loss, outputs.as_ref());
    });
    runner.step(&model, &mut optimizer);

    let host_bytes = model.wrapper.offloaded().map(|share| optimizer.host_bytes(&share, runner.plan.gpus));
    Ok(Recording { host_bytes, ..runner.finish(STEPS, Some(&model))? })
}
