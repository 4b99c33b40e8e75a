//! What a family makes of a config.

use super::positions::Positions;
use super::processor::Processor;
use crate::choice::{Attention, Head};
use crate::nn::{Architecture, Cache, Encoder, LoadOptions, Sharding, Storage};
use crate::tensor::DType;

/// A part of a module's path, and each way that checkpoints spell it (transformers' `conversion_mapping.py`).
pub(super) type Renaming = (&'static str, &'static [&'static str]);

/// The images that a model reads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Images {
    pub(crate) channels: u64,
    /// The height and width that it is made for.
    pub(crate) size: [u64; 2],
    /// Whether no other size works.
    pub(crate) is_fixed: bool,
}

/// What a model does with its cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caching {
    Off,
    On,
    /// Once a sequence outgrows this length, its positions are scaled anew and it is read again.
    RestartsAfter(u64),
}

impl Caching {
    pub(crate) fn start(self) -> Option<Cache> {
        (self != Self::Off).then(Cache::default)
    }
}

#[derive(Debug)]
pub(crate) struct Description {
    /// Its weights and its forward pass. Its parameters and its cache are found by loading this.
    pub(crate) architecture: Box<dyn Architecture>,
    /// The path of the model under its head.
    pub(crate) base_model_prefix: &'static str,
    /// Where its checkpoints name modules otherwise. A quantization's patterns go by those names.
    pub(super) checkpoint_names: &'static [Renaming],
    /// How long a text it takes, if it reads one. A model may read both text and images.
    pub(crate) text: Option<Positions>,
    pub(crate) images: Option<Images>,
    /// What turns images into tokens, if it has a tower for them.
    pub(crate) processor: Option<Processor>,
    pub(crate) encoder: Option<Encoder>,
    /// The positions that vLLM's table of rotations has a row for, where that is more than the model's limit.
    pub(crate) rope_rows: Option<u64>,
    /// Those that are supported. The first is for a config that names none.
    pub(crate) heads: Vec<Head>,
    /// The outputs of a classification head.
    pub(crate) classes: u64,
    pub(crate) caching: Caching,
    /// Whether it is a stack of transformer layers, which can be checkpointed, adapted, quantized and sharded.
    pub(crate) is_transformer: bool,
    /// Whether transformers can run it with sdpa attention.
    pub(crate) has_sdpa: bool,
    pub(crate) has_flash: bool,
    /// The attention that the config asks for.
    pub(crate) attention: Option<Attention>,
    /// Whether the config asks for each layer's hidden states.
    pub(crate) output_hidden_states: bool,
    /// Whether its loss on each token is computed in fp32, as by `ForMaskedLMLoss`.
    pub(crate) upcasts_logits: bool,
    /// The large layers in transformers' `_keep_in_fp32_modules`, which the description quantizes like the rest.
    pub(crate) kept_in_fp32: Option<&'static str>,
    /// Whether its forward pass is not described in full, so that estimates are lower bounds.
    pub(crate) is_outline: bool,
}

impl Description {
    /// A causal language model.
    pub(super) fn decoder(positions: Positions, architecture: impl Architecture + 'static) -> Self {
        let heads = [Head::CausalLm, Head::TextClassification, Head::None];
        Self { text: Some(positions), caching: Caching::On, ..Self::transformer(&heads, architecture) }
    }

    /// Any other transformer. The family goes on to say what it reads.
    pub(super) fn transformer(heads: &[Head], architecture: impl Architecture + 'static) -> Self {
        Self {
            architecture: Box::new(architecture),
            base_model_prefix: "model",
            checkpoint_names: &[],
            text: None,
            images: None,
            processor: None,
            encoder: None,
            rope_rows: None,
            heads: heads.to_vec(),
            classes: 2,
            caching: Caching::Off,
            is_transformer: true,
            has_sdpa: true,
            has_flash: true,
            attention: None,
            output_hidden_states: false,
            upcasts_logits: false,
            kept_in_fp32: None,
            is_outline: false,
        }
    }

    pub(crate) fn convolutional(
        images: Images,
        head: Head,
        architecture: impl Architecture + 'static,
    ) -> Self {
        Self { images: Some(images), is_transformer: false, ..Self::transformer(&[head], architecture) }
    }

    /// The options that load all its weights as they are: in fp32, with no gradients, on one card.
    pub(crate) fn frozen(&self, head: Head, classes: u64) -> LoadOptions<'static> {
        LoadOptions {
            base_model_prefix: self.base_model_prefix,
            head,
            classes,
            dtype: DType::F32,
            cast_from: None,
            quantized_dtype: DType::F32,
            trained_dtype: None,
            fp32_names: &[],
            storage: Storage::Unquantized,
            requires_grad: false,
            train_only: &[],
            freezes_tower: false,
            lora: None,
            lora_dtype: DType::F32,
            liger: false,
            sharding: Sharding::None,
            is_offloaded: false,
            batch_norm_gpus: 1,
        }
    }

    /// What PyTorch calls the module or parameter at `path`. A model with no head is its own base model.
    pub(crate) fn parameter_name<'a>(&self, path: &'a str, head: Head) -> &'a str {
        let inside_base_model =
            path.strip_prefix(self.base_model_prefix).and_then(|rest| rest.strip_prefix('.'));
        match inside_base_model {
            Some(inside) if head == Head::None => inside,
            Some(_) | None => path,
        }
    }
}
