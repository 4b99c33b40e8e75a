//! PyTorch's memory-efficient attention kernel: `transformers/cuda/attention.cu` and `attention_backward.cu`.

use crate::tensor::autograd::Op;
use crate::tensor::{DType, Tensor};

const FLOAT: u64 = 4;

/// Saves its inputs, the mask as a `bias`, its output and one number for each query and head.
pub(super) fn attention(inputs: [&Tensor; 3], bias: Option<Tensor>, dropout: bool) -> Tensor {
    let query = inputs[0];
    let device = query.device();
    let [batch, heads, queries, _] = query.dims();
    let value_dim = inputs[2].columns();
    let bias = bias.map(|bias| match bias.columns().next_multiple_of(8) {
        aligned if aligned == bias.columns() => bias,
        aligned => bias.pad(aligned).slice(3, bias.columns()),
    });
    let bias = bias.map(|bias| bias.expand(&[batch, heads, queries, bias.columns()]));
    let mut op = Op::with_optional([Some(query), Some(inputs[1]), Some(inputs[2]), bias.as_ref()]);
    let [.., for_bias] = op.needs();
    inputs.into_iter().chain(&bias).for_each(|input| op.save(input));

    // With dropout, these two are on the host.
    let seed = Tensor::empty(device, &[u64::from(!dropout)], DType::I64);
    let offset = seed.empty_like();
    let output = token_major(query, value_dim);
    let rows = if op.is_recorded() { queries.next_multiple_of(32) } else { 0 };
    let log_sum_exp = Tensor::empty(device, &[batch, heads, rows], DType::F32);
    if query.dtype.is_half() && value_dim.max(query.columns()) > 128 {
        // Too wide to be summed in registers.
        device.borrow_workspace(&[output.numel(), FLOAT]);
    }
    [&output, &log_sum_exp, &seed, &offset].into_iter().for_each(|tensor| op.save(tensor));
    op.finish(output, move |grad, saved| backward(grad, saved, for_bias))
}

/// A tensor of the same shape but for its `head_dim`, with the heads of each token next to each other.
fn token_major(like: &Tensor, head_dim: u64) -> Tensor {
    let [batch, heads, tokens, _] = like.dims();
    let tensor = like.new_empty(&[batch, tokens, heads, head_dim]);
    tensor.alias(tensor.layout.transpose(1, 2))
}

fn backward(grad: &Tensor, saved: &[Tensor], for_bias: bool) -> [Option<Tensor>; 4] {
    let [query, key] = [&saved[0], &saved[1]];
    let device = grad.device();
    let [batch, heads, queries, head_dim] = query.dims();
    let [_, kv_heads, keys, _] = key.dims();
    let _contiguous = grad.transpose(1, 2).contiguous();
    let [of_query, of_key, of_value] =
        [0, 1, 2].map(|input| Some(token_major(&saved[input], saved[input].columns())));
    // A learned bias gets a gradient for every sequence, which makes the kernel quadratic after all.
    let of_bias =
        for_bias.then(|| query.new_empty(&[batch, heads, queries, keys.next_multiple_of(16)]).slice(3, keys));
    // With grouped queries, each query head writes its own key and value gradient before they are summed.
    let expanded = || (kv_heads != heads).then(|| key.new_empty(&[batch, keys, heads, head_dim]));
    let _key_gradient_expanded = expanded();
    let _value_gradient_expanded = expanded();

    let row_sums = || device.workspace(&[batch, heads, queries, FLOAT]);
    let _row_sums = if query.dtype.is_half() {
        row_sums()
    } else {
        let _grad_times_output = grad.empty_like();
        let _untransposed = row_sums();
        row_sums()
    };
    device.borrow_workspace(&[batch, heads, accumulator_floats(query, keys, saved[2].columns()), FLOAT]);
    [of_query, of_key, of_value, of_bias]
}

/// The fp32 tiles in which one head's gradients are summed (`mem_eff_attention/kernel_backward.h`).
fn accumulator_floats(query: &Tensor, keys: u64, value_dim: u64) -> u64 {
    /// Each tile of the query's gradient has a lock and a counter.
    const TILE_HEADER: u64 = 4;
    /// The kernel splits the keys into parts only while it has fewer thread blocks than this.
    const MOST_BLOCKS: u64 = 200;

    let [batch, heads, queries, head_dim] = query.dims();
    let half = query.dtype.is_half();
    let (tall, wide) = match head_dim {
        ..=64 => (64, 64),
        65..=128 if half => (128, 128),
        _ => (128, 64),
    };
    let for_query = queries.div_ceil(tall) * head_dim.div_ceil(wide) * (tall * wide + TILE_HEADER);
    if !half || head_dim <= 128 {
        return for_query;
    }
    let parts = keys.div_ceil(wide).min(MOST_BLOCKS / (batch * heads)).max(1);
    for_query + parts * wide * (head_dim.next_multiple_of(tall) + value_dim.next_multiple_of(tall))
}
