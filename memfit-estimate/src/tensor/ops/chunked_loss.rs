//! The head and the cross entropy in one operator, after `ops/fused_linear_cross_entropy.py` in Liger-Kernel 0.8.

use crate::script::Kind;
use crate::tensor::autograd::Op;
use crate::tensor::{DType, Tensor};

impl Tensor {
    /// The loss of these `[rows, hidden]` hidden states under a head of `[vocab, hidden]`. Logits exist for a
    /// few rows at a time, about as large as the hidden states. Both gradients are made at once, and kept.
    pub(crate) fn chunked_cross_entropy(&self, head: &Self) -> Self {
        let device = self.device();
        let [rows, hidden_size] = self.dims();
        let vocab_size = head.shape()[0];
        let chunk = rows.div_ceil(vocab_size.div_ceil(hidden_size)).next_power_of_two().min(rows);
        let op = Op::new([self, head]);
        let of_input = self.empty_like();
        let of_head = op.needs()[1].then(|| head.empty_like().labelled(Kind::Gradients));
        let _losses = Self::empty(device, &[rows], DType::F32);
        device.no_grad(|| {
            let part = self.slice(0, chunk);
            let logits = part.linear(head, None);
            if device.is_autocasting() {
                let _grad_input_chunk = logits.linear(&head.t(), None);
            }
            // Without Ampere's 16-bit accumulation, each chunk's share of the head's gradient is a tensor.
            if of_head.is_some() && (device.chip.predates_ampere() || !logits.dtype.is_half()) {
                let _grad_weight_chunk = logits.new_empty(head.shape()).to(DType::F32);
            }
        });
        op.finish(Self::empty(device, &[], DType::F32), move |_, _| [Some(of_input), of_head])
    }
}
