//! What a model is given for one forward pass.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::cache::{Cache, LayerCache};
use super::parallel::Wrapper;
use crate::tensor::{DType, Tensor, checkpoint};
use crate::{Attention, Job};

/// The inputs of one forward pass, and how to run it.
#[derive(Clone)]
pub(crate) struct Pass {
    /// `[batch, tokens]`, or images.
    pub(crate) input: Tensor,
    /// Which tokens are real, if any are padding.
    pub(crate) padding: Option<Tensor>,
    /// How many tokens of each sequence are already in the cache.
    pub(crate) past: u64,
    pub(crate) attention: Attention,
    /// Generation gives each sequence its own positions. Otherwise they share one row.
    pub(super) positions: Option<Tensor>,
    pub(super) cache: Option<Cache>,
    pub(crate) checkpointing: bool,
    /// What an encoder made of the input, for its decoder.
    pub(super) source: RefCell<Option<Tensor>>,
    /// One that follows the layers, and how many of those have run.
    pub(super) wrapper: Option<Rc<dyn Wrapper>>,
    pub(super) layers_run: Cell<usize>,
    pub(super) kept: RefCell<Vec<Tensor>>,
    pub(super) keeps_hidden_states: Cell<bool>,
}

impl Pass {
    pub(super) fn new(job: &Job, input: Tensor, padding: Option<Tensor>) -> Self {
        let attention = job.attention.unwrap_or(Attention::Sdpa);
        Self {
            input,
            padding,
            past: 0,
            attention,
            positions: None,
            cache: None,
            checkpointing: job.checkpointing,
            source: None.into(),
            wrapper: None,
            layers_run: 0.into(),
            kept: RefCell::default(),
            keeps_hidden_states: false.into(),
        }
    }

    /// Keeps a tensor to the end of the pass, as a model's output object does.
    pub(crate) fn keep(&self, tensor: &Tensor) {
        self.kept.borrow_mut().push(tensor.clone());
    }

    /// Keeps each layer's input in the same way.
    pub(crate) fn keep_hidden_states(&self) {
        self.keeps_hidden_states.set(true);
    }

    /// The tokens' positions.
    pub(crate) fn positions(&self) -> Tensor {
        let shared = || Tensor::empty(self.input.device(), &[1, self.input.width()], DType::I64);
        self.positions.clone().unwrap_or_else(shared)
    }

    /// Marks the token embeddings. Checkpointing needs a gradient to reach them, even if they are frozen.
    pub(crate) fn embedded(&self, embeddings: Tensor) -> Tensor {
        if self.checkpointing { embeddings.requiring_grad() } else { embeddings }
    }

    /// Runs one layer, checkpointed if the job says so.
    pub(crate) fn layer(&self, input: &Tensor, layer: impl Fn(&Tensor) -> Tensor + 'static) -> Tensor {
        if self.keeps_hidden_states.get() {
            self.keep(input);
        }
        let run = |x: &Tensor| if self.checkpointing { checkpoint(x, layer) } else { layer(x) };
        let Some(wrapper) = &self.wrapper else { return run(input) };
        let (unit, before, after) = (self.layers_run.get() + 1, wrapper.clone(), wrapper.clone());
        self.layers_run.set(unit);
        wrapper.enter(unit);
        let output = run(&input.on_backward(move || after.leave_backward(unit)));
        wrapper.leave(unit);
        output.on_backward(move || before.enter_backward(unit))
    }

    pub(crate) fn source(&self) -> Option<Tensor> {
        self.source.borrow().clone()
    }

    /// For a decoder, whose own tokens are not the padded ones.
    pub(crate) fn without_padding(&self) -> Self {
        Self { padding: None, ..self.clone() }
    }

    /// The part of the cache for a layer's attention to a source of this `length`.
    pub(crate) fn source_cache(&self, layer: usize, length: u64) -> Option<LayerCache> {
        self.cache.as_ref().map(|cache| cache.layer(usize::MAX - layer, length, false))
    }

    /// A layer's part of the cache, if there is one.
    pub(crate) fn cache(&self, layer: usize, window: Option<u64>) -> Option<LayerCache> {
        self.cache.as_ref().map(|cache| cache.layer(layer, self.keys(window), window.is_some()))
    }

    /// How many keys a layer attends to. A sliding window keeps one token less than its size.
    pub(crate) fn keys(&self, window: Option<u64>) -> u64 {
        window.map_or(self.past, |window| self.past.min(window - 1)) + self.input.width()
    }
}
