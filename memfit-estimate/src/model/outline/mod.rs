//! Models whose weights and cache are described, but not their forward pass.
//!
//! What is simulated for them is the least that any such pass needs, so their totals are lower bounds. An outline is
//! for serving: a new family is recorded, or gets a real description.

mod parts;
mod towers;

pub(super) use parts::Parts;
pub(super) use towers::with_tower;

use std::rc::Rc;

use super::blocks::DecoderHead;
use super::description::Description;
use super::positions::Positions;
use crate::choice::Head;
use crate::nn::{
    ActiveExperts, Architecture, CacheLayer, CacheSlot, Linear, Network, Pass, Scope, Transformer,
};
use crate::script::Kind;
use crate::tensor::Tensor;

#[derive(Clone, Debug)]
pub(super) struct Outline {
    pub(super) vocab_size: u64,
    pub(super) hidden_size: u64,
    /// The widest MLP that a token goes through. With experts, that is all its active ones.
    pub(super) intermediate_size: u64,
    pub(super) experts: Option<ActiveExperts>,
    pub(super) num_attention_heads: Option<u64>,
    pub(super) tie_word_embeddings: bool,
    /// The path of the list of layers, in the base model.
    pub(super) layers_name: &'static str,
    /// Each layer's weights, and what it caches.
    pub(super) layers: Vec<(Parts, Option<CacheLayer>)>,
    /// All else but the embeddings and the head's last layer.
    pub(super) rest: Parts,
    /// An encoder's heads, each with its weights but for the last layer.
    pub(super) heads: Vec<(Head, Parts)>,
}

/// One with no weights at all, for a model that is known only by its files.
impl Default for Outline {
    fn default() -> Self {
        Self {
            vocab_size: 0,
            hidden_size: 0,
            intermediate_size: 0,
            experts: None,
            num_attention_heads: None,
            tie_word_embeddings: false,
            layers_name: "layers",
            layers: Vec::new(),
            rest: Parts::default(),
            heads: Vec::new(),
        }
    }
}

impl Outline {
    pub(super) fn decoder(self, positions: Positions) -> Description {
        Description { is_outline: true, ..Description::decoder(positions, self) }
    }

    pub(super) fn encoder(self, positions: Positions) -> Description {
        let heads: Vec<Head> = self.heads.iter().map(|&(head, _)| head).collect();
        Description { is_outline: true, text: Some(positions), ..Description::transformer(&heads, self) }
    }
}

struct LoadedOutline {
    intermediate_size: u64,
    embeddings: Tensor,
    layers: Vec<Rc<LoadedLayer>>,
    _other_linears: Vec<Linear>,
    /// The weights that training would give gradients.
    trained: Vec<Tensor>,
    head: LastLayer,
}

struct LoadedLayer {
    _linears: Vec<Linear>,
    cache: Option<(CacheLayer, CacheSlot)>,
}

enum LastLayer {
    /// An encoder's, which has a bias.
    Classifier(Linear),
    Other(DecoderHead),
}

impl Architecture for Outline {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        let Self { vocab_size, hidden_size, intermediate_size, .. } = *self;
        let is_encoder = !self.heads.is_empty();
        if !is_encoder {
            scope.declare_vocabulary(vocab_size, hidden_size);
            scope.declare_intermediate_size(intermediate_size);
        }
        if let Some(experts) = self.experts {
            scope.declare_experts(experts);
        }
        if let Some(count) = self.num_attention_heads {
            scope.declare_attention_heads(count);
        }

        let model = scope.base_model();
        let embeddings = model.embedding("embed_tokens", vocab_size, hidden_size);
        let layer = |scope: &Scope, index: usize| {
            let (parts, cache) = &self.layers[index];
            LoadedLayer { _linears: parts.load(scope), cache: cache.map(|layer| (layer, scope.cache(layer))) }
        };
        let (layers, trained) = model.collecting(|| model.layers(self.layers_name, self.layers.len(), layer));
        let mut other_linears = self.rest.load(&model);
        if let Some((_, parts)) = self.heads.iter().find(|(head, _)| *head == scope.head()) {
            other_linears.extend(parts.load(scope));
        }
        let head = if is_encoder && scope.head() == Head::TextClassification {
            LastLayer::Classifier(scope.linear("classifier", hidden_size, scope.classes(), true))
        } else {
            LastLayer::Other(DecoderHead::load(scope, &embeddings, self.tie_word_embeddings))
        };
        Box::new(LoadedOutline {
            intermediate_size,
            embeddings,
            layers,
            _other_linears: other_linears,
            trained,
            head,
        })
    }
}

impl Transformer for LoadedOutline {
    fn hidden_states(&self, pass: &Pass) -> Tensor {
        let h = self.embeddings.embedding(&pass.inputs.input_ids);
        let [batch, tokens, _] = h.dims();
        for (layer, slot) in self.layers.iter().filter_map(|layer| layer.cache) {
            let [heads, key_value_dim] = match layer {
                CacheLayer::KeyValue { heads, key_value_dim, .. } => [heads, key_value_dim],
                CacheLayer::Latent { dim } => [1, dim],
                CacheLayer::State { .. } => continue,
            };
            let keys = h.new_empty(&[batch, heads, tokens, key_value_dim / 2]);
            if let Some(cache) = &pass.cache {
                let _cached = cache.update(slot, [&keys, &keys]);
            }
        }
        // Any MLP holds these three at once.
        let _normed = h.empty_like();
        let projected = h.new_empty(&[batch, tokens, self.intermediate_size]);
        let _activated = projected.empty_like();
        self.trained.iter().fold(h, |h, weight| h.depending_on(weight))
    }

    fn logits(&self, hidden_states: &Tensor) -> Tensor {
        match &self.head {
            LastLayer::Classifier(classifier) => classifier.forward(hidden_states).labelled(Kind::Logits),
            LastLayer::Other(head) => head.forward(hidden_states),
        }
    }
}
