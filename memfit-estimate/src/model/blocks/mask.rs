//! The attention mask, which is quadratic in the sequence wherever it exists (`masking_utils.py`).

use crate::choice::Attention;
use crate::nn::{Pass, Span};
use crate::tensor::{DType, Tensor};

/// The `[batch, 1, queries, keys]` mask for layers with this `span`.
///
/// sdpa can do without one unless there is padding or the window is full, and takes it as booleans.
/// Eager attention always has one, in numbers of `dtype`.
pub(crate) fn causal_mask(pass: &Pass, span: Span, dtype: DType) -> Option<Tensor> {
    create_causal_mask(pass, pass.attention_mask.as_ref(), span, dtype)
}

/// The same for a decoder behind an encoder, whose own tokens are not the padded ones.
pub(crate) fn unpadded_causal_mask(pass: &Pass, dtype: DType) -> Option<Tensor> {
    create_causal_mask(pass, None, Span::Full, dtype)
}

fn create_causal_mask(pass: &Pass, padding: Option<&Tensor>, span: Span, dtype: DType) -> Option<Tensor> {
    let device = pass.inputs.input_ids.device();
    let [batch, queries] = pass.inputs.input_ids.dims();
    let keys = pass.kv_length(span);
    let is_only_causal = padding.is_none() && span.window().is_none_or(|window| keys < window);
    let needs_mask = match pass.attention {
        Attention::Flash => false,
        Attention::Sdpa => !is_only_causal,
        Attention::Eager => true,
    };
    if !needs_mask {
        return None;
    }
    let booleans = |shape: [u64; 4]| Tensor::empty(device, &shape, DType::Bool);
    let pairs = || booleans([1, 1, queries, keys]);

    // Conditions are joined one by one, starting from a single `True`.
    let _real_tokens = padding.map(|padding| padding.to(DType::Bool));
    let mut mask = pairs();
    if span.window().is_some() {
        mask = mask.then(Tensor::empty_like).then(|in_window| in_window.broadcast_with(&pairs()));
    }
    if padding.is_some() {
        mask = mask
            .then(Tensor::empty_like)
            .then(|causal| causal.broadcast_with(&booleans([batch, 1, 1, keys])));
    }
    let mask = mask.expand(&[batch, 1, queries, keys]);
    Some(if pass.attention == Attention::Eager { Tensor::empty(device, mask.shape(), dtype) } else { mask })
}

/// The mask for attention in both directions over so many `keys`. Only padding makes one.
pub(crate) fn padding_mask(pass: &Pass, keys: u64, dtype: DType) -> Option<Tensor> {
    let [batch, queries] = pass.inputs.input_ids.dims();
    pass.attention_mask.as_ref().and_then(|_| bidirectional_mask(pass, [batch, queries, keys], dtype))
}

/// The same for any padded `[rows, queries, keys]`, such as a tower's patches. Flash attention takes none.
pub(crate) fn bidirectional_mask(
    pass: &Pass,
    [rows, queries, keys]: [u64; 3],
    dtype: DType,
) -> Option<Tensor> {
    if pass.attention == Attention::Flash {
        return None;
    }
    let mask = Tensor::empty(pass.inputs.input_ids.device(), &[rows, 1, queries, keys], DType::Bool);
    Some(if pass.attention == Attention::Eager { mask.empty_like_as(dtype) } else { mask })
}

/// The same where the tokens of each image also see one another. It is never left out, and differs by sequence.
pub(crate) fn causal_mask_with_images(pass: &Pass, span: Span, dtype: DType) -> Option<Tensor> {
    create_causal_mask(pass, Some(&pass.inputs.input_ids), span, dtype)
}

/// The mask for attention in both directions, over tokens that are less than `reach` away.
pub(crate) fn local_mask(pass: &Pass, reach: u64, dtype: DType) -> Option<Tensor> {
    let tokens = pass.inputs.input_ids.columns();
    if pass.attention != Attention::Flash && tokens >= reach {
        let differences = Tensor::empty(pass.inputs.input_ids.device(), &[tokens, tokens], DType::I64);
        let _distances = differences.empty_like();
    }
    create_causal_mask(pass, pass.attention_mask.as_ref(), Span::Sliding(reach), dtype)
}
