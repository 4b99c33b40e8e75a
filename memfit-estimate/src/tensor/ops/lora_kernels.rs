//! axolotl's fused LoRA layers, after `LoRA_QKV`, `LoRA_O` and `LoRA_MLP` in its `kernels/lora.py`.
//!
//! The adapters are cast to the input's type, where peft casts the input to theirs. Projections of one input share
//! one dropout, and each update is added in place.

use crate::tensor::autograd::Op;
use crate::tensor::{DType, Tensor};

/// A frozen linear layer with an adapter.
#[derive(Clone)]
pub(crate) struct Projection {
    /// Whether its weight has to be dequantized for each product.
    pub(crate) is_quantized: bool,
    /// `[rank, in_features]`.
    pub(crate) lora_a: Tensor,
    /// `[out_features, rank]`.
    pub(crate) lora_b: Tensor,
    pub(crate) dropout: f64,
}

impl Projection {
    fn dequantized(&self, dtype: DType) -> Option<Tensor> {
        let shape = [self.lora_b.shape()[0], self.lora_a.columns()];
        self.is_quantized.then(|| Tensor::empty(self.lora_a.device(), &shape, dtype))
    }

    /// `matmul_lora`, from `x` to so many `columns`.
    fn product(&self, x: &Tensor, columns: u64) -> Tensor {
        let weight = self.dequantized(x.dtype);
        let output = x.with_columns(columns);
        x.device().mm_in_place();
        drop(weight);
        let _adapter = self.adapter_in(x.dtype);
        let _low_rank = x.with_columns(self.lora_b.columns());
        x.device().mm_in_place();
        output
    }

    fn forward(&self, x: &Tensor) -> Tensor {
        self.product(x, self.lora_b.shape()[0])
    }

    fn adapter_in(&self, dtype: DType) -> [Tensor; 2] {
        [&self.lora_a, &self.lora_b].map(|factor| factor.detach().to(dtype))
    }
}

/// Up to three `projections` of one input, which the first one's dropout serves.
pub(crate) fn fused_lora_projections(x: &Tensor, projections: Vec<Projection>) -> Vec<Tensor> {
    let x = x.autocast_down();
    let dropped = dropped(&x, &projections[0]);
    let outputs: Vec<Tensor> = projections.iter().map(|projection| projection.forward(&x)).collect();
    let inputs = projections.clone();
    let op = operator(&x, dropped.as_ref(), &inputs, &[]);
    let has_dropout = dropped.is_some();
    op.finish_many(outputs, move |grads, saved| {
        let _contiguous: Vec<Tensor> = grads.iter().map(Tensor::contiguous).collect();
        gradients(&saved[0], has_dropout, &projections, &projections)
    })
}

/// The gate, up and down projections with the activation between them. Only the first two's outputs are saved.
pub(crate) fn fused_lora_mlp(x: &Tensor, projections: [Projection; 3]) -> Tensor {
    let x = x.autocast_down();
    let [gate_proj, up_proj, down_proj] = &projections;
    let dropped = dropped(&x, gate_proj);
    let gate = gate_proj.forward(&x);
    let up = up_proj.forward(&x);
    let hidden = gate.empty_like();
    let output = down_proj.forward(&hidden);
    let inputs = projections.clone();
    let op = operator(&x, dropped.as_ref(), &inputs, &[&gate, &up]);
    let has_dropout = dropped.is_some();
    op.finish(output, move |grad, saved| {
        let down_proj = &projections[2];
        // The activation's kernel writes all its results over this, the gate and the up projection.
        let _of_hidden = down_proj.product(grad, down_proj.lora_a.columns());
        gradients(&saved[0], has_dropout, &projections, &projections[..2])
    })
}

fn dropped(x: &Tensor, projection: &Projection) -> Option<Tensor> {
    (projection.dropout > 0.0 && x.device().is_training()).then(|| x.dropout(projection.dropout))
}

/// Its inputs are `x`, that after dropout, and the two factors of each adapter.
fn operator<'a>(
    x: &'a Tensor,
    dropped: Option<&'a Tensor>,
    projections: &'a [Projection],
    kept: &[&Tensor],
) -> Op<'a, 8> {
    let mut factors = projections.iter().flat_map(|projection| [&projection.lora_a, &projection.lora_b]);
    let mut op = Op::with_optional(std::array::from_fn(|place| match place {
        0 => Some(x),
        1 => dropped,
        _ => factors.next(),
    }));
    let adapters: Vec<Tensor> =
        projections.iter().flat_map(|projection| projection.adapter_in(x.dtype)).collect();
    [x].into_iter()
        .chain(dropped)
        .chain(kept.iter().copied())
        .chain(&adapters)
        .for_each(|tensor| op.save(tensor));
    op
}

/// One for each input of [`operator`]. `readers` are the projections that read `x`.
fn gradients(
    x: &Tensor,
    has_dropout: bool,
    all: &[Projection],
    readers: &[Projection],
) -> [Option<Tensor>; 8] {
    let factors = all.iter().flat_map(|projection| [&projection.lora_a, &projection.lora_b]);
    let of_factors: Vec<Tensor> = factors.map(|factor| x.new_empty(factor.shape())).collect();
    let mut of_input = None;
    for projection in readers {
        let _weight = projection.dequantized(x.dtype);
        of_input.get_or_insert_with(|| x.empty_like());
        x.device().mm_in_place();
    }
    let of_dropped = has_dropout.then(|| x.empty_like());
    let mut all = [of_input, of_dropped].into_iter().chain(of_factors.into_iter().map(Some));
    std::array::from_fn(|_| all.next().flatten())
}
