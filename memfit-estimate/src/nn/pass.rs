//! What a model is given for one forward pass.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::cache::Cache;
use super::footprint::Span;
use crate::choice::Attention;
use crate::plan::Checkpointing;
use crate::tensor::{DType, Tensor, checkpoint};

/// A batch of each kind of input. One that the model does not read has no elements.
#[derive(Clone)]
pub(crate) struct Inputs {
    /// `[batch, tokens]`.
    pub(crate) input_ids: Tensor,
    /// `[batch, channels, height, width]`.
    pub(crate) pixel_values: Tensor,
    /// How many of the tokens stand for each image, in a model with a tower.
    pub(crate) image_tokens: u64,
}

/// What a wrapper around a model does as its parts run. A unit is a layer counted from 1, or 0 for the whole model.
pub(crate) trait LayerHooks {
    fn before_forward(&self, _unit: usize) {}
    fn after_forward(&self, _unit: usize) {}
    fn before_backward(&self, _unit: usize) {}
    fn after_backward(&self, _unit: usize) {}
}

/// The arguments of a model's `forward`, and what its output object will hold beside the logits.
pub(crate) struct Pass {
    pub(crate) inputs: Inputs,
    /// Which tokens are real, if any are padding.
    pub(crate) attention_mask: Option<Tensor>,
    /// Generation gives each sequence its own positions. Otherwise they share one row.
    pub(crate) position_ids: Option<Tensor>,
    pub(crate) cache: Option<Cache>,
    pub(crate) attention: Attention,
    pub(crate) checkpointing: Option<Checkpointing>,
    pub(crate) output_hidden_states: bool,
    /// Those of a wrapper that follows the layers.
    pub(crate) hooks: Option<Rc<dyn LayerHooks>>,
    pub(crate) progress: Progress,
}

/// What a pass has done so far.
#[derive(Default)]
pub(crate) struct Progress {
    layers_run: Cell<usize>,
    encoder_output: RefCell<Option<Tensor>>,
    /// Each layer's input and the last one's output, if the config asks for them.
    hidden_states: RefCell<Vec<Tensor>>,
    image_outputs: RefCell<Vec<Tensor>>,
    /// The base model's output, which a model with a head holds until it returns.
    last_hidden_state: Cell<Option<Tensor>>,
}

impl Pass {
    pub(crate) fn new(inputs: Inputs, attention_mask: Option<Tensor>, attention: Attention) -> Self {
        Self {
            inputs,
            attention_mask,
            position_ids: None,
            cache: None,
            attention,
            checkpointing: None,
            output_hidden_states: false,
            hooks: None,
            progress: Progress::default(),
        }
    }

    /// Whether `generate` runs it, and so wants the last token's logits alone.
    pub(crate) fn is_generating(&self) -> bool {
        self.position_ids.is_some()
    }

    /// The tokens' positions.
    pub(crate) fn position_ids(&self) -> Tensor {
        let input_ids = &self.inputs.input_ids;
        let shared = || Tensor::empty(input_ids.device(), &[1, input_ids.columns()], DType::I64);
        self.position_ids.clone().unwrap_or_else(shared)
    }

    /// How many keys a layer attends to: those in its cache, and the new ones.
    pub(crate) fn kv_length(&self, span: Span) -> u64 {
        let seen_tokens = self.cache.as_ref().map_or(0, |cache| cache.seen_tokens);
        span.kept_of(seen_tokens) + self.inputs.input_ids.columns()
    }

    /// Marks the input embeddings. Checkpointing needs a gradient to reach them, even if they are frozen, so
    /// transformers calls `enable_input_require_grads`.
    pub(crate) fn input_embeddings(&self, embeddings: Tensor) -> Tensor {
        if self.checkpointing.is_some() { embeddings.requiring_grad() } else { embeddings }
    }

    /// Runs one layer's `forward`, checkpointed if the job says so.
    pub(crate) fn layer<L: 'static>(
        &self,
        layer: &Rc<L>,
        input: &Tensor,
        forward: impl Fn(&L, &Tensor) -> Tensor + 'static,
    ) -> Tensor {
        let layer = layer.clone();
        let layer = move |x: &Tensor| forward(&layer, x);
        self.note_hidden_state(input);
        let run = |x: &Tensor| match self.checkpointing {
            Some(how) => checkpoint(how, x, layer),
            None => layer(x),
        };
        let Some(hooks) = &self.hooks else { return run(input) };

        self.progress.layers_run.update(|count| count + 1);
        let unit = self.progress.layers_run.get();
        let [at_input, at_output] = [hooks.clone(), hooks.clone()];
        hooks.before_forward(unit);
        let output = run(&input.on_backward(move || at_input.after_backward(unit)));
        hooks.after_forward(unit);
        output.on_backward(move || at_output.before_backward(unit))
    }

    /// Passes over so many layers, as those of a tower that gets no image.
    pub(crate) fn skip_layers(&self, count: usize) {
        self.progress.layers_run.update(|run| run + count);
    }

    /// Whether a checkpointed layer has a backward pass of its own, which reaches nothing that it captures.
    pub(crate) fn is_reentrant(&self) -> bool {
        self.checkpointing.is_some_and(|how| how.is_reentrant)
    }

    /// Puts a tower's results in the model's output object.
    pub(crate) fn return_too(&self, tensors: impl IntoIterator<Item = Tensor>) {
        self.progress.image_outputs.borrow_mut().extend(tensors);
    }

    /// What an encoder made of the input, for its decoder.
    pub(crate) fn encoder_output(&self) -> Option<Tensor> {
        self.progress.encoder_output.borrow().clone()
    }

    pub(crate) fn set_encoder_output(&self, output: Option<Tensor>) {
        self.progress.encoder_output.replace(output);
    }

    pub(super) fn set_last_hidden_state(&self, hidden_state: &Tensor) {
        self.note_hidden_state(hidden_state);
        self.progress.last_hidden_state.set(Some(hidden_state.clone()));
    }

    /// What the model's output object holds, beside its logits and its loss.
    pub(crate) fn other_outputs(&self) -> Vec<Tensor> {
        let mut outputs = self.progress.hidden_states.borrow().clone();
        outputs.extend(self.encoder_output());
        outputs.extend(self.progress.image_outputs.borrow().iter().cloned());
        outputs.extend(self.cache.iter().flat_map(Cache::tensors));
        outputs
    }

    fn note_hidden_state(&self, hidden_state: &Tensor) {
        if self.output_hidden_states {
            self.progress.hidden_states.borrow_mut().push(hidden_state.clone());
        }
    }
}
