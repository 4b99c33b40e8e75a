//! Normalization over the last dimension.

use crate::nn::Scope;
use crate::tensor::{DType, Scalar, Tensor};

/// `nn.LayerNorm`: one kernel.
pub(crate) struct LayerNorm {
    weight: Option<Tensor>,
    bias: Option<Tensor>,
}

impl LayerNorm {
    pub(crate) fn load(scope: &Scope, size: u64) -> Self {
        Self::with_optional_bias(scope, size, true)
    }

    pub(crate) fn with_optional_bias(scope: &Scope, size: u64, has_bias: bool) -> Self {
        Self {
            weight: Some(scope.parameter("weight", &[size])),
            bias: has_bias.then(|| scope.parameter("bias", &[size])),
        }
    }

    /// With `elementwise_affine=False`.
    pub(crate) fn without_weights() -> Self {
        Self { weight: None, bias: None }
    }

    pub(crate) fn forward(&self, x: &Tensor) -> Tensor {
        x.layer_norm(self.weight.as_ref(), self.bias.as_ref())
    }
}

/// How RMSNorm is written out. All work in fp32, and differ in when they leave it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum RmsNormKind {
    /// `weight * normed.to(input_dtype)`
    CastThenScale,
    /// `(weight * normed).to(input_dtype)`
    ScaleThenCast,
    /// `(normed * (1.0 + weight.float())).type_as(x)`
    ScaleByOnePlusWeight,
    /// `(normed * weight.float()).type_as(x)`
    ScaleInFp32,
    /// Only the variance is computed from an fp32 copy.
    Fp32Variance,
}

/// RMSNorm in plain operators, which save an fp32 copy of the input.
pub(crate) struct RmsNorm {
    weight: Tensor,
    kind: RmsNormKind,
    is_fused: bool,
}

impl RmsNorm {
    pub(crate) fn load(scope: &Scope, size: u64, kind: RmsNormKind) -> Self {
        Self { weight: scope.parameter("weight", &[size]), kind, is_fused: scope.has_liger() }
    }

    /// The same with no weight.
    pub(crate) fn unscaled(x: &Tensor) -> Tensor {
        let normed = normalize_in_fp32(x).0;
        normed.to(x.dtype())
    }

    /// `CastThenScale`, times the SiLU of a `gate` in fp32.
    pub(crate) fn gated(&self, x: &Tensor, gate: &Tensor) -> Tensor {
        let (mut h, _variance) = normalize_in_fp32(x);
        h = &self.weight * h.to(x.dtype());
        h = &h * gate.to(DType::F32).then(Tensor::activation_saving_input);
        h.to(x.dtype())
    }

    /// The type of the model's weights.
    pub(crate) fn dtype(&self) -> DType {
        self.weight.dtype()
    }

    pub(crate) fn forward(&self, x: &Tensor) -> Tensor {
        if self.is_fused {
            return x.fused_rms_norm(&self.weight);
        }
        match self.kind {
            RmsNormKind::CastThenScale => {
                let (normed, _variance) = normalize_in_fp32(x);
                &self.weight * normed.to(x.dtype())
            }
            RmsNormKind::ScaleThenCast => {
                let (normed, _variance) = normalize_in_fp32(x);
                (&self.weight * &normed).to(x.dtype())
            }
            RmsNormKind::ScaleByOnePlusWeight => {
                let (mut normed, variance) = normalize_in_fp32(x);
                drop(variance);
                normed = &normed * (self.weight.to(DType::F32) + Scalar);
                normed.to(x.dtype())
            }
            RmsNormKind::ScaleInFp32 => {
                let mut normed = normalize_in_fp32(x).0;
                normed = &normed * self.weight.to(DType::F32);
                normed.to(x.dtype())
            }
            RmsNormKind::Fp32Variance => {
                let variance = x.to(DType::F32).then(Tensor::pow).then(Tensor::mean_last_dim);
                let mut normed = x * (&variance + Scalar).then(Tensor::rsqrt);
                normed = normed.to(self.dtype());
                &self.weight * &normed
            }
        }
    }
}

/// Also returns the variance, which most models hold until they return.
fn normalize_in_fp32(x: &Tensor) -> (Tensor, Tensor) {
    let x = x.to(DType::F32);
    let variance = x.pow().mean_last_dim();
    let normed = &x * (&variance + Scalar).then(Tensor::rsqrt);
    (normed, variance)
}
