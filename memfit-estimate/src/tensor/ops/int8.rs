//! bitsandbytes' `Linear8bitLt`, after `MatMul8bitLt` in `autograd/_functions.py` and `backends/cuda/ops.py`.
//!
//! The few columns with outliers, which it multiplies in 16 bits, depend on the values and are left out.

use crate::script::Kind;
use crate::tensor::autograd::Op;
use crate::tensor::{DType, Device, Tensor};

/// A weight of `[out_features, in_features]` in 8 bits, with a scale for each row.
pub(crate) struct Int8Weight {
    data: Tensor,
    _scales: Tensor,
}

impl Int8Weight {
    /// `Int8Params.to("cuda")`: moves a weight of `dtype` to the card, and quantizes it there.
    pub(crate) fn quantize(device: &Device, shape: [u64; 2], dtype: DType) -> Self {
        let original = Tensor::empty(device, &shape, dtype).labelled(Kind::Temporaries);
        let _in_fp16 = original.to(DType::F16);
        let scales = Tensor::empty(device, &[shape[0]], DType::F32);
        Self { data: original.empty_like_as(DType::U8), _scales: scales }
    }

    pub(crate) fn linear(&self, input: &Tensor) -> Tensor {
        let device = input.device();
        let weight = self.data.clone();
        let output = device.no_grad(|| {
            let _quantized = input.to(DType::F16).then(|in_fp16| {
                let quantized = in_fp16.empty_like_as(DType::U8);
                let _outliers = in_fp16.empty_like().then(|magnitudes| magnitudes.empty_like_as(DType::Bool));
                quantized
            });
            let sums = Tensor::empty(device, &[input.rows(), weight.shape()[0]], DType::F32);
            sums.empty_like_as(DType::F16).to(input.dtype).unflatten_rows(input)
        });
        // The input is an attribute of the node and no saved tensor, so a checkpoint that is not reentrant keeps it.
        let kept_input = input.detach();
        Op::new([input]).finish(output, move |grad, _| {
            let dequantized = weight.empty_like_as(kept_input.dtype);
            [Some(grad.to(kept_input.dtype).matmul_2d(&dequantized, None))]
        })
    }
}
