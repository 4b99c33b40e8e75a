//! What each optimizer keeps, and what its step takes for a moment. After `torch/optim/`, and bitsandbytes'
//! `optim/optimizer.py`.

use crate::arithmetic::sum;
use crate::choice::Optimizer as Kind;
use crate::nn::Parameters;
use crate::plan::Training;
use crate::tensor::{DType, Tensor};

/// bitsandbytes and torchao keep the state of smaller weights unquantized.
const MIN_QUANTIZED_SIZE: u64 = 4096;
/// Values of an 8-bit state that share one scale, and of a 4-bit one.
const BLOCK_8BIT: u64 = 256;
const BLOCK_4BIT: u64 = 128;
/// bitsandbytes keeps the state of smaller weights in PyTorch's own memory.
const MIN_PAGED_SIZE: u64 = 100_000;

pub(super) struct Optimizer {
    kind: Kind,
    /// Whether transformers' Trainer makes it.
    is_the_trainers: bool,
    /// The Trainer has bitsandbytes keep the state of these in 32 bits.
    embeddings: Vec<Tensor>,
    state: Option<Vec<Tensor>>,
}

impl Optimizer {
    pub(super) fn new(training: &Training, parameters: &Parameters) -> Self {
        let is_the_trainers = training.trainer.is_some();
        let embeddings = if is_the_trainers { parameters.embeddings.clone() } else { Vec::new() };
        Self { kind: training.optimizer, is_the_trainers, embeddings, state: None }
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

    /// What it takes on the host for this `share` of the fp32 weights: those, their gradients and the state.
    pub(super) fn offloaded_bytes(&self, share: &Tensor) -> u64 {
        let state = share.device().without_memory(|| self.state_of(share));
        sum(state.iter().chain([share, share]).map(Tensor::bytes))
    }

    /// The state that the driver moves to the host when the card is full.
    pub(super) fn paged_bytes(&self) -> Option<u64> {
        let outside_allocator = self.state.iter().flatten().filter(|state| !state.takes_memory());
        self.kind.is_paged().then(|| sum(outside_allocator.map(Tensor::bytes)))
    }

    /// One step. PyTorch's default `foreach` kernels work on all weights at once, so each intermediate
    /// result is as large as all the trainable weights together.
    pub(super) fn update(&self, weights: &[Tensor]) {
        if self.is_the_trainers {
            // It clips the gradients in place, and for that takes the norm of each.
            let _norms: Vec<Tensor> = weights.iter().map(|weight| weight.new_empty(&[])).collect();
        }
        let one_of_each = || weights.iter().map(Tensor::empty_like).collect::<Vec<_>>();
        match self.kind {
            Kind::AdamW | Kind::RmsProp => {
                let _denominators = one_of_each();
            }
            Kind::Adagrad => {
                let _denominators = one_of_each();
                let _numerators = one_of_each();
            }
            Kind::Adafactor if self.is_the_trainers => adafactor_in_fp32(weights),
            Kind::Adafactor => adafactor(weights),
            // The step is compiled for one weight at a time. At most both its moments are in fp32 at once.
            Kind::TorchaoAdamW8bit | Kind::TorchaoAdamW4bit => {
                for weight in weights {
                    let _first_moment = weight.empty_like_as(DType::F32);
                    let _second_moment = weight.empty_like_as(DType::F32);
                }
            }
            Kind::AdamWFused
            | Kind::AdamW8bit
            | Kind::PagedAdamW
            | Kind::PagedAdamW8bit
            | Kind::Lion
            | Kind::Lion8bit
            | Kind::Sgd
            | Kind::SgdMomentum => {}
        }
    }

    /// What is kept from step to step. It has its weight's type unless said otherwise.
    fn state_of(&self, weight: &Tensor) -> Vec<Tensor> {
        let floats = |count| Tensor::empty(weight.device(), &[count], DType::F32);
        let like = || weight.empty_like();
        let torchao = |bits: u64, block| {
            let moment = || {
                [
                    Tensor::empty(weight.device(), &[weight.numel() / 8 * bits], DType::U8),
                    floats(weight.numel() / block),
                ]
            };
            let is_quantized = weight.numel() >= MIN_QUANTIZED_SIZE && weight.numel().is_multiple_of(block);
            if is_quantized { [moment(), moment()].concat() } else { vec![like(), like()] }
        };
        match (self.kind, weight.shape()) {
            (Kind::Sgd, _) => vec![],
            (Kind::AdamW, _) => vec![like(), like()],
            // The step count is on the card too.
            (Kind::AdamWFused, _) => vec![floats(1), like(), like()],
            (Kind::AdamW8bit | Kind::PagedAdamW8bit, _) => self.bitsandbytes_state(weight, 2, true),
            (Kind::PagedAdamW, _) => self.bitsandbytes_state(weight, 2, false),
            (Kind::Lion8bit, _) => self.bitsandbytes_state(weight, 1, true),
            (Kind::Lion, _) => self.bitsandbytes_state(weight, 1, false),
            (Kind::TorchaoAdamW8bit, _) => torchao(8, BLOCK_8BIT),
            (Kind::TorchaoAdamW4bit, _) => torchao(4, BLOCK_4BIT),
            (Kind::Adafactor, &[.., rows, columns]) => {
                let dtype = if self.is_the_trainers { DType::F32 } else { weight.dtype() };
                let row_var = Tensor::empty(weight.device(), &[weight.numel() / columns], dtype);
                let col_var = row_var.new_empty(&[weight.numel() / rows]);
                vec![row_var, col_var]
            }
            (Kind::Adafactor, _) if self.is_the_trainers => vec![floats(weight.numel())],
            (Kind::SgdMomentum | Kind::RmsProp | Kind::Adagrad | Kind::Adafactor, _) => vec![like()],
        }
    }

    /// So many `moments`, and in 8 bits their scales.
    fn bitsandbytes_state(&self, weight: &Tensor, moments: usize, wants_8_bits: bool) -> Vec<Tensor> {
        let device = weight.device();
        let is_embedding = || self.embeddings.iter().any(|table| table.shares_storage_with(weight));
        let has_8_bits = wants_8_bits && weight.numel() >= MIN_QUANTIZED_SIZE && !is_embedding();
        let moment = || weight.empty_like_as(if has_8_bits { DType::U8 } else { DType::F32 });
        let is_paged = self.kind.is_paged() && weight.numel() >= MIN_PAGED_SIZE;
        let mut state: Vec<Tensor> =
            (0..moments).map(|_| if is_paged { device.without_memory(moment) } else { moment() }).collect();
        if has_8_bits {
            let absmax = |_| Tensor::empty(device, &[weight.numel().div_ceil(BLOCK_8BIT)], DType::F32);
            state.extend((0..moments).map(absmax));
        }
        state
    }
}

/// transformers' `Adafactor`, which works on fp32 copies of one weight and its gradient at a time. Each variable of
/// its loop holds its tensor until the next turn assigns it.
fn adafactor_in_fp32(weights: &[Tensor]) {
    let mut grad = None;
    let mut weight_in_fp32 = None;
    let mut update = None;
    for weight in weights {
        let in_fp32 = || weight.empty_like_as(DType::F32);
        let copy_if_half = || (weight.dtype() != DType::F32).then(in_fp32);
        grad.take();
        grad = copy_if_half();
        weight_in_fp32.take();
        weight_in_fp32 = copy_if_half();
        update.replace(in_fp32().then(|_squared| in_fp32()));
        update.replace(in_fp32());
        let _negated = in_fp32();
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
