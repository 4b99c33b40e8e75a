//! The losses that compare answers: DPO, KTO, ORPO, SimPO and reward models.
//!
//! After `dpo_trainer.py` and `kto_trainer.py` in TRL 1.21, the same in TRL 1.9 as axolotl runs them, and
//! `train/dpo/trainer.py` and its neighbours in LLaMA-Factory. All that follows the log-probabilities is small.

use super::loaded::LoadedModel;
use super::runner::Runner;
use crate::choice::{Method, Trainer};
use crate::nn::Inputs;
use crate::plan::Training;
use crate::script::Kind;
use crate::tensor::{DType, Tensor};

/// What a model makes of a batch of answers.
struct Scores {
    log_probs: Tensor,
    /// The trainer holds them until it has the loss, for its metrics. `None` with a fused head.
    logits: Option<Tensor>,
}

/// The loss of one batch. Without a `reference` of its own, the model is its own with the adapters turned off.
pub(super) fn preference_loss(
    runner: &Runner,
    model: &LoadedModel,
    reference: Option<&LoadedModel>,
    training: &Training,
) -> Tensor {
    let inputs = model.inputs();
    let is_llama_factory = training.trainer == Some(Trainer::LlamaFactory);
    let without_grad = |model| runner.forward_without_grad(model, || scores(model, &inputs, training));
    // KTO estimates its divergence from a batch of mismatched answers, for each of the two models.
    let mismatched = |model| (training.method == Method::Kto).then(|| without_grad(model).logits);

    if !is_llama_factory {
        mismatched(model);
    }
    // These trainers turn dropout off.
    let policy =
        runner.forward(model, || model.device.with_training(false, || scores(model, &inputs, training)));
    let mut loss = policy.log_probs.clone();
    let mut policy_logits = policy.logits;
    if is_llama_factory && let Some(_mismatched_logits) = mismatched(model) {
        // It sorts the logits into those of good and of bad answers, and lets go of the original.
        policy_logits = policy_logits.map(|logits| logits.empty_like().labelled(Kind::Logits));
    }
    // LLaMA-Factory takes ORPO's loss on the chosen answer from the log-probabilities that it has.
    let scores_chosen_again = training.method == Method::Orpo && !is_llama_factory;
    if let Some(logits) = policy_logits.as_ref().filter(|_| scores_chosen_again) {
        let chosen =
            || logits.slice(0, logits.shape()[0] / 2).copy().flatten_rows().cross_entropy(&inputs.input_ids);
        loss = runner.device.enable_grad(|| {
            loss.reshape(&[loss.numel()]).sum(0) + runner.device.making(Kind::Logits, chosen)
        });
    }
    if training.has_reference {
        let reference = reference.unwrap_or(model);
        if !is_llama_factory {
            mismatched(reference);
        }
        let _reference_scores = without_grad(reference);
        if is_llama_factory {
            mismatched(reference);
        }
    }
    loss
}

fn scores(model: &LoadedModel, inputs: &Inputs, training: &Training) -> Scores {
    let pass = model.training_pass(inputs, training);
    if let Some(log_probs) = model.fused_head(&pass, training.loss) {
        return Scores { log_probs, logits: None };
    }
    let logits = model.as_returned(model.network.forward(&pass).remove(0), training);
    model.device.making(Kind::Logits, || {
        let without_last_token = |logits: &Tensor| logits.slice(1, (logits.shape()[1] - 1).max(1));
        if training.trainer != Some(Trainer::LlamaFactory) {
            return Scores {
                log_probs: without_last_token(&logits).selective_log_softmax(),
                logits: Some(logits),
            };
        }
        let logits = logits.then(|logits| logits.to(DType::F32));
        Scores { log_probs: without_last_token(&logits).gathered_log_softmax(), logits: Some(logits) }
    })
}

/// LLaMA-Factory's reward model: TRL's value head on a language model, whose logits and loss are made and
/// not used.
pub(super) fn value_head_loss(model: &LoadedModel, inputs: &Inputs, training: &Training) -> Tensor {
    let pass = model.training_pass(inputs, training);
    let Some(network) = model.network.as_transformer() else { return model.network.forward(&pass).remove(0) };
    let hidden_states = network.hidden_states(&pass);
    let _unused = model.device.making(Kind::Logits, || {
        let logits = network.logits(&hidden_states);
        let loss = logits.to(DType::F32).flatten_rows().cross_entropy(&inputs.input_ids);
        (loss, logits.to(DType::F32))
    });
    hidden_states.to(DType::F32).sum(2)
}
