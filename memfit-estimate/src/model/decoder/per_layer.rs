//! Embeddings of each token for each layer, as Gemma 4's small models have them (`modeling_gemma4.py`).

use crate::model::blocks::{Activation, RmsNorm, RmsNormKind};
use crate::nn::{Linear, Scope};
use crate::tensor::{Scalar, Tensor};

#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct PerLayerInputs {
    pub(in crate::model) vocab_size: u64,
    /// Of one layer's embedding.
    pub(in crate::model) size: u64,
    pub(in crate::model) activation: Activation,
}

impl PerLayerInputs {
    pub(super) fn load(
        self,
        model: &Scope,
        hidden_size: u64,
        layers: u64,
        norm: RmsNormKind,
    ) -> PerLayerEmbeddings {
        PerLayerEmbeddings {
            table: model.embedding("embed_tokens_per_layer", self.vocab_size, layers * self.size),
            projection: model.linear("per_layer_model_projection", hidden_size, layers * self.size, false),
            norm: RmsNorm::load(&model.at("per_layer_projection_norm"), self.size, norm),
            shape: [layers, self.size],
        }
    }

    pub(super) fn load_block(self, layer: &Scope, hidden_size: u64, norm: RmsNormKind) -> PerLayerBlock {
        PerLayerBlock {
            gate: layer.linear("per_layer_input_gate", hidden_size, self.size, false),
            activation: self.activation,
            projection: layer.linear("per_layer_projection", self.size, hidden_size, false),
            norm: RmsNorm::load(&layer.at("post_per_layer_input_norm"), hidden_size, norm),
        }
    }
}

pub(super) struct PerLayerEmbeddings {
    table: Tensor,
    projection: Linear,
    norm: RmsNorm,
    shape: [u64; 2],
}

impl PerLayerEmbeddings {
    /// `get_per_layer_inputs`: `[batch, tokens, layers, size]`.
    pub(super) fn look_up(&self, input_ids: &Tensor) -> Tensor {
        let shape = [input_ids.dims(), self.shape].concat();
        (self.table.embedding(input_ids) * Scalar).reshape(&shape)
    }

    /// `project_per_layer_inputs`.
    pub(super) fn project(&self, inputs_embeds: &Tensor, looked_up: &Tensor) -> Tensor {
        let mut projected = (self.projection.forward(inputs_embeds) * Scalar).reshape(looked_up.shape());
        projected = self.norm.forward(&projected);
        (&projected + looked_up) * Scalar
    }
}

pub(super) struct PerLayerBlock {
    gate: Linear,
    activation: Activation,
    projection: Linear,
    norm: RmsNorm,
}

impl PerLayerBlock {
    pub(super) fn forward(&self, x: &Tensor, input: &Tensor) -> Tensor {
        let mut h = self.gate.forward(x);
        h = self.activation.apply(&h);
        h = h * input;
        h = self.projection.forward(&h);
        h = self.norm.forward(&h);
        x + h
    }
}
