//! Flash attention. PyTorch's kernel is a copy of FlashAttention 2's: `transformers/cuda/flash_attn/flash_api.cpp`.

use crate::tensor::autograd::Op;
use crate::tensor::storage::Storage;
use crate::tensor::{AttentionKernel, DType, Tensor};

const FLOAT: u64 = 4;

/// The flash-attn package as transformers calls it. It needs no mask: a padded batch has its real tokens copied
/// together, and the result copied apart again. All of them may be real.
pub(crate) fn flash_attention_2(inputs: [&Tensor; 3], is_padded: bool, dropout: f64) -> Tensor {
    let device = inputs[0].device();
    device.note_kernel(AttentionKernel::Flash);
    let copy_if_padded = |x: &Tensor| {
        if is_padded {
            Op::new([x]).finish(x.empty_like(), |grad, _| [Some(grad.empty_like())])
        } else {
            x.clone()
        }
    };
    let inputs = inputs.map(Tensor::autocast_down);
    let unpadded = inputs.each_ref().map(copy_if_padded);
    attention(unpadded.each_ref(), dropout > 0.0 && device.is_training()).then(copy_if_padded)
}

/// Pads heads to the multiple of 8 that the kernel needs, and cuts the result back.
pub(super) fn attention(inputs: [&Tensor; 3], dropout: bool) -> Tensor {
    let head_dim = inputs[0].columns();
    let padded = head_dim.max(inputs[2].columns()).next_multiple_of(8);
    let value_dim = inputs[2].columns();
    let inputs =
        inputs.map(|input| if padded == input.columns() { input.clone() } else { input.pad(padded) });
    forward(inputs.each_ref(), dropout).slice(3, value_dim)
}

/// Saves its inputs, its output and one number for each query and head.
fn forward(inputs: [&Tensor; 3], dropout: bool) -> Tensor {
    let [query, key, _] = inputs;
    let device = query.device();
    let [batch, heads, queries, _] = query.dims();
    let mut op = Op::new(inputs);
    inputs.into_iter().for_each(|input| op.save(input));

    let output = query.empty_like();
    let log_sum_exp = Tensor::empty(device, &[batch, heads, queries], DType::F32);
    let _partial_results = (!dropout).then(|| split_buffers(query, key));
    let random_state = [2, 1].map(|count| Tensor::empty(device, &[count], DType::I64));
    [&output, &log_sum_exp].into_iter().chain(&random_state).for_each(|tensor| op.save(tensor));
    op.finish(output, backward)
}

fn backward(grad: &Tensor, saved: &[Tensor]) -> [Option<Tensor>; 3] {
    let [query, key, output] = [&saved[0], &saved[1], &saved[3]];
    let device = grad.device();
    let [batch, heads, queries, head_dim] = query.dims();
    let [_, kv_heads, keys, _] = key.dims();
    let _contiguous = [grad, output].map(|tensor| tensor.transpose(1, 2).contiguous());
    let grads = [0, 1, 2].map(|input| Some(saved[input].transpose(1, 2).empty_like().transpose(1, 2)));

    let rows = queries.next_multiple_of(128);
    let _row_sums = device.workspace(&[batch, heads, rows, FLOAT]);
    let _query_accumulator = device.workspace(&[batch, heads, rows, rounded_head_dim(head_dim), FLOAT]);
    // With grouped queries, each query head writes its own key and value gradient before they are summed.
    let expanded = || (kv_heads != heads).then(|| key.new_empty(&[batch, keys, heads, head_dim]));
    let _key_gradient_expanded = expanded();
    let _value_gradient_expanded = expanded();
    grads
}

/// The head size that the kernel is compiled for.
fn rounded_head_dim(head_dim: u64) -> u64 {
    if head_dim <= 192 { head_dim.next_multiple_of(32) } else { 256 }
}

/// Too few queries to fill the card make the kernel split the keys, with an fp32 result for each part.
fn split_buffers(query: &Tensor, key: &Tensor) -> Option<[Storage; 2]> {
    let device = query.device();
    let [batch, mut heads, mut queries, head_dim] = query.dims();
    let [_, kv_heads, keys, _] = key.dims();
    // For a lone token, each group of query heads stands in for the tokens.
    if queries == 1 {
        queries = heads / kv_heads;
        heads = kv_heads;
    }
    let keys_per_tile = match head_dim {
        ..=64 => 256,
        65..=128 => 128,
        _ => 64,
    };
    let jobs = (batch * heads).saturating_mul(queries.div_ceil(64));
    let parts = parts(jobs, 2 * device.chip.multiprocessors, keys.div_ceil(keys_per_tile));
    (parts > 1).then(|| {
        let log_sum_exps = device.workspace(&[parts, batch, heads, queries, FLOAT]);
        let outputs = device.workspace(&[parts, batch, heads, queries, rounded_head_dim(head_dim), FLOAT]);
        [log_sum_exps, outputs]
    })
}

/// The fewest parts that keep the card's `places` for jobs within 85% of as busy as any number would:
/// `num_splits_heuristic`.
fn parts(jobs: u64, places: u64, tiles: u64) -> u64 {
    if jobs as f32 >= 0.8 * places as f32 {
        return 1;
    }
    let differs = |&parts: &u64| parts == 1 || tiles.div_ceil(parts) != tiles.div_ceil(parts - 1);
    let choices = (1..=tiles.min(places).min(128)).filter(differs);
    let busy = |parts: u64| {
        let waves = (jobs * parts) as f32 / places as f32;
        waves / waves.ceil()
    };
    let busiest = choices.clone().map(busy).fold(0.0, f32::max);
    choices.into_iter().find(|&parts| busy(parts) >= 0.85 * busiest).unwrap_or(1)
}
