//! Liger-Kernel's layers: `ops/rms_norm.py`, `ops/swiglu.py` and `ops/rope.py` of release 0.8.
//!
//! Each saves only its inputs, and writes its gradients over tensors that are no longer needed.

use crate::tensor::autograd::Op;
use crate::tensor::{DType, Tensor};

impl Tensor {
    pub(crate) fn fused_rms_norm(&self, weight: &Self) -> Self {
        let input = self.contiguous();
        let mut op = Op::new([&input, weight]);
        let [_, for_weight] = op.needs();
        op.save(&input);
        let output = input.empty_like();
        op.save(&Self::empty(self.device(), &[self.rows()], DType::F32));
        op.finish(output, move |grad, _| {
            [Some(grad.contiguous()), for_weight.then(|| grad.new_empty(&[grad.columns()]))]
        })
    }

    /// The activation of this gate, times `up`.
    pub(crate) fn fused_gated_activation(&self, up: &Self) -> Self {
        let gate = self.contiguous();
        let up = up.contiguous();
        let mut op = Op::new([&gate, &up]);
        op.save(&gate);
        op.save(&up);
        op.finish(gate.empty_like(), |_, saved| [0, 1].map(|which| Some(saved[which].detach())))
    }

    /// RoPE on `[batch, heads, tokens, head_dim]`. It works in place on memory that has the tokens before the heads.
    pub(crate) fn fused_rope(&self) -> Self {
        let by_token = |x: &Self| x.detach().transpose(1, 2).contiguous().transpose(1, 2);
        Op::new([self]).finish(by_token(self), move |grad, _| [Some(by_token(grad))])
    }
}
