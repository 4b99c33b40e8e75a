//! A mixture of experts, as transformers runs it: tokens sorted by expert, and one grouped product for all.
//!
//! Every expert is resident, and how the router spreads the tokens makes no difference to memory.

use super::Activation;
use crate::Error;
use crate::model::Config;
use crate::step::{EXPERTS_DOWN, EXPERTS_UP, Loader, Stack};
use crate::tensor::{DType, Number, Tensor};

/// In training, the weighted sum is taken in pieces of this size.
const PIECE_BYTES: u64 = 1 << 28;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Routing {
    pub(crate) experts: u64,
    /// The experts that each token visits.
    pub(crate) active: u64,
    pub(crate) inner: u64,
    /// Its router comes before the experts, and its choices' weights stay in fp32, which widens their sum.
    pub(crate) is_mixtral: bool,
}

impl Routing {
    pub(in crate::model) fn read(
        config: &Config,
        experts: u64,
        active: u64,
        inner: u64,
    ) -> Result<Self, Error> {
        let field = if config.get("num_experts").is_some() { "num_experts" } else { "num_local_experts" };
        let (experts, active) =
            (config.size_or(field, experts)?, config.size_or("num_experts_per_tok", active)?);
        if active > experts.min(1024) {
            let problem =
                format!("is {active}; it must be at most the number of experts, {experts}, and at most 1024");
            return Err(Error::Config { field: "num_experts_per_tok", problem });
        }
        Ok(Self { experts, active, inner, is_mixtral: false })
    }
}

pub(crate) struct Experts {
    routing: Routing,
    activation: Activation,
    router: Stack,
    gate_up: Stack,
    down: Stack,
}

impl Experts {
    pub(crate) fn load(loader: &mut Loader, width: u64, routing: Routing, activation: Activation) -> Self {
        let Routing { experts, inner, .. } = routing;
        let load_router = |loader: &mut Loader| {
            let weight = loader.weight(&[experts, width]);
            loader.stack(&["mlp.gate"], weight, 1)
        };
        let early = routing.is_mixtral.then(|| load_router(loader));
        let gate_up = loader.experts(EXPERTS_UP, [experts, 2 * inner, width]);
        let down = loader.experts(EXPERTS_DOWN, [experts, width, inner]);
        let gate_up = loader.stack(&["mlp.experts.gate_proj", "mlp.experts.up_proj", "w1", "w3"], gate_up, 2);
        let down = loader.stack(&["mlp.experts.down_proj", "w2"], down, 1);
        Self { routing, activation, gate_up, down, router: early.unwrap_or_else(|| load_router(loader)) }
    }

    pub(crate) fn forward(&self, x: &Tensor) -> Tensor {
        let (rows, active) = (x.flatten_rows(), self.routing.active);
        let logits = rows.linear(&self.router.prepare()(), None);
        let (mut weights, choices) = logits.softmax_as(DType::F32).top(active);
        weights = weights * Number;
        if !self.routing.is_mixtral {
            weights = weights.to(logits.dtype());
        }

        let [down, gate_up] = [&self.down, &self.gate_up].map(Stack::prepare);
        let gate_up = gate_up();
        let [_experts, order] = [(); 2].map(|()| choices.empty_like());
        let sorted = rows.gather_rows(&order.empty_like());
        let mut h = sorted.grouped_linear(&gate_up);
        h = h.then(|both| {
            let [gate, up] = both.chunk();
            self.activation.apply(&gate) * up
        });
        let down = down();
        h = h.grouped_linear(&down);
        h = h.scatter_rows(&order);
        let sum = weighted_sum(
            &h.reshape(&[rows.rows(), active, x.width()]),
            &weights.reshape(&[rows.rows(), active, 1]),
        );
        sum.to(x.dtype()).reshape(x.shape())
    }
}

fn weighted_sum(results: &Tensor, weights: &Tensor) -> Tensor {
    /// More pieces than this hold no more at once.
    const MOST_PIECES: u64 = 64;
    let sum = |results: &Tensor, weights: &Tensor| {
        (results * weights).sum_over(1).then(|sum| sum.to(results.dtype()))
    };
    let [tokens, active, width] = results.dims();
    let piece = (PIECE_BYTES / (active * width * results.promoted_with(weights).bytes())).max(1);
    if tokens <= piece || !results.needs_grad() && !weights.needs_grad() {
        return sum(results, weights);
    }
    let piece = piece.max(tokens.div_ceil(MOST_PIECES));
    let sums: Vec<Tensor> = results
        .split(piece)
        .iter()
        .zip(&weights.split(piece))
        .map(|(part, weights)| sum(part, weights))
        .collect();
    Tensor::stack_rows(&sums)
}
