//! A decoder as most families have it: token embeddings, a list of layers, a last RMSNorm and a head.
//!
//! Each [`Layer`] has a [`Mixer`], which mixes the tokens, and a [`FeedForward`], which works on each token alone. A
//! family picks those from its config. The rest follows from the list: which masks and RoPE tables a pass makes, and
//! what the cache holds. The forward pass mirrors `LlamaModel` in `models/llama/modeling_llama.py`.

mod attention;
mod delta_net;
mod delta_rule;
mod experts;
mod latent;
mod layer;
mod mlp;
mod per_layer;
mod router;
mod sizes;
mod tower;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

pub(super) use attention::{QkNorm, SelfAttention};
pub(super) use delta_net::GatedDeltaNet;
pub(super) use experts::{Experts, SharedExpert};
pub(super) use latent::LatentAttention;
pub(super) use layer::{FeedForward, Layer, LoadedMixer, Mixer, Norms};
pub(super) use mlp::GatedMlp;
pub(super) use per_layer::PerLayerInputs;
pub(super) use router::{Router, Routing};
pub(super) use sizes::{Defaults, Sizes};
pub(super) use tower::{ImageFeatures, LoadedTower, Tower};

use self::layer::LoadedLayer;
use self::per_layer::PerLayerEmbeddings;
use super::blocks::{
    Context, DecoderHead, RmsNorm, RmsNormKind, Rope, RopeTables, RotaryEmbedding, SharedKeysAndValues,
    causal_mask, causal_mask_with_images,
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
    pub(super) per_layer_inputs: Option<PerLayerInputs>,
    /// From this layer on, none has keys and values of its own. Generation runs those on the last token alone.
    pub(super) first_shared_layer: Option<usize>,
    pub(super) tower: Option<Arc<dyn Tower>>,
    /// Whether the tokens of an image see one another, in layers with full attention and in those with a window.
    pub(super) images_are_bidirectional: [bool; 2],
    /// Whether each token has a time, a height and a width for RoPE.
    pub(super) has_multimodal_rope: bool,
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
            per_layer_inputs: None,
            first_shared_layer: None,
            tower: None,
            images_are_bidirectional: [false; 2],
            has_multimodal_rope: false,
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
        let ropes = self.layers.iter().filter_map(|layer| layer.mixer.rope());
        ropes.map(|rope| (rope.name, Rope { is_multimodal: self.has_multimodal_rope, ..rope })).collect()
    }
}

struct LoadedDecoder {
    /// With its number of layers.
    tower: Option<(LoadedTower, usize)>,
    images_are_bidirectional: [bool; 2],
    per_layer_embeddings: Option<PerLayerEmbeddings>,
    first_shared_layer: Option<usize>,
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
        let tower = self.tower.as_ref().map(|tower| (tower.load(&scope.tower("model")), tower.depth()));
        let embed_tokens = model.embedding("embed_tokens", vocab_size, hidden_size);
        let layer = |scope: &Scope, index: usize| self.layers[index].load(scope, hidden_size, self.norm);
        Box::new(LoadedDecoder {
            embed_scale: self.scale_embeddings.then(|| model.buffer(&[], DType::F32)),
            layers: model.layers("layers", self.layers.len(), layer),
            norm: RmsNorm::load(&model.at("norm"), hidden_size, self.norm),
            rotary_emb: self.ropes().into_iter().map(|(name, rope)| (name, rope.load(&model))).collect(),
            per_layer_embeddings: self
                .per_layer_inputs
                .map(|inputs| inputs.load(&model, hidden_size, self.layers.len() as u64, self.norm)),
            head: DecoderHead::load(scope, &embed_tokens, tie_word_embeddings),
            embed_tokens,
            first_shared_layer: self.first_shared_layer,
            tower,
            images_are_bidirectional: self.images_are_bidirectional,
            masks: self.masks(),
            final_logit_softcapping: self.final_logit_softcapping,
        })
    }
}

impl LoadedDecoder {
    /// `None` if there is no tower, or the pass has no images.
    fn image_features(&self, pass: &Pass, dtype: DType) -> Option<(Tensor, Vec<Tensor>)> {
        let (tower, depth) = self.tower.as_ref()?;
        if pass.inputs.pixel_values.numel() == 0 {
            pass.skip_layers(*depth);
            return None;
        }
        Some(tower(pass)?.joined(pass, dtype))
    }

    fn masks(&self, pass: &Pass, has_images: bool, dtype: DType) -> BTreeMap<Span, Tensor> {
        let mask =
            |span: Span| match has_images && self.images_are_bidirectional[usize::from(span != Span::Full)] {
                true => causal_mask_with_images(pass, span, dtype),
                false => causal_mask(pass, span, dtype),
            };
        self.masks.iter().filter_map(|&span| Some((span, mask(span)?))).collect()
    }
}

impl Transformer for LoadedDecoder {
    fn hidden_states(&self, pass: &Pass) -> Tensor {
        let input_ids = &pass.inputs.input_ids;
        let encode_images = || self.image_features(pass, self.embed_tokens.dtype());
        // `generate` encodes the images before the first pass.
        let encoded_before = pass.is_generating().then(encode_images);
        let mut inputs_embeds = self.embed_tokens.embedding(input_ids);
        if self.embed_scale.is_some() {
            inputs_embeds = inputs_embeds * Scalar;
        }
        inputs_embeds = pass.input_embeddings(inputs_embeds);
        let dtype = inputs_embeds.dtype();
        let looked_up =
            self.per_layer_embeddings.as_ref().map(|embeddings| (embeddings, embeddings.look_up(input_ids)));
        let images = encoded_before.unwrap_or_else(encode_images);
        if let Some((image_embeds, _)) = &images {
            inputs_embeds = inputs_embeds.masked_scatter(image_embeds);
        }

        let position_ids = pass.position_ids();
        let mut masks = self.masks(pass, images.is_some(), dtype);
        let mut per_layer_inputs =
            looked_up.as_ref().map(|(embeddings, inputs)| embeddings.project(&inputs_embeds, inputs));
        let tables = |rope: &RotaryEmbedding| rope.forward(&position_ids, input_ids.rows(), dtype);
        let mut ropes: BTreeMap<&str, RopeTables> =
            self.rotary_emb.iter().map(|(name, rope)| (*name, tables(rope))).collect();
        let shared = SharedKeysAndValues::default();
        let mut deepstack = images.iter().flat_map(|(_, deepstack)| deepstack);

        let mut hidden_states = inputs_embeds.clone();
        for (index, layer) in self.layers.iter().enumerate() {
            if Some(index) == self.first_shared_layer && pass.is_generating() {
                hidden_states = hidden_states.slice(1, 1);
                per_layer_inputs = per_layer_inputs.map(|inputs| inputs.slice(1, 1));
                masks.values_mut().for_each(|mask| *mask = mask.slice(2, 1));
                ropes.values_mut().for_each(|tables| *tables = tables.of_last_token());
            }
            let mask = layer.mask.and_then(|span| masks.get(&span));
            let mut context =
                Context::causal(pass, mask).with_rope(layer.rope.and_then(|name| ropes.get(name)));
            context.shared = shared.clone();
            let own_input = per_layer_inputs.as_ref().map(|inputs| inputs.select(2));
            let outside = own_input.clone().filter(|_| pass.is_reentrant());
            context.per_layer_input = outside.as_ref().map(Tensor::detach).or(own_input);
            hidden_states = pass.layer(layer, &hidden_states, move |layer, x| layer.forward(x, &context));
            if let Some(input) = &outside {
                hidden_states = hidden_states.depending_on(input);
            }
            if let Some(features) = deepstack.next() {
                hidden_states = tower::add_deepstack(&hidden_states, features);
            }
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
