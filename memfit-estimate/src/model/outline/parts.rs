//! A list of weights, for a part of a model whose forward pass is not described.
//!
//! Linear layers and experts have their real names, which LoRA targets and a quantization's patterns go by. All other
//! weights are only counted.

use crate::arithmetic::product;
use crate::model::blocks::Heads;
use crate::nn::{Linear, Scope};

#[derive(Clone, Debug)]
enum Part {
    Values(u64),
    Linear {
        name: &'static str,
        in_features: u64,
        out_features: u64,
        bias: bool,
    },
    /// `[experts, out_features, in_features]`.
    Experts(&'static str, [u64; 3]),
    Module(&'static str, Parts),
}

#[derive(Clone, Debug, Default)]
pub(in crate::model) struct Parts(Vec<Part>);

impl Parts {
    /// The four projections of attention.
    pub(in crate::model) fn attention(hidden_size: u64, heads: Heads, bias: bool) -> Self {
        Self::default()
            .linear("q_proj", hidden_size, heads.query_size(), bias)
            .linear("k_proj", hidden_size, heads.kv_size(), bias)
            .linear("v_proj", hidden_size, heads.kv_size(), bias)
            .linear("o_proj", heads.query_size(), hidden_size, bias)
    }

    /// Two linear layers with these `names`.
    pub(in crate::model) fn mlp(
        names: [&'static str; 2],
        hidden_size: u64,
        intermediate_size: u64,
        bias: bool,
    ) -> Self {
        Self::default().linear(names[0], hidden_size, intermediate_size, bias).linear(
            names[1],
            intermediate_size,
            hidden_size,
            bias,
        )
    }

    pub(in crate::model) fn gated_mlp(hidden_size: u64, intermediate_size: u64, bias: bool) -> Self {
        let ungated = Self::mlp(["up_proj", "down_proj"], hidden_size, intermediate_size, bias);
        Self::default().linear("gate_proj", hidden_size, intermediate_size, bias).and(1, &ungated)
    }

    /// A router, and a gated MLP for each expert.
    pub(in crate::model) fn routed_experts(
        num_experts: u64,
        hidden_size: u64,
        intermediate_size: u64,
    ) -> Self {
        Self::default()
            .weight(&[num_experts, hidden_size])
            .experts("experts.gate_up_proj", [num_experts, 2 * intermediate_size, hidden_size])
            .experts("experts.down_proj", [num_experts, hidden_size, intermediate_size])
    }

    /// A weight that quantization leaves alone: norms, tables, convolutions and routers.
    pub(in crate::model) fn weight(self, shape: &[u64]) -> Self {
        self.with(Part::Values(product(shape)))
    }

    pub(in crate::model) fn linear(
        self,
        name: &'static str,
        in_features: u64,
        out_features: u64,
        bias: bool,
    ) -> Self {
        self.with(Part::Linear { name, in_features, out_features, bias })
    }

    /// One parameter of `[experts, out_features, in_features]`.
    pub(in crate::model) fn experts(self, name: &'static str, shape: [u64; 3]) -> Self {
        self.with(Part::Experts(name, shape))
    }

    /// Adds a submodule.
    pub(in crate::model) fn module(self, name: &'static str, parts: Self) -> Self {
        self.with(Part::Module(name, parts))
    }

    pub(in crate::model) fn when(self, holds: bool, add: impl FnOnce(Self) -> Self) -> Self {
        if holds { add(self) } else { self }
    }

    /// Adds `other` so many times.
    pub(in crate::model) fn and(mut self, times: usize, other: &Self) -> Self {
        for _ in 0..times {
            self.0.extend_from_slice(&other.0);
        }
        self
    }

    fn with(mut self, part: Part) -> Self {
        self.0.push(part);
        self
    }

    /// The scope keeps all but 4-bit layers alive, so only linear layers are returned.
    pub(super) fn load(&self, scope: &Scope) -> Vec<Linear> {
        let mut linears = Vec::new();
        for part in &self.0 {
            match *part {
                Part::Values(count) => drop(scope.parameter("other_weights", &[count])),
                Part::Linear { name, in_features, out_features, bias } => {
                    linears.push(scope.linear(name, in_features, out_features, bias));
                }
                Part::Experts(name, shape) => drop(scope.experts(name, shape, false)),
                Part::Module(name, ref parts) => linears.extend(parts.load(&scope.at(name))),
            }
        }
        linears
    }
}
