//! The log-probability of each row's label, from whole logits. Preference trainers start from it.

use crate::tensor::autograd::Op;
use crate::tensor::{DType, Tensor};

impl Tensor {
    /// `gather(logits.log_softmax(-1), labels)`, as in LLaMA-Factory's `get_batch_logps`.
    pub(crate) fn gathered_log_softmax(&self) -> Self {
        let mut log_softmax = Op::new([self]);
        let scores = self.contiguous_copy().then(Self::empty_like);
        log_softmax.save(&scores);
        let scores = log_softmax.finish(scores, |grad, _| [Some(grad.empty_like())]);

        let whole = scores.layout.clone();
        Op::new([&scores])
            .finish(scores.with_columns(1), move |grad, _| [Some(grad.new_empty(whole.shape()))])
    }

    /// axolotl's kernel for TRL's `selective_log_softmax`, which saves the logits and nothing of their size beside.
    pub(crate) fn selective_log_softmax(&self) -> Self {
        let mut op = Op::new([self]);
        op.save(&self.contiguous_copy());
        op.finish(Self::empty(self.device(), &[self.rows()], DType::F32), |_, saved| {
            [Some(saved[0].empty_like())]
        })
    }

    /// `contiguous()` inside an operator.
    fn contiguous_copy(&self) -> Self {
        self.detach().contiguous()
    }
}
