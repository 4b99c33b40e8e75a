//! What a head is trained on: the batch, and the loss.

use super::{Pass, Run};
use crate::tensor::{DType, Kind, Tensor};
use crate::{Head, Loss};

impl Run<'_> {
    /// Tokens, labels or a padding mask: an integer for each of `length` tokens in each sequence.
    pub(super) fn integers(&self, length: u64) -> Tensor {
        Tensor::empty(self.device, &[self.job.batch, length], DType::I64).labelled(Kind::Inputs)
    }

    pub(super) fn padding(&self, length: u64) -> Option<Tensor> {
        self.job.padded.then(|| self.integers(length))
    }

    /// A batch of tokens or images.
    pub(super) fn inputs(&self) -> Tensor {
        match self.images {
            Some((channels, [height, width])) => {
                Tensor::empty(self.device, &[self.job.batch, channels, height, width], self.dtype)
                    .labelled(Kind::Inputs)
            }
            None => self.integers(self.job.tokens()),
        }
    }

    pub(super) fn pass(&self, inputs: &Tensor) -> Pass {
        Pass::new(self.job, inputs.clone(), self.padding(self.job.tokens()))
    }

    pub(super) fn targets(&self, inputs: &Tensor) -> Vec<Tensor> {
        match self.job.head_or_default() {
            Head::CausalLm | Head::MaskedLm | Head::Seq2SeqLm => vec![self.integers(self.job.tokens())],
            Head::TextClassification | Head::ImageClassification => vec![self.integers(1)],
            Head::QuestionAnswering => vec![self.integers(1), self.integers(1)],
            Head::None => vec![],
            // Only the network knows the shapes of its maps.
            _ => {
                let outputs = self.device.without_memory(|| self.network.forward(&self.pass(inputs)));
                outputs.iter().map(|output| inputs.new_empty(output.shape()).labelled(Kind::Inputs)).collect()
            }
        }
    }

    /// Only the loss outlives this call, as in the Hugging Face Trainer.
    pub(super) fn loss(&self, inputs: &Tensor, targets: &[Tensor]) -> Tensor {
        let pass = Pass {
            wrapper: Some(self.wrapper.clone()).filter(|it| it.follows_layers()),
            ..self.pass(inputs)
        };
        if let (Some(Loss::Chunked), Some(network), Some(head)) =
            (self.job.loss, self.network.as_transformer(), &self.head)
        {
            let hidden_states = network.hidden_states(&pass);
            return self
                .device
                .making(Kind::Logits, || hidden_states.flatten_rows().chunked_cross_entropy(head));
        }
        let outputs = self.network.forward(&pass);
        if self.job.head == Some(Head::None) {
            // Whatever is done with embeddings starts from one vector for each sequence, and is small.
            let pooled = outputs[0].sum_over(1);
            drop((pass, outputs));
            return pooled.then(|sum| sum.sum_over(1)).then(|sum| sum.sum_over(0));
        }
        let output = &outputs[0];
        if matches!(self.job.head_or_default(), Head::CausalLm | Head::MaskedLm | Head::Seq2SeqLm) {
            self.logits_bytes.set(output.bytes());
        }
        self.device.making(Kind::Logits, || match self.job.head_or_default() {
            Head::CausalLm => next_token_loss(output, &targets[0]),
            // A decoder scores every token, and the last one's scores count.
            Head::TextClassification if output.shape().len() == 3 => {
                output.flatten_rows().gather_rows(&targets[0]).cross_entropy(&targets[0])
            }
            Head::MaskedLm | Head::Seq2SeqLm | Head::TextClassification | Head::ImageClassification => {
                output.flatten_rows().cross_entropy(&targets[0])
            }
            Head::QuestionAnswering => {
                let ends = output.chunk::<2>().map(|end| end.reshape(&output.shape()[..2]).contiguous());
                ends[0].cross_entropy(&targets[0]) + ends[1].cross_entropy(&targets[1])
            }

            _ => {
                let losses = outputs.iter().zip(targets).map(|(output, target)| output.squared_error(target));
                losses.reduce(|sum, loss| sum + loss).unwrap_or_else(|| output.clone())
            }
        })
    }
}

/// Cross entropy in fp32, against the labels shifted by one.
fn next_token_loss(logits: &Tensor, labels: &Tensor) -> Tensor {
    let logits = logits.to(DType::F32);
    let padded = labels.pad(labels.width() + 1).labelled(Kind::Inputs);
    let shifted = padded.slice(1, labels.width()).contiguous().labelled(Kind::Inputs);
    logits.flatten_rows().cross_entropy(&shifted)
}
