//! The training loop. The recipe's `loops.py` has the same in PyTorch.

use super::evaluate::evaluate;
use super::loaded::{LoadedModel, Role};
use super::loss::supervised_pass;
use super::preference::{preference_loss, value_head_loss};
use super::runner::Runner;
use crate::arithmetic::{product, sum};
use crate::choice::{Method, Parallel, Trainer};
use crate::error::Error;
use crate::model::Model;
use crate::plan::Training;
use crate::recording::Recording;
use crate::script::{Kind, Phase};
use crate::tensor::{DType, Tensor};

/// The first step makes the optimizer's state and the second runs beside it. The third shows whether
/// the holes that these left in the allocator's segments cost any more.
pub(super) const STEPS: u64 = 3;

pub(crate) fn train<'a>(
    runner: &Runner<'a>,
    model: &'a Model,
    training: &Training,
) -> Result<Recording, Error> {
    let trained = runner.load(model, Role::Trained)?;
    if training.trainer == Some(Trainer::Axolotl) && !training.parallel.is_some_and(Parallel::shards_weights)
    {
        runner.once(Phase::Load, || upcast_embeddings_for_a_moment(&trained));
    }
    let has_second_model = training.has_reference && runner.plan.lora.is_none();
    let reference = has_second_model.then(|| runner.load(model, Role::Reference)).transpose()?;
    let read_batches_of = |examples| {
        let shape = batch_shape(examples, runner.plan.seq, training);
        reference.iter().chain([&trained]).for_each(|model| model.batch_shape.set(shape));
    };
    let mut optimizer = runner.optimizer(&trained, training);
    // A hand-written loop says `outputs = model(**batch)`. The Trainer keeps nothing but a detached loss.
    let outputs = training.keep_outputs.then(|| runner.variable());
    let compares_answers =
        matches!(training.method, Method::Dpo | Method::Kto | Method::Orpo | Method::Simpo);
    let has_value_head = training.method == Method::Reward && training.trainer == Some(Trainer::LlamaFactory);

    read_batches_of(runner.plan.batch);
    runner.micro_batches(&trained, training.accumulate, || {
        if compares_answers {
            return runner.backward(
                &trained,
                preference_loss(runner, &trained, reference.as_ref(), training),
                None,
            );
        }
        let batch = trained.batch();
        let loss = runner.forward(&trained, || match has_value_head {
            true => value_head_loss(&trained, &batch.inputs, training),
            false => supervised_pass(&trained, &batch, training, training.loss, outputs.as_ref()).loss,
        });
        runner.backward(&trained, loss, outputs.as_ref());
    });
    runner.step(&trained, &mut optimizer);

    if let Some(evaluation) = training.evaluation {
        read_batches_of(evaluation.batch);
        runner.each_step(Phase::Evaluation, || match compares_answers {
            true => {
                drop(runner.evaluating(|| preference_loss(runner, &trained, reference.as_ref(), training)))
            }
            false => evaluate(runner, &trained, training, evaluation, read_batches_of),
        });
    }

    let offloaded = trained.wrapper.offloaded().map(|share| optimizer.offloaded_bytes(&share));
    let shards =
        training.offload_params.then(|| sum(trained.parameters.all.iter().map(|it| it.shard.bytes())));
    let on_host =
        [offloaded, shards, optimizer.paged_bytes()].into_iter().flatten().reduce(u64::saturating_add);
    let host_bytes = on_host.map(|for_one_card| product(&[for_one_card, runner.plan.gpus]));
    Ok(Recording { host_bytes, ..runner.finish(STEPS, Some(&trained))? })
}

/// The sequences that the model reads for so many `examples`, and their length.
fn batch_shape(examples: u64, seq: u64, training: &Training) -> [u64; 2] {
    let sequences = if training.method.has_pairs() { 2 * examples } else { examples };
    let seq = seq.div_ceil(training.context_parallel);
    if training.padding_free { [1, sequences.saturating_mul(seq)] } else { [sequences, seq] }
}

/// axolotl's `_configure_embedding_dtypes` casts the embeddings and the head to fp32, and then back.
fn upcast_embeddings_for_a_moment(model: &LoadedModel) {
    let outside_layers = model.parameters.by_unit().swap_remove(0);
    let is_cast = |weight: &&Tensor| weight.dtype() != DType::F32;
    let own = outside_layers.iter().filter(|parameter| !parameter.name.contains("modules_to_save"));
    let weights: Vec<&Tensor> = own.map(|parameter| &parameter.whole).filter(is_cast).collect();
    let as_large = |weight: &&Tensor| weight.empty_like().labelled(Kind::Temporaries);
    let _grown_by: Vec<Tensor> = weights.iter().map(as_large).collect();
    let _cast_back = weights.iter().max_by_key(|weight| weight.numel()).map(as_large);
}
