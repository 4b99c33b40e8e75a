//! A feed-forward block in which one projection gates another, as in SwiGLU. After `LlamaMLP`.

use super::layer::FeedForward;
use super::sizes::Sizes;
use crate::model::blocks::Activation;
use crate::nn::{Linear, Module, Scope};

#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct GatedMlp {
    pub(in crate::model) hidden_size: u64,
    pub(in crate::model) intermediate_size: u64,
    pub(in crate::model) activation: Activation,
    pub(in crate::model) bias: bool,
    /// Whether one layer, `gate_up_proj`, makes both halves.
    pub(in crate::model) fused: bool,
}

impl GatedMlp {
    pub(in crate::model) fn new(sizes: Sizes, activation: Activation) -> Self {
        Self::of(sizes.hidden_size, sizes.intermediate_size, activation)
    }

    pub(in crate::model) fn of(hidden_size: u64, intermediate_size: u64, activation: Activation) -> Self {
        Self { hidden_size, intermediate_size, activation, bias: false, fused: false }
    }
}

impl FeedForward for GatedMlp {
    fn load(&self, layer: &Scope) -> Module {
        layer.declare_intermediate_size(self.intermediate_size);
        self.load_at(&layer.at("mlp"))
    }
}

impl GatedMlp {
    /// Makes its weights in the module `mlp`, whatever that is called.
    pub(in crate::model) fn load_at(&self, mlp: &Scope) -> Module {
        let Self { hidden_size, intermediate_size, activation, bias, fused } = *self;
        let has_liger = mlp.has_liger();
        if fused {
            let gate_up_proj = mlp.linear("gate_up_proj", hidden_size, 2 * intermediate_size, bias);
            let down_proj = mlp.linear("down_proj", intermediate_size, hidden_size, bias);
            return Box::new(move |x| {
                let [gate, up] = gate_up_proj.forward(x).chunk();
                let gated =
                    if has_liger { gate.fused_gated_activation(&up) } else { up * activation.apply(&gate) };
                down_proj.forward(&gated)
            });
        }
        let gate_proj = mlp.linear("gate_proj", hidden_size, intermediate_size, bias);
        let up_proj = mlp.linear("up_proj", hidden_size, intermediate_size, bias);
        let down_proj = mlp.linear("down_proj", intermediate_size, hidden_size, bias);
        Box::new(move |x| {
            if let Some(output) = Linear::fused_mlp([&gate_proj, &up_proj, &down_proj], x) {
                return output;
            }
            let gated = if has_liger {
                gate_proj.forward(x).then(|gate| gate.fused_gated_activation(&up_proj.forward(x)))
            } else {
                gate_proj.forward(x).then(|gate| activation.apply(gate)) * up_proj.forward(x)
            };
            down_proj.forward(&gated)
        })
    }
}
