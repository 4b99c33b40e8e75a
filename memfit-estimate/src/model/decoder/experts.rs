//! A mixture of experts, as transformers runs it: tokens sorted by expert, and one grouped product for all. After
//! `grouped_mm_experts_forward` in `integrations/moe.py`.
//!
//! Every expert is resident, and how the router spreads the tokens makes no difference to memory.

use super::layer::FeedForward;
use super::mlp::GatedMlp;
use super::router::{Router, Routing};
use crate::error::Error;
use crate::model::blocks::Activation;
use crate::model::config::Config;
use crate::nn::{ActiveExperts, AdaptedParameter, Module, Scope};
use crate::plan::ALL_LINEAR;
use crate::tensor::{Scalar, Tensor};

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
    pub(in crate::model) router: Router,
    /// Whether the router's module comes before the experts'.
    pub(in crate::model) router_first: bool,
    /// gpt-oss's experts: transposed, with biases, and with a clamped SwiGLU of their own.
    pub(in crate::model) are_clamped: bool,
    /// Whether peft takes the names of their matrices in checkpoints as LoRA targets.
    pub(in crate::model) are_adaptable: bool,
    pub(in crate::model) shared: Option<SharedExpert>,
}

/// An MLP that every token goes through, beside its experts.
#[derive(Clone, Copy, Debug)]
pub(in crate::model) enum SharedExpert {
    /// `shared_experts`, which runs after them.
    Added(GatedMlp),
    /// `shared_expert`, which runs before them and has a gate of one output.
    Gated(GatedMlp),
}

impl Experts {
    /// Those of Qwen3-MoE, with their `num_experts` and `top_k`.
    pub(in crate::model) fn new(
        hidden_size: u64,
        intermediate_size: u64,
        counts: [u64; 2],
        activation: Activation,
    ) -> Self {
        Self {
            hidden_size,
            intermediate_size,
            num_experts: counts[0],
            top_k: counts[1],
            activation,
            router: Router::Softmax,
            router_first: false,
            are_clamped: false,
            are_adaptable: true,
            shared: None,
        }
    }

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
        Self::checked_counts(config.size_or(field, num_experts)?, config, "num_experts_per_tok", top_k)
    }

    /// The same, with `top_k` from this `field`.
    pub(in crate::model) fn checked_counts(
        num_experts: u64,
        config: &Config,
        field: &'static str,
        top_k: u64,
    ) -> Result<[u64; 2], Error> {
        let top_k = config.size_or(field, top_k)?;
        if top_k > num_experts.min(1024) {
            let problem = format!(
                "is {top_k}; it must be at most the number of experts, {num_experts}, and at most 1024"
            );
            return Err(Error::Config { field, problem });
        }
        Ok([num_experts, top_k])
    }
}

impl FeedForward for Experts {
    fn load(&self, layer: &Scope) -> Module {
        let mlp = layer.at("mlp");
        let load_router =
            || self.router.load(&mlp, [self.num_experts, self.hidden_size], self.top_k, self.are_adaptable);
        let early_router = self.router_first.then(load_router);
        let bank = self.load_bank(&mlp);
        let router = early_router.unwrap_or_else(load_router);
        let routed = move |x: &Tensor| {
            let tokens = x.flatten_rows();
            bank.forward(&tokens, &router(&tokens)).reshape(x.shape())
        };
        match self.shared {
            None => Box::new(routed),
            Some(SharedExpert::Added(shared)) => {
                let shared = shared.load_at(&mlp.at("shared_experts"));
                Box::new(move |x| routed(x) + shared(x))
            }
            Some(SharedExpert::Gated(shared)) => {
                let shared = shared.load_at(&mlp.at("shared_expert"));
                let gate = mlp.linear("shared_expert_gate", self.hidden_size, 1, false);
                Box::new(move |x| {
                    let mut shared_output = shared(x);
                    let expert_output = routed(x);
                    shared_output = gate.forward(x).then(Tensor::sigmoid) * &shared_output;
                    &expert_output + &shared_output
                })
            }
        }
    }
}

impl Experts {
    /// The module `experts` in this `parent`, with no router.
    pub(in crate::model) fn load_bank(&self, parent: &Scope) -> ExpertBank {
        let Self { hidden_size, intermediate_size, num_experts, are_clamped, .. } = *self;
        parent.declare_experts(ActiveExperts { top_k: self.top_k, intermediate_size });
        let experts = parent.at("experts");
        let bias = |name, size| are_clamped.then(|| experts.parameter(name, &[num_experts, size]));
        let gate_up_proj =
            experts.experts("gate_up_proj", [num_experts, 2 * intermediate_size, hidden_size], are_clamped);
        let gate_up_bias = bias("gate_up_proj_bias", 2 * intermediate_size);
        let down_proj =
            experts.experts("down_proj", [num_experts, hidden_size, intermediate_size], are_clamped);
        let down_bias = bias("down_proj_bias", hidden_size);
        let adapt = |weight, names, fused| match self.are_adaptable {
            true => parent.adapt("experts", weight, names, fused),
            false => AdaptedParameter::plain(weight),
        };
        ExpertBank {
            spec: *self,
            gate_up_proj: adapt(gate_up_proj, GATE_UP_NAMES, 2),
            down_proj: adapt(down_proj, DOWN_NAMES, 1),
            gate_up_bias,
            down_bias,
        }
    }
}

pub(in crate::model) struct ExpertBank {
    spec: Experts,
    gate_up_proj: AdaptedParameter,
    down_proj: AdaptedParameter,
    gate_up_bias: Option<Tensor>,
    down_bias: Option<Tensor>,
}

impl ExpertBank {
    /// Takes and returns `[tokens, hidden]`.
    pub(in crate::model) fn forward(&self, tokens: &Tensor, routing: &Routing) -> Tensor {
        let Experts { hidden_size, intermediate_size, top_k, .. } = self.spec;
        let down_proj = self.down_proj.activate();
        let gate_up_proj = self.gate_up_proj.activate()();

        let sorted_expert_ids = routing.index.empty_like();
        let permutation = routing.index.empty_like();
        let sorted_tokens = tokens.index_rows(&permutation.empty_like());
        // Each row gets a copy of its expert's bias.
        let biases_of = |bias: &Option<Tensor>| bias.as_ref().map(|bias| bias.index_rows(&sorted_expert_ids));
        let mut biases = biases_of(&self.gate_up_bias);
        let biased =
            |h: Tensor, biases: &Option<Tensor>| biases.iter().fold(h, |h, biases| h.add_in_place(biases));
        let mut h = biased(sorted_tokens.grouped_mm(&gate_up_proj, 2 * intermediate_size), &biases);
        h = h.then(|gate_up| self.apply_gate(gate_up));

        let down_proj = down_proj();
        biases = biases_of(&self.down_bias);
        h = biased(h.grouped_mm(&down_proj, hidden_size), &biases);
        h = h.index_copy(&permutation);
        let sum = weighted_sum(
            &h.reshape(&[tokens.rows(), top_k, hidden_size]),
            &routing.weights.reshape(&[tokens.rows(), top_k, 1]),
        );
        sum.to(tokens.dtype())
    }

    fn apply_gate(&self, gate_up: &Tensor) -> Tensor {
        if !self.spec.are_clamped {
            let [gate, up] = gate_up.chunk();
            return self.spec.activation.apply(&gate) * up;
        }
        let [gate, up] = [gate_up.every_other(1), gate_up.every_other(1)].map(|half| half.clamp());
        let glu = &gate * (&gate * Scalar).then(Tensor::sigmoid);
        (&up + Scalar) * &glu
    }
}

fn weighted_sum(outputs: &Tensor, weights: &Tensor) -> Tensor {
    let sum = |outputs: &Tensor, weights: &Tensor| {
        (outputs * weights).then(|weighted| weighted.sum(1)).then(|sum| sum.to(outputs.dtype()))
    };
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
    Tensor::cat_all(&sums, 0)
}
