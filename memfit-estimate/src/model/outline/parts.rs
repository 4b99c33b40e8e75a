//! A list of weights, for a part of a model whose forward pass is not described.

use crate::model::blocks::Heads;
use crate::step::{EXPERTS_DOWN, EXPERTS_UP, Linear, Loader};
use crate::tensor::product;

#[derive(Clone, Copy, Debug)]
enum Part {
    Values(u64),
    Linear { name: &'static str, inputs: u64, outputs: u64, bias: bool },
    Experts(&'static str, [u64; 3]),
}

#[derive(Clone, Debug, Default)]
pub(in crate::model) struct Parts(Vec<Part>);

impl Parts {
    /// A weight that quantization leaves alone: norms, tables, convolutions and routers.
    pub(in crate::model) fn weight(self, shape: &[u64]) -> Self {
        self.with(Part::Values(product(shape)))
    }

    pub(in crate::model) fn linear(self, name: &'static str, inputs: u64, outputs: u64, bias: bool) -> Self {
        self.with(Part::Linear { name, inputs, outputs, bias })
    }

    /// The four projections of attention.
    pub(in crate::model) fn attention(self, hidden: u64, heads: Heads, bias: bool) -> Self {
        let (queries, keys) = (heads.count * heads.width, heads.kv_count * heads.width);
        self.linear("self_attn.q_proj", hidden, queries, bias)
            .linear("self_attn.k_proj", hidden, keys, bias)
            .linear("self_attn.v_proj", hidden, keys, bias)
            .linear("self_attn.o_proj", queries, hidden, bias)
    }

    pub(in crate::model) fn mlp(self, hidden: u64, inner: u64, bias: bool) -> Self {
        self.linear("mlp.up_proj", hidden, inner, bias).linear("mlp.down_proj", inner, hidden, bias)
    }

    pub(in crate::model) fn gated_mlp(self, hidden: u64, inner: u64, bias: bool) -> Self {
        self.linear("mlp.gate_proj", hidden, inner, bias).mlp(hidden, inner, bias)
    }

    /// The gated MLP that every token goes through, beside its routed experts.
    pub(in crate::model) fn shared_expert(self, hidden: u64, inner: u64, bias: bool) -> Self {
        self.linear("mlp.shared_expert.gate_proj", hidden, inner, bias)
            .linear("mlp.shared_expert.up_proj", hidden, inner, bias)
            .linear("mlp.shared_expert.down_proj", inner, hidden, bias)
    }

    /// A matrix for each expert.
    pub(in crate::model) fn stack(self, name: &'static str, count: u64, inputs: u64, outputs: u64) -> Self {
        self.with(Part::Experts(name, [count, outputs, inputs]))
    }

    /// A router, and a gated MLP for each expert.
    pub(in crate::model) fn experts(self, count: u64, hidden: u64, inner: u64) -> Self {
        self.weight(&[count, hidden]).stack(EXPERTS_UP, count, hidden, 2 * inner).stack(
            EXPERTS_DOWN,
            count,
            inner,
            hidden,
        )
    }

    pub(in crate::model) fn when(self, holds: bool, add: impl FnOnce(Self) -> Self) -> Self {
        if holds { add(self) } else { self }
    }

    /// Adds `other` so many times.
    pub(in crate::model) fn and(mut self, times: usize, other: &Self) -> Self {
        self.0.extend(other.0.repeat(times));
        self
    }

    fn with(mut self, part: Part) -> Self {
        self.0.push(part);
        self
    }

    /// The loader keeps all but packed layers alive, so only linear layers are returned.
    pub(super) fn load(&self, loader: &mut Loader) -> Vec<Linear> {
        let load = |&part: &Part| match part {
            Part::Linear { name, inputs, outputs, bias } => Some(loader.linear(name, inputs, outputs, bias)),
            Part::Values(count) => {
                loader.weight(&[count]);
                None
            }
            Part::Experts(name, shape) => {
                loader.experts(name, shape);
                None
            }
        };
        self.0.iter().filter_map(load).collect()
    }
}
