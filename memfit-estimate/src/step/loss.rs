//! What a head is trained on: the batch, and the loss. After transformers' `loss/loss_utils.py`.

use super::loaded::LoadedModel;
use crate::choice::Loss;
use crate::choice::Objective;
use crate::nn::{Inputs, LayerHooks, Pass};
use crate::plan::Training;
use crate::script::Kind;
use crate::tensor::{DType, Tensor, Variable};
use std::rc::Rc;

pub(super) struct Batch {
    pub(super) inputs: Inputs,
    targets: Vec<Tensor>,
}

impl LoadedModel<'_> {
    pub(super) fn batch(&self) -> Batch {
        if let Some(module) = self.network.as_lightning_module() {
            let inputs = self.device.without_memory(|| self.inputs());
            return Batch {
                targets: self.device.making(Kind::Inputs, || module.batch(&inputs.pixel_values)),
                inputs,
            };
        }
        let inputs = self.inputs();
        let targets = match self.plan.head.objective() {
            Objective::NextToken | Objective::EachToken => vec![self.integers(self.plan.seq)],
            Objective::Class => vec![self.integers(1)],
            Objective::Span => vec![self.integers(1), self.integers(1)],
            Objective::Embedding => vec![],
            Objective::Maps => {
                // Only the network knows the shapes of its maps.
                let maps = self.device.without_memory(|| self.network.forward(&self.pass(&inputs)));
                let target = |map: &Tensor| inputs.pixel_values.new_empty(map.shape()).labelled(Kind::Inputs);
                maps.iter().map(target).collect()
            }
        };
        Batch { inputs, targets }
    }
}

/// `model(**batch).loss`. If there is a variable for the `outputs`, it is assigned all that the model returns.
pub(super) fn supervised_pass(
    model: &LoadedModel,
    batch: &Batch,
    training: &Training,
    outputs: Option<&Variable>,
) -> Tensor {
    if let Some(module) = model.network.as_lightning_module() {
        return module.training_step(&batch.targets, batch.inputs.pixel_values.dtype());
    }
    // The Trainer passes `use_cache=False`, and transformers does the same under checkpointing.
    let uses_cache = outputs.is_some() && !training.checkpointing;
    let pass = Pass {
        cache: if uses_cache { model.model.caching().start() } else { None },
        checkpointing: training.checkpointing,
        hooks: model.wrapper.follows_layers().then(|| model.wrapper.clone() as Rc<dyn LayerHooks>),
        ..model.pass(&batch.inputs)
    };
    let (loss, logits) = match (training.loss, model.network.as_transformer(), &model.parameters.lm_head) {
        (Loss::Chunked, Some(network), Some(lm_head)) => {
            let hidden_states = network.hidden_states(&pass);
            let loss = || hidden_states.flatten_rows().chunked_cross_entropy(lm_head);
            (model.device.making(Kind::Logits, loss), Vec::new())
        }
        (Loss::Full | Loss::Chunked, _, _) => {
            let logits = model.network.forward(&pass);
            let loss = || loss(model.plan.head.objective(), &logits, &batch.targets);
            (model.device.making(Kind::Logits, loss), logits)
        }
    };
    if let Some(outputs) = outputs {
        outputs.assign([loss.clone()].into_iter().chain(logits).chain(pass.other_outputs()));
    }
    loss
}

fn loss(objective: Objective, outputs: &[Tensor], targets: &[Tensor]) -> Tensor {
    let logits = &outputs[0];
    match objective {
        Objective::NextToken => next_token_loss(logits, &targets[0]),
        // A decoder scores every token, and the last one's scores count.
        Objective::Class if logits.shape().len() == 3 => {
            logits.flatten_rows().index_rows(&targets[0]).cross_entropy(&targets[0])
        }
        Objective::EachToken | Objective::Class => logits.flatten_rows().cross_entropy(&targets[0]),
        Objective::Span => {
            let squeeze = |logits: Tensor| logits.reshape(&logits.shape()[..2]).contiguous();
            let [start_logits, end_logits] = logits.chunk().map(squeeze);
            start_logits.cross_entropy(&targets[0]) + end_logits.cross_entropy(&targets[1])
        }
        // Whatever is done with embeddings starts from one vector for each sequence, and is small.
        Objective::Embedding => logits.sum(1).then(|pooled| pooled.sum(1)).then(|sums| sums.sum(0)),
        Objective::Maps => {
            let first = logits.mse_loss(&targets[0]);
            outputs.iter().zip(targets).skip(1).fold(first, |sum, (map, target)| sum + map.mse_loss(target))
        }
    }
}

/// `ForCausalLMLoss`: cross entropy in fp32, against the labels shifted by one.
fn next_token_loss(logits: &Tensor, labels: &Tensor) -> Tensor {
    let logits = logits.to(DType::F32);
    let padded = labels.pad(labels.columns() + 1).labelled(Kind::Inputs);
    let shift_labels = padded.slice(1, labels.columns()).contiguous().labelled(Kind::Inputs);
    logits.flatten_rows().cross_entropy(&shift_labels)
}
