//! The feed-forward half of a `Gemma4TextDecoderLayer` with experts, which run beside its MLP.

use crate::model::blocks::{RmsNorm, RmsNormKind};
use crate::model::decoder::{Experts, FeedForward, GatedMlp, Routing};
use crate::nn::{Module, Scope};
use crate::tensor::Scalar;

/// It reads the residual itself, since each of its three parts has a norm of its own.
#[derive(Debug)]
pub(super) struct MlpWithExperts {
    pub(super) mlp: GatedMlp,
    pub(super) experts: Experts,
}

impl FeedForward for MlpWithExperts {
    fn load(&self, layer: &Scope) -> Module {
        let Experts { hidden_size, num_experts, top_k, .. } = self.experts;
        let norm = |name| RmsNorm::load(&layer.at(name), hidden_size, RmsNormKind::ScaleInFp32);
        let mlp = self.mlp.load(layer);
        let before_mlp = norm("pre_feedforward_layernorm");
        let router = layer.at("router");
        let proj = router.linear("proj", hidden_size, num_experts, false);
        let scale = router.parameter("scale", &[hidden_size]);
        let per_expert_scale = router.parameter("per_expert_scale", &[num_experts]);
        let experts = self.experts.load_bank(layer);
        let after_mlp = norm("post_feedforward_layernorm_1");
        let after_experts = norm("post_feedforward_layernorm_2");
        let before_experts = norm("pre_feedforward_layernorm_2");

        Box::new(move |x| {
            let mlp_output = before_mlp.forward(x).then(|h| mlp(h));
            let first = after_mlp.forward(&mlp_output);
            let tokens = x.flatten_rows();
            let scaled = RmsNorm::unscaled(&tokens).then(|normed| normed * &scale * Scalar);
            let mut routing = Routing::of(proj.forward(&scaled), top_k);
            drop(scaled);
            routing.weights = routing.weights.depending_on(&per_expert_scale);
            let mut second = before_experts.forward(&tokens);
            second = experts.forward(&second, &routing).reshape(x.shape());
            second = after_experts.forward(&second);
            &first + &second
        })
    }
}
