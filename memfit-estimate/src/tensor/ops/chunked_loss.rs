//! The head and the cross entropy in one operator, which never has all the logits.

use crate::script::Kind;
use crate::tensor::autograd::Op;
use crate::tensor::{DType, Tensor};

/// TRL's tile of logits: `TOKEN_CHUNK_SIZE` by `_CHUNKED_LOGPROB_CHUNK_SIZE`.
const TILE: [u64; 2] = [4096, 32_768];

impl Tensor {
    /// The loss of these `[rows, hidden]` hidden states under a head of `[vocab, hidden]`. Logits exist for a
    /// few rows at a time, about as large as the hidden states. Both gradients are made at once, and kept.
    /// After `ops/fused_linear_cross_entropy.py` in Liger-Kernel 0.8.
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

    /// Each row's log-probability under that head. The backward pass makes each tile again, and sums both gradients
    /// in fp32. After `kernels/chunked_logprob.py` in TRL.
    pub(crate) fn tiled_log_probs(&self, head: &Self) -> Self {
        let device = self.device();
        let dtype = device.autocast_dtype().unwrap_or(self.dtype);
        let mut op = Op::new([self, head]);
        let needs = op.needs();
        op.save(self);
        op.save(head);
        drop(tile(self, head, dtype, 1));
        op.finish(Self::empty(device, &[self.rows()], DType::F32), move |_, saved| {
            let of_input = needs[0].then(|| saved[0].empty_like_as(DType::F32));
            let of_head = needs[1].then(|| saved[1].empty_like_as(DType::F32).labelled(Kind::Gradients));
            let _tile = tile(&saved[0], &saved[1], dtype, 2);
            [
                of_input.as_ref().map(|sum| sum.to(saved[0].dtype)),
                of_head.as_ref().map(|sum| sum.to(saved[1].dtype)),
            ]
        })
    }

    /// The loss under that head, with the logits only ever in the kernel's registers. After `cce.py` and
    /// `cce_backward.py` in Cut Cross Entropy.
    pub(crate) fn cut_cross_entropy(&self, head: &Self) -> Self {
        let head = head.autocast_down();
        let input = self.autocast_down();
        let mut op = Op::new([&input, &head]);
        let needs = op.needs();
        op.save(&input);
        op.save(&head);
        op.save(&Self::empty(self.device(), &[self.rows()], DType::F32));
        op.finish(Self::empty(self.device(), &[], DType::F32), move |_, saved| {
            [0, 1].map(|which| needs[which].then(|| saved[which].empty_like()))
        })
    }
}

/// What TRL's loop over tiles holds at its end. It has so many `slices` of the head at once, if it must cast them.
fn tile(hidden_states: &Tensor, head: &Tensor, dtype: DType, slices: usize) -> Vec<Tensor> {
    let device = head.device();
    let [vocab_size, hidden_size] = head.dims();
    let rows = hidden_states.rows().min(TILE[0]);
    let cast = |from: &Tensor, rows: u64| {
        Tensor::empty(device, &[if from.dtype == dtype { 0 } else { rows }, hidden_size], dtype)
    };
    let logits = Tensor::empty(device, &[rows, TILE[1]], dtype);
    let hidden_chunk = cast(hidden_states, rows);
    let first_slice = cast(head, vocab_size.min(TILE[1]));
    device.mm_in_place();
    if slices > 1 {
        let _next_slice = cast(head, vocab_size.saturating_sub(TILE[1]).min(TILE[1]));
    }
    drop(first_slice);
    let last_slice = cast(head, vocab_size - (vocab_size - 1) / TILE[1] * TILE[1]);
    vec![logits, hidden_chunk, last_slice]
}
