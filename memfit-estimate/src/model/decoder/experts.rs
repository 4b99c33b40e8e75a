//! A mixture of experts, as transformers runs it: tokens sorted by expert, and one grouped product for all. After
//! `grouped_mm_experts_forward` in `integrations/moe.py`.
//!
//! Every expert is resident, and how the router spreads the tokens makes no difference to memory.

use super::layer::FeedForward;
use crate::error::Error;
use crate::model::blocks::Activation;
use crate::model::config::Config;
use crate::nn::{AdaptedParameter, Module, Scope};
use crate::plan::ALL_LINEAR;
use crate::tensor::{DType, Scalar, Tensor};

/// In training, the weighted sum is taken in chunks of this size.
const CHUNK_BYTES: u64 = 1 << 28;
/// More chunks than this hold no more at once.
const MOST_CHUNKS: u64 = 64;

/// peft finds the experts' two parameters by the names that their matrices have in checkpoints.
const GATE_UP_NAMES: &[&str] = &["experts.gate_proj", "experts.up_proj", "experts.w1", "experts.w3"];
const DOWN_NAMES: &[&str] = &["experts.down_proj", "experts.w2"];

#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct Experts {
    pub(in crate::model) hidden_size: u64,
    /// Of one expert.
    pub(in crate::model) intermediate_size: u64,
    pub(in crate::model) num_experts: u64,
    /// The experts that each token visits.
    pub(in crate::model) top_k: u64,
    pub(in crate::model) activation: Activation,
    /// Whether the router's module comes before the experts'.
    pub(in crate::model) router_first: bool,
    /// Whether the routing weights stay in fp32, which widens the weighted sum.
    pub(in crate::model) fp32_routing_weights: bool,
}

impl Experts {
    /// Whether this LoRA target reaches the experts of every layer.
    pub(in crate::model) fn are_adapted_by(target: &str) -> bool {
        let mut names = GATE_UP_NAMES.iter().chain(DOWN_NAMES);
        target == ALL_LINEAR || names.any(|name| name.ends_with(&format!(".{target}")) || target == *name)
    }

    /// `num_experts` and `top_k`, for a family with these defaults.
    pub(in crate::model) fn read_counts(
        config: &Config,
        num_experts: u64,
        top_k: u64,
    ) -> Result<[u64; 2], Error> {
        let field = if config.get("num_experts").is_some() { "num_experts" } else { "num_local_experts" };
        let num_experts = config.size_or(field, num_experts)?;
        let top_k = config.size_or("num_experts_per_tok", top_k)?;
        if top_k > num_experts.min(1024) {
            let problem = format!(
                "is {top_k}; it must be at most the number of experts, {num_experts}, and at most 1024"
            );
            return Err(Error::Config { field: "num_experts_per_tok", problem });
        }
        Ok([num_experts, top_k])
    }
}

impl FeedForward for Experts {
    fn load(&self, layer: &Scope) -> Module {
        let Self { hidden_size, intermediate_size, num_experts, .. } = *self;
        let mlp = layer.at("mlp");
        mlp.declare_intermediate_size(self.top_k * intermediate_size);
        let load_router = || {
            let weight = mlp.at("gate").parameter("weight", &[num_experts, hidden_size]);
            mlp.adapt("gate", weight, &["gate"], 1)
        };

        let early_router = self.router_first.then(load_router);
        let experts = mlp.at("experts");
        let gate_up_proj = experts.experts("gate_up_proj", [num_experts, 2 * intermediate_size, hidden_size]);
        let down_proj = experts.experts("down_proj", [num_experts, hidden_size, intermediate_size]);
        let block = LoadedExperts {
            spec: *self,
            gate_up_proj: mlp.adapt("experts", gate_up_proj, GATE_UP_NAMES, 2),
            down_proj: mlp.adapt("experts", down_proj, DOWN_NAMES, 1),
            router: early_router.unwrap_or_else(load_router),
        };
        Box::new(move |x| block.forward(x))
    }
}

struct LoadedExperts {
    spec: Experts,
    gate_up_proj: AdaptedParameter,
    down_proj: AdaptedParameter,
    router: AdaptedParameter,
}

impl LoadedExperts {
    fn forward(&self, x: &Tensor) -> Tensor {
        let Experts { hidden_size, top_k, activation, .. } = self.spec;
        let tokens = x.flatten_rows();
        let router_logits = tokens.linear(&self.router.activate()(), None);
        let (mut top_k_weights, top_k_index) = router_logits.softmax_as(DType::F32).topk(top_k);
        top_k_weights = top_k_weights * Scalar;
        if !self.spec.fp32_routing_weights {
            top_k_weights = top_k_weights.to(router_logits.dtype());
        }

        let down_proj = self.down_proj.activate();
        let gate_up_proj = self.gate_up_proj.activate()();
        let _sorted_expert_ids = top_k_index.empty_like();
        let permutation = top_k_index.empty_like();
        let sorted_tokens = tokens.index_rows(&permutation.empty_like());
        let mut h = sorted_tokens.grouped_mm(&gate_up_proj);
        h = h.then(|gate_up| {
            let [gate, up] = gate_up.chunk();
            activation.apply(&gate) * up
        });
        let down_proj = down_proj();
        h = h.grouped_mm(&down_proj);
        h = h.index_copy(&permutation);

        let sum = weighted_sum(
            &h.reshape(&[tokens.rows(), top_k, hidden_size]),
            &top_k_weights.reshape(&[tokens.rows(), top_k, 1]),
        );
        sum.to(x.dtype()).reshape(x.shape())
    }
}

fn weighted_sum(outputs: &Tensor, weights: &Tensor) -> Tensor {
    let sum =
        |outputs: &Tensor, weights: &Tensor| (outputs * weights).sum(1).then(|sum| sum.to(outputs.dtype()));
    let [tokens, top_k, hidden_size] = outputs.dims();
    let token_bytes = top_k * hidden_size * outputs.dtype().promote(weights.dtype()).bytes();
    let chunk = (CHUNK_BYTES / token_bytes).max(1);
    let needs_grad = outputs.needs_grad() || weights.needs_grad();
    if tokens <= chunk || !needs_grad {
        return sum(outputs, weights);
    }
    let chunk = chunk.max(tokens.div_ceil(MOST_CHUNKS));
    let output_chunks = outputs.split(chunk);
    let weight_chunks = weights.split(chunk);
    let sums: Vec<Tensor> =
        output_chunks.iter().zip(&weight_chunks).map(|(outputs, weights)| sum(outputs, weights)).collect();
    Tensor::cat_rows(&sums)
}
