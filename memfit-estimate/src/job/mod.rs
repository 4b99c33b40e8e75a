//! What is done with a model: the settings.

mod alloc_conf;
mod resolve;
mod serving;

use serde::{Deserialize, Serialize};

use crate::{Attention, CacheDtype, Engine, Head, Loss, Mode, Optimizer, Parallel, Precision, Quantization};

const DEFAULT_SEQ: u64 = 1024;
const DEFAULT_CONTEXT: u64 = 4096;
/// The LoRA target that stands for every linear layer but the head.
pub(crate) const ALL_LINEAR: &str = "all-linear";

/// A job's settings. Start from [`Job::train`] or [`Job::new`], and change what differs.
///
/// A `None` is filled in from the model and the mode; [`Estimate::job`](crate::Estimate::job) has
/// the outcome.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Job {
    /// What is done with the model.
    pub mode: Mode,
    /// Default: the one that the config's `architectures` names.
    pub head: Option<Head>,
    /// Sequences in one forward pass. Default: 1.
    pub batch: u64,
    /// Tokens in each sequence, prompt or served context. Default: 1024 (4096 in serving), or as many as the model takes.
    pub seq: Option<u64>,
    /// The height and width of each image. Default: what the model is made for.
    pub image: Option<[u64; 2]>,
    /// The outputs of a classification head. Default: the model's own.
    pub classes: Option<u64>,
    /// Tokens generated after each prompt. Default: 64.
    pub new_tokens: Option<u64>,
    /// Default: fp32, and bf16 in serving.
    pub precision: Precision,
    /// Default in training: AdamW.
    pub optimizer: Option<Optimizer>,
    /// Default: sdpa where transformers has it for the model, and otherwise eager.
    pub attention: Option<Attention>,
    /// Whether each layer's activations are computed again in the backward pass instead of kept.
    pub checkpointing: bool,
    /// Forward and backward passes for each optimizer step. Default: 1.
    pub accumulate: u64,
    /// Whether batches have padding. Its mask rules out flash attention.
    pub padded: bool,
    /// Whether the training loop holds the model's outputs until the next forward pass has ended, as one written by
    /// hand does. The Trainer's does not. Unless this is `Some(false)`, a yes needs room for them.
    pub keep_outputs: Option<bool>,
    /// The rank of LoRA adapters. With one, the model's own weights are frozen.
    pub lora_rank: Option<u64>,
    /// The linear layers that get adapters, such as `q_proj`. Default: `all-linear`.
    pub lora_targets: Vec<String>,
    /// How the frozen weights are packed, if at all.
    pub quantize: Option<Quantization>,
    /// Default in training a causal language model: full.
    pub loss: Option<Loss>,
    /// The cards that the job runs on. The batch and every figure are for one of them. Default: 1.
    pub gpus: u64,
    /// Default on several cards: DDP, and tensor in serving.
    pub parallel: Option<Parallel>,
    /// Whether DeepSpeed keeps the optimizer in the host's memory.
    pub offload_optimizer: bool,
    /// Whether batch norms are synchronized over the cards. If false, uses ordinary batch norms.
    pub sync_batchnorm: bool,
    /// Default in serving: transformers, and llama.cpp for a GGUF.
    pub engine: Option<Engine>,
    /// The type of a served cache. Default: that of the weights, and 16 bits in llama.cpp.
    pub cache_dtype: Option<CacheDtype>,
    /// Whether the allocator runs with `expandable_segments:True`. This mode is unmeasured.
    pub expandable_segments: bool,
    /// The job's `PYTORCH_CUDA_ALLOC_CONF`, such as `max_split_size_mb:128,per_process_memory_fraction:0.5`.
    pub alloc_conf: Option<String>,
}

impl Default for Job {
    fn default() -> Self {
        Self::train()
    }
}

macro_rules! setters {
    ($($field:ident: $type:ty),+ $(,)?) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](Self#structfield.", stringify!($field), ").")]
        #[must_use]
        pub fn $field(mut self, $field: $type) -> Self {
            self.$field = $field.into();
            self
        }
    )+};
}

impl Job {
    /// The most sequences, tokens or micro-batches that a job may have.
    pub const LARGEST_COUNT: u64 = 1 << 24;

    /// A job with every default.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            head: None,
            batch: 1,
            seq: None,
            image: None,
            classes: None,
            new_tokens: None,
            precision: if mode == Mode::Serve { Precision::Bf16 } else { Precision::Fp32 },
            engine: None,
            cache_dtype: None,
            optimizer: None,
            attention: None,
            checkpointing: false,
            accumulate: 1,
            padded: false,
            keep_outputs: None,
            lora_rank: None,
            lora_targets: Vec::new(),
            quantize: None,
            loss: None,
            gpus: 1,
            parallel: None,
            offload_optimizer: false,
            sync_batchnorm: false,
            expandable_segments: false,
            alloc_conf: None,
        }
    }

    /// A training job with every default.
    pub fn train() -> Self {
        Self::new(Mode::Train)
    }

    setters! {
        head: Head,
        batch: u64,
        seq: u64,
        image: [u64; 2],
        classes: u64,
        new_tokens: u64,
        precision: Precision,
        optimizer: Optimizer,
        attention: Attention,
        checkpointing: bool,
        accumulate: u64,
        padded: bool,
        keep_outputs: bool,
        lora_rank: u64,
        quantize: Quantization,
        loss: Loss,
        engine: Engine,
        cache_dtype: CacheDtype,
        gpus: u64,
        parallel: Parallel,
        offload_optimizer: bool,
        sync_batchnorm: bool,
        expandable_segments: bool,
    }

    /// Sets [`lora_targets`](Self#structfield.lora_targets).
    #[must_use]
    pub fn lora_targets(mut self, targets: impl IntoIterator<Item: Into<String>>) -> Self {
        self.lora_targets = targets.into_iter().map(Into::into).collect();
        self
    }

    /// For a job that has been resolved.
    pub(crate) fn head_or_default(&self) -> Head {
        self.head.unwrap_or(Head::CausalLm)
    }

    /// The tokens in each input sequence.
    pub(crate) fn tokens(&self) -> u64 {
        self.seq.unwrap_or(DEFAULT_SEQ)
    }

    /// The generated tokens that the model reads in turn: all but the last.
    pub(crate) fn tokens_fed_back(&self) -> u64 {
        self.new_tokens.map_or(0, |count| count - 1)
    }
}
