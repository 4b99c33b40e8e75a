//! What a head is trained on: the batch, and the loss. After transformers' `loss/loss_utils.py`.

use super::loaded::LoadedModel;
use crate::choice::{Loss, Objective};
use crate::nn::{Inputs, Pass};
use crate::plan::Training;
use crate::script::Kind;
use crate::tensor::{DType, Tensor, Variable};

pub(super) struct Batch {
    pub(super) inputs: Inputs,
    pub(super) targets: Vec<Tensor>,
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
            Objective::NextToken | Objective::EachToken => vec![self.integers(self.seq())],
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

/// What a model returns.
pub(super) struct Outputs {
    pub(super) loss: Tensor,
    /// Empty if the head and the loss are one operator.
    pub(super) logits: Vec<Tensor>,
    /// Such as its hidden states.
    pub(super) others: Vec<Tensor>,
}

impl LoadedModel<'_> {
    /// The arguments of a pass that is checkpointed if it needs gradients and the job says so.
    pub(super) fn training_pass(&self, inputs: &Inputs, training: &Training) -> Pass {
        let checkpointing = training.checkpointing.filter(|_| self.device.is_grad_enabled());
        Pass { checkpointing, ..self.pass(inputs) }
    }

    /// What a head that is one operator with the loss makes of this pass. `None` if the `loss` needs whole logits.
    pub(super) fn fused_head(&self, pass: &Pass, loss: Loss) -> Option<Tensor> {
        let network = self.network.as_transformer()?;
        let lm_head = self.parameters.lm_head.as_ref()?;
        let operator = match loss {
            Loss::Full => return None,
            Loss::Chunked => |rows: &Tensor, head: &Tensor| rows.chunked_cross_entropy(head),
            Loss::Cut => |rows: &Tensor, head: &Tensor| rows.cut_cross_entropy(head),
            // TRL first copies out the tokens that have a label. All of them may.
            Loss::Tiled => |rows: &Tensor, head: &Tensor| rows.masked_rows().tiled_log_probs(head),
        };
        let hidden_states = network.hidden_states(pass);
        Some(self.device.making(Kind::Logits, || operator(&hidden_states.flatten_rows(), lm_head)))
    }

    /// Under autocast, accelerate converts all that the model returns to fp32.
    pub(super) fn as_returned(&self, logits: Tensor, training: &Training) -> Tensor {
        let converts = training.trainer.is_some() && self.autocast.is_some();
        if converts { self.device.making(Kind::Logits, || logits.to(DType::F32)) } else { logits }
    }
}

/// `model(**batch)`, with this kind of `loss`. If there is a `variable`, it is assigned all that the model returns.
pub(super) fn supervised_pass(
    model: &LoadedModel,
    batch: &Batch,
    training: &Training,
    loss_kind: Loss,
    variable: Option<&Variable>,
) -> Outputs {
    if let Some(module) = model.network.as_lightning_module() {
        let loss = module.training_step(&batch.targets, batch.inputs.pixel_values.dtype());
        return Outputs { loss, logits: Vec::new(), others: Vec::new() };
    }
    // The Trainer passes `use_cache=False`, and transformers does the same under checkpointing.
    let uses_cache = variable.is_some() && training.checkpointing.is_none();
    let pass = Pass {
        cache: if uses_cache { model.model.caching().start() } else { None },
        ..model.training_pass(&batch.inputs, training)
    };
    let (loss, logits) = match model.fused_head(&pass, loss_kind) {
        Some(loss) => (loss, Vec::new()),
        None => {
            let logits = model.network.forward(&pass);
            let loss = model.device.making(Kind::Logits, || match model.plan.head.objective() {
                objective @ Objective::EachToken if model.model.description().upcasts_logits => {
                    loss(objective, &[logits[0].to(DType::F32)], &batch.targets)
                }
                objective => loss(objective, &logits, &batch.targets),
            });
            (loss, logits.into_iter().map(|logits| model.as_returned(logits, training)).collect())
        }
    };
    let outputs = Outputs { loss, logits, others: pass.other_outputs() };
    if let Some(variable) = variable {
        variable.assign([&outputs.loss].into_iter().chain(&outputs.logits).chain(&outputs.others).cloned());
    }
    outputs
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
