//! What picks each token's experts: each family's `…TopKRouter`.

use crate::nn::{AdaptedParameter, Scope};
use crate::tensor::{DType, Scalar, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::model) enum Router {
    /// A softmax in fp32, whose largest values are cast back.
    Softmax,
    /// The same, but they stay in fp32, which widens the weighted sum.
    Fp32Softmax,
    /// That again, from an fp32 copy of the tokens and a weight in fp32.
    Fp32Weight,
    /// The module `router`, which has a bias, and takes a softmax of the largest logits alone.
    TopKFirst,
}

/// Both are `[tokens, top_k]`.
pub(in crate::model) struct Routing {
    pub(in crate::model) weights: Tensor,
    pub(in crate::model) index: Tensor,
    /// The block holds these until it returns.
    _logits: Tensor,
}

impl Routing {
    /// The `top_k` largest of a softmax in fp32, scaled to add up to 1.
    pub(in crate::model) fn of(logits: Tensor, top_k: u64) -> Self {
        let (weights, index) = logits.softmax_as(DType::F32).topk(top_k);
        Self { weights: weights * Scalar, index, _logits: logits }
    }
}

impl Router {
    /// Makes its weight of `[experts, hidden]` in the block `mlp`.
    pub(super) fn load(
        self,
        mlp: &Scope,
        shape: [u64; 2],
        top_k: u64,
        is_adaptable: bool,
    ) -> Box<dyn Fn(&Tensor) -> Routing> {
        if self == Self::TopKFirst {
            let weight = mlp.at("router").parameter("weight", &shape);
            let bias = mlp.at("router").parameter("bias", &shape[..1]);
            return Box::new(move |tokens| {
                let logits = tokens.linear(&weight, Some(&bias));
                let (largest, index) = logits.topk(top_k);
                Routing { weights: largest.softmax_as(largest.dtype()), index, _logits: logits }
            });
        }
        let make = |gate: &Scope| gate.parameter("weight", &shape);
        let weight =
            if self == Self::Fp32Weight { mlp.at("gate").in_fp32(make) } else { make(&mlp.at("gate")) };
        let weight = if is_adaptable {
            mlp.adapt("gate", weight, &["gate"], 1)
        } else {
            AdaptedParameter::plain(weight)
        };
        Box::new(move |tokens| {
            let input = if self == Self::Fp32Weight { tokens.to(DType::F32) } else { tokens.clone() };
            let logits = input.then(|input| input.linear(&weight.activate()(), None));
            let dtype = if self == Self::Softmax { logits.dtype() } else { DType::F32 };
            let routing = Routing::of(logits, top_k);
            Routing { weights: routing.weights.to(dtype), ..routing }
        })
    }
}
