//! `scaled_dot_product_attention`: PyTorch's choice of kernel, and the quadratic fallback.
//!
//! After `transformers/attention.cpp` and `transformers/cuda/sdp_utils.cpp`.

use super::{Scalar, flash, memory_efficient};
use crate::tensor::{AttentionKernel, DType, Tensor};

/// Attention over `[batch, heads, tokens, head_dim]`. Keys and values may have fewer heads. A `mask` is boolean
/// or a bias to add, and includes any causal pattern; without one, `is_causal` asks for that.
pub(crate) fn scaled_dot_product_attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    mask: Option<&Tensor>,
    is_causal: bool,
    dropout: f64,
) -> Tensor {
    let device = query.device();
    let dropout = if device.is_training() { dropout } else { 0.0 };
    let mask = mask.map(|mask| if mask.dtype == DType::Bool { mask.clone() } else { mask.autocast_down() });
    let value = value.autocast_down();
    let key = key.autocast_down();
    let query = query.autocast_down();
    let inputs = [&query, &key, &value];

    let kernel = choose(inputs, mask.is_some(), dropout > 0.0);
    device.note_kernel(kernel);
    // Each call turns the mask into numbers to add to the scores, with a copy for every sequence.
    let bias = mask
        .as_ref()
        .map(|mask| if mask.dtype == DType::Bool { query.new_empty(mask.shape()) } else { mask.clone() });
    device.without_autocast(|| match kernel {
        AttentionKernel::Flash => flash::attention(inputs, dropout > 0.0),
        AttentionKernel::MemoryEfficient => memory_efficient::attention(inputs, bias, dropout > 0.0),
        AttentionKernel::Quadratic => quadratic(inputs, bias, is_causal, dropout),
    })
}

fn choose(inputs: [&Tensor; 3], masked: bool, dropout: bool) -> AttentionKernel {
    let query = inputs[0];
    let chip = query.device().chip;
    let head_dim = query.columns();
    let dtype = query.dtype;
    let ampere = !chip.predates_ampere();

    // Flash attention's backward pass needs more shared memory for these than the smaller chips have.
    let too_wide_to_train = !chip.is_full_size() && head_dim > 192 && (head_dim <= 224 || dropout);
    let training = inputs.iter().any(|input| input.needs_grad());
    let suits_flash = head_dim <= 256 && inputs[2].columns() == head_dim;
    if ampere && dtype.is_half() && !masked && suits_flash && !(training && too_wide_to_train) {
        return AttentionKernel::Flash;
    }
    let alignment = match dtype {
        DType::F32 if ampere => 4,
        DType::F32 => 1,
        _ => 8,
    };
    let takes_the_heads = query.device().has_grouped_kernel.get() || inputs[1].shape()[1] == query.shape()[1];
    if head_dim.is_multiple_of(alignment) && (ampere || dtype != DType::Bf16) && takes_the_heads {
        AttentionKernel::MemoryEfficient
    } else {
        AttentionKernel::Quadratic
    }
}

fn quadratic(inputs: [&Tensor; 3], mut bias: Option<Tensor>, is_causal: bool, dropout: f64) -> Tensor {
    let dtype = inputs[0].dtype;
    let [query, key, value] = inputs.map(|input| input.to(DType::F32));
    let [_, heads, queries, _] = query.dims();
    let [_, kv_heads, keys, _] = key.dims();

    let scaled_query = &query * Scalar;
    if is_causal && bias.is_none() && queries > 1 {
        let triangle = Tensor::empty(query.device(), &[queries, keys], DType::Bool).then(Tensor::empty_like);
        bias.replace(triangle.empty_like_as(DType::F32));
    }
    let [all_keys, all_values] = [&key, &value].map(|input| match heads / kv_heads {
        1 => input.clone(),
        group => input.repeat_kv(group).contiguous(),
    });
    let scaled_keys = all_keys.t() * Scalar;
    let mut weights = scaled_query.matmul(&scaled_keys);
    drop(scaled_keys);
    weights = bias.iter().fold(weights, |scores, bias| scores.add_in_place(bias));
    weights = weights.then(|scores| {
        let weights = scores.softmax();
        let _masked_out = scores.empty_like_as(DType::Bool);
        weights
    });
    weights = weights.dropout(dropout);
    // The kernel also returns the weights, in the inputs' type.
    let _returned = weights.to(dtype);
    weights.matmul(&all_values).to(dtype)
}
