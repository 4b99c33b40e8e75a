//! One layer of a decoder, after `LlamaDecoderLayer`, and what its two blocks must provide.

use std::fmt::Debug;
use std::sync::Arc;

use super::per_layer::{PerLayerBlock, PerLayerInputs};
use crate::model::blocks::{Context, RmsNorm, RmsNormKind, Rope};
use crate::nn::{Module, Scope, Span};
use crate::tensor::Tensor;

/// The block that mixes a sequence's tokens: attention, or a recurrence.
pub(in crate::model) trait Mixer: Debug + Send + Sync {
    /// Makes its weights under the `layer`'s scope, and takes its place in the cache.
    fn load(&self, layer: &Scope) -> LoadedMixer;

    /// The span of the causal mask that it wants in its [`Context`], if it wants one.
    fn mask(&self) -> Option<Span>;

    /// The RoPE whose tables it wants there.
    fn rope(&self) -> Option<Rope>;
}

/// Returns its output, and anything else that the layer holds to its end: eager attention's weights.
pub(in crate::model) type LoadedMixer = Box<dyn Fn(&Tensor, &Context) -> (Tensor, Option<Tensor>)>;

/// The block that works on each token alone: an MLP, or a mixture of experts.
pub(in crate::model) trait FeedForward: Debug + Send + Sync {
    /// Makes its weights under the `layer`'s scope.
    fn load(&self, layer: &Scope) -> Module;
}

/// The names of the norms that a layer has around its two blocks.
#[derive(Clone, Copy, Debug)]
pub(in crate::model) struct Norms {
    pub(in crate::model) before_mixer: Option<&'static str>,
    pub(in crate::model) after_mixer: Option<&'static str>,
    pub(in crate::model) before_feed_forward: Option<&'static str>,
    pub(in crate::model) after_feed_forward: Option<&'static str>,
}

impl Norms {
    pub(in crate::model) const BEFORE: Self = Self {
        before_mixer: Some("input_layernorm"),
        after_mixer: None,
        before_feed_forward: Some("post_attention_layernorm"),
        after_feed_forward: None,
    };
    pub(in crate::model) const AFTER: Self = Self {
        before_mixer: None,
        after_mixer: Some("post_attention_layernorm"),
        before_feed_forward: None,
        after_feed_forward: Some("post_feedforward_layernorm"),
    };
    pub(in crate::model) const BEFORE_AND_AFTER: Self = Self {
        before_mixer: Some("input_layernorm"),
        before_feed_forward: Some("pre_feedforward_layernorm"),
        ..Self::AFTER
    };
}

#[derive(Clone, Debug)]
pub(in crate::model) struct Layer {
    pub(in crate::model) mixer: Arc<dyn Mixer>,
    pub(in crate::model) feed_forward: Arc<dyn FeedForward>,
    pub(in crate::model) norms: Norms,
    /// On each block's output, before it is added to the residual.
    pub(in crate::model) dropout: f64,
    /// A third block, which adds the layer's own embedding of each token.
    pub(in crate::model) per_layer_input: Option<PerLayerInputs>,
    /// Whether its output is multiplied by a number.
    pub(in crate::model) scales_output: bool,
}

impl Layer {
    /// With a norm before each block, and no dropout.
    pub(in crate::model) fn new(
        mixer: impl Mixer + 'static,
        feed_forward: impl FeedForward + 'static,
    ) -> Self {
        Self {
            mixer: Arc::new(mixer),
            feed_forward: Arc::new(feed_forward),
            norms: Norms::BEFORE,
            dropout: 0.0,
            per_layer_input: None,
            scales_output: false,
        }
    }

    pub(super) fn load(&self, scope: &Scope, hidden_size: u64, kind: RmsNormKind) -> LoadedLayer {
        let norm = |name: Option<&str>| name.map(|name| RmsNorm::load(&scope.at(name), hidden_size, kind));
        LoadedLayer {
            mixer: self.mixer.load(scope),
            feed_forward: self.feed_forward.load(scope),
            before_mixer: norm(self.norms.before_mixer),
            after_mixer: norm(self.norms.after_mixer),
            before_feed_forward: norm(self.norms.before_feed_forward),
            after_feed_forward: norm(self.norms.after_feed_forward),
            dropout: self.dropout,
            per_layer_input: self.per_layer_input.map(|inputs| inputs.load_block(scope, hidden_size, kind)),
            scales_output: self.scales_output,
            mask: self.mixer.mask(),
            rope: self.mixer.rope().map(|rope| rope.name),
        }
    }
}

pub(super) struct LoadedLayer {
    mixer: LoadedMixer,
    feed_forward: Module,
    before_mixer: Option<RmsNorm>,
    after_mixer: Option<RmsNorm>,
    before_feed_forward: Option<RmsNorm>,
    after_feed_forward: Option<RmsNorm>,
    dropout: f64,
    per_layer_input: Option<PerLayerBlock>,
    scales_output: bool,
    pub(super) mask: Option<Span>,
    pub(super) rope: Option<&'static str>,
}

impl LoadedLayer {
    pub(super) fn forward(&self, x: &Tensor, context: &Context) -> Tensor {
        let norm = |norm: &Option<RmsNorm>, x: &Tensor| match norm {
            Some(norm) => norm.forward(x),
            None => x.clone(),
        };

        let (mut h, _attention_weights) = (self.mixer)(&norm(&self.before_mixer, x), context);
        h = norm(&self.after_mixer, &h);
        h = x + h.dropout(self.dropout);

        let residual = h.clone();
        h = norm(&self.before_feed_forward, &h);
        h = (self.feed_forward)(&h);
        h = norm(&self.after_feed_forward, &h);
        h = residual + h.dropout(self.dropout);
        if let (Some(block), Some(input)) = (&self.per_layer_input, &context.per_layer_input) {
            h = block.forward(&h, input);
        }
        if self.scales_output { h.scale_in_place() } else { h }
    }
}
