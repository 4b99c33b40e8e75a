//! A decoder as most families have it: token embeddings, a list of layers, a last RMSNorm and a head.
//!
//! Each [`Layer`] has a [`Mixer`], which mixes the tokens, and a [`FeedForward`], which works on each token alone. A
//! family picks those from its config. The rest follows from the list: which masks and RoPE tables a pass makes, and
//! what the cache holds. The forward pass mirrors `LlamaModel` in `models/llama/modeling_llama.py`.

mod attention;
mod experts;
mod layer;
mod mlp;
mod sizes;

use std::collections::BTreeMap;
use std::rc::Rc;

pub(super) use attention::{QkNorm, SelfAttention};
pub(super) use experts::Experts;
pub(super) use layer::{Layer, Norms};
pub(super) use mlp::GatedMlp;
pub(super) use sizes::{Defaults, Sizes};

use self::layer::LoadedLayer;
use super::blocks::{
    Context, DecoderHead, RmsNorm, RmsNormKind, Rope, RopeTables, RotaryEmbedding, causal_mask,
};
use super::description::Description;
use super::positions::Positions;
use crate::nn::{Architecture, Network, Pass, Scope, Span, Transformer};
use crate::script::Kind;
use crate::tensor::{DType, Scalar, Tensor};

#[derive(Debug)]
pub(super) struct Decoder {
    pub(super) sizes: Sizes,
    pub(super) layers: Vec<Layer>,
    /// How the norms around the blocks, and the last one, are written.
    pub(super) norm: RmsNormKind,
    /// Whether the token embeddings are multiplied by a constant.
    pub(super) scale_embeddings: bool,
    /// Whether the mask for full attention is made even if no layer uses it, as in models with `layer_types`.
    pub(super) always_makes_full_mask: bool,
    pub(super) final_logit_softcapping: bool,
}

impl Decoder {
    /// A decoder that is like Llama's in all but its layers. `layer` gives each by its index.
    pub(super) fn new(sizes: Sizes, layer: impl FnMut(usize) -> Layer) -> Self {
        Self {
            sizes,
            layers: (0..sizes.num_hidden_layers).map(layer).collect(),
            norm: RmsNormKind::CastThenScale,
            scale_embeddings: false,
            always_makes_full_mask: false,
            final_logit_softcapping: false,
        }
    }

    pub(super) fn describe(self) -> Description {
        Description::decoder(Positions::Rotary(self.sizes.max_position_embeddings), self)
    }

    /// The span of each mask that a pass makes.
    fn masks(&self) -> Vec<Span> {
        let mut spans: Vec<Span> = self.layers.iter().filter_map(|layer| layer.mixer.mask()).collect();
        spans.extend(self.always_makes_full_mask.then_some(Span::Full));
        spans.sort();
        spans.dedup();
        spans
    }

    fn ropes(&self) -> BTreeMap<&'static str, Rope> {
        self.layers.iter().filter_map(|layer| layer.mixer.rope()).map(|rope| (rope.name, rope)).collect()
    }
}

struct LoadedDecoder {
    embed_tokens: Tensor,
    embed_scale: Option<Tensor>,
    layers: Vec<Rc<LoadedLayer>>,
    norm: RmsNorm,
    rotary_emb: Vec<(&'static str, RotaryEmbedding)>,
    head: DecoderHead,
    masks: Vec<Span>,
    final_logit_softcapping: bool,
}

impl Architecture for Decoder {
    fn load(&self, scope: &Scope) -> Box<dyn Network> {
        let Sizes { vocab_size, hidden_size, tie_word_embeddings, .. } = self.sizes;
        let model = scope.base_model();
        scope.declare_vocabulary(vocab_size, hidden_size);
        let embed_tokens = model.embedding("embed_tokens", vocab_size, hidden_size);
        let layer = |scope: &Scope, index: usize| self.layers[index].load(scope, hidden_size, self.norm);
        Box::new(LoadedDecoder {
            embed_scale: self.scale_embeddings.then(|| model.buffer(&[], DType::F32)),
            layers: model.layers("layers", self.layers.len(), layer),
            norm: RmsNorm::load(&model.at("norm"), hidden_size, self.norm),
            rotary_emb: self.ropes().into_iter().map(|(name, rope)| (name, rope.load(&model))).collect(),
            head: DecoderHead::load(scope, &embed_tokens, tie_word_embeddings),
            embed_tokens,
            masks: self.masks(),
            final_logit_softcapping: self.final_logit_softcapping,
        })
    }
}

impl Transformer for LoadedDecoder {
    fn hidden_states(&self, pass: &Pass) -> Tensor {
        let mut inputs_embeds = self.embed_tokens.embedding(&pass.inputs.input_ids);
        if self.embed_scale.is_some() {
            inputs_embeds = inputs_embeds * Scalar;
        }
        inputs_embeds = pass.input_embeddings(inputs_embeds);

        let dtype = inputs_embeds.dtype();
        let position_ids = pass.position_ids();
        let masks: BTreeMap<Span, Tensor> =
            self.masks.iter().filter_map(|&span| Some((span, causal_mask(pass, span, dtype)?))).collect();
        let ropes: BTreeMap<&str, RopeTables> =
            self.rotary_emb.iter().map(|(name, rope)| (*name, rope.forward(&position_ids, dtype))).collect();

        let mut hidden_states = inputs_embeds.clone();
        for layer in &self.layers {
            let mask = layer.mask.and_then(|span| masks.get(&span));
            let rope = layer.rope.and_then(|name| ropes.get(name));
            let context = Context::causal(pass, mask).with_rope(rope);
            hidden_states = pass.layer(layer, &hidden_states, move |layer, x| layer.forward(x, &context));
        }
        self.norm.forward(&hidden_states)
    }

    fn logits(&self, hidden_states: &Tensor) -> Tensor {
        let logits = self.head.forward(hidden_states);
        if !self.final_logit_softcapping {
            return logits;
        }
        hidden_states.device().making(Kind::Logits, || (logits * Scalar).then(Tensor::tanh) * Scalar)
    }
}
