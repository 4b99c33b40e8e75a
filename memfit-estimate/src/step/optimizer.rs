//! What each optimizer keeps, and what its step takes for a moment. After `torch/optim/`, and bitsandbytes'
//! `optim/optimizer.py`.

use crate::arithmetic::{product, sum};
use crate::choice::Optimizer as Kind;
use crate::tensor::{DType, Tensor};

/// bitsandbytes keeps the state of smaller weights in fp32.
const MIN_8BIT_SIZE: u64 = 4096;
/// Values of its 8-bit state that share one scale.
const BLOCK_8BIT: u64 = 256;

pub(super) struct Optimizer {
    kind: Kind,
    state: Option<Vec<Tensor>>,
}

impl Optimizer {
    pub(super) fn new(kind: Kind) -> Self {
        Self { kind, state: None }
    }

    /// Adagrad makes its state when it is built, and the others in their first step.
    pub(super) fn makes_state_at_once(&self) -> bool {
        self.kind == Kind::Adagrad
    }

    pub(super) fn has_state(&self) -> bool {
        self.state.is_some()
    }

    pub(super) fn make_state(&mut self, weights: &[Tensor]) {
        self.state = Some(weights.iter().flat_map(|weight| self.state_of(weight)).collect());
    }

    /// What it takes on the host if each card offloads this `share` of the fp32 weights: those, their gradients and
    /// the state.
    pub(super) fn host_bytes(&self, share: &Tensor, gpus: u64) -> u64 {
        let state = share.device().without_memory(|| self.state_of(share));
        product(&[sum(state.iter().chain([share, share]).map(Tensor::bytes)), gpus])
    }

    /// One step. PyTorch's default `foreach` kernels work on all weights at once, so each intermediate
    /// result is as large as all the trainable weights together.
    pub(super) fn update(&self, weights: &[Tensor]) {
        let one_of_each = || weights.iter().map(Tensor::empty_like).collect::<Vec<_>>();
        match self.kind {
            Kind::AdamWFused | Kind::AdamW8bit | Kind::Sgd | Kind::SgdMomentum => {}
            Kind::AdamW | Kind::RmsProp => {
                let _denominators = one_of_each();
            }
            Kind::Adagrad => {
                let _denominators = one_of_each();
                let _numerators = one_of_each();
            }
            Kind::Adafactor => adafactor(weights),
        }
    }

    /// What is kept from step to step. It has its weight's type unless said otherwise.
    fn state_of(&self, weight: &Tensor) -> Vec<Tensor> {
        let floats = |count| Tensor::empty(weight.device(), &[count], DType::F32);
        let like = || weight.empty_like();
        match (self.kind, weight.shape()) {
            (Kind::Sgd, _) => vec![],
            (Kind::AdamW, _) => vec![like(), like()],
            // The step count is on the card too.
            (Kind::AdamWFused, _) => vec![floats(1), like(), like()],
            (Kind::AdamW8bit, _) if weight.numel() < MIN_8BIT_SIZE => {
                vec![floats(weight.numel()), floats(weight.numel())]
            }
            (Kind::AdamW8bit, _) => {
                let moment = || weight.empty_like_as(DType::U8);
                let absmax = || floats(weight.numel().div_ceil(BLOCK_8BIT));
                vec![moment(), moment(), absmax(), absmax()]
            }
            (Kind::Adafactor, &[.., rows, columns]) => {
                let row_var = weight.new_empty(&[weight.numel() / columns]);
                let col_var = weight.new_empty(&[weight.numel() / rows]);
                vec![row_var, col_var]
            }
            (Kind::SgdMomentum | Kind::RmsProp | Kind::Adagrad | Kind::Adafactor, _) => vec![like()],
        }
    }
}

/// Works on one weight at a time. Each variable of its loop holds its tensor until the next turn has
/// made another, so two neighbours' full-size estimates overlap.
fn adafactor(weights: &[Tensor]) {
    let mut row_mean = None;
    let mut col_mean = None;
    let mut grad_squared = None;
    let mut var_estimate = None;
    for weight in weights {
        if let [stack @ .., rows, columns] = weight.shape() {
            let by_row = row_mean.insert(weight.sum_to(&[stack, &[*rows, 1]].concat()));
            let by_column = col_mean.insert(weight.sum_to(&[stack, &[1, *columns]].concat()));
            var_estimate.replace(by_row.mm(by_column, None));
        } else {
            grad_squared.replace(weight.empty_like());
            var_estimate.replace(weight.empty_like());
        }
    }
}
