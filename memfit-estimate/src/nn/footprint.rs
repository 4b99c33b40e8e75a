//! What a serving engine needs to know of a decoder: its cache, and the widths that size one pass through it.

/// Which of the earlier tokens a layer attends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Span {
    Full,
    /// The latest so many.
    Sliding(u64),
    /// Those since the last multiple of this.
    Chunked(u64),
}

impl Span {
    pub(crate) fn new(sliding_window: Option<u64>) -> Self {
        sliding_window.map_or(Self::Full, Self::Sliding)
    }

    pub(crate) fn window(self) -> Option<u64> {
        match self {
            Self::Full => None,
            Self::Sliding(size) | Self::Chunked(size) => Some(size),
        }
    }

    /// How many of so many `tokens` transformers' cache keeps. A window keeps one token less than its size.
    pub(crate) fn kept_of(self, tokens: u64) -> u64 {
        self.window().map_or(tokens, |size| tokens.min(size - 1))
    }
}

/// What one layer keeps of each sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CacheLayer {
    /// For each token and head, a key and a value that have `key_value_dim` numbers together.
    KeyValue { heads: u64, key_value_dim: u64, span: Span },
    /// For each token, one vector from which all heads compute their keys and values.
    Latent { dim: u64 },
    /// For the whole sequence: a convolution's latest inputs, and the state of a recurrence.
    State { conv_channels: u64, conv_kernel: u64, state_size: u64, asks_for_fp32: bool },
}

impl CacheLayer {
    /// The numbers that it keeps of one token, if it is shared out among so many cards. Cards beyond the number of
    /// heads hold copies, and each has all of a latent.
    pub(crate) fn values_per_token(self, gpus: u64) -> u64 {
        match self {
            Self::KeyValue { heads, key_value_dim, .. } => heads.div_ceil(gpus).saturating_mul(key_value_dim),
            Self::Latent { dim } => dim,
            Self::State { .. } => 0,
        }
    }

    pub(crate) fn span(self) -> Span {
        match self {
            Self::KeyValue { span, .. } => span,
            Self::Latent { .. } | Self::State { .. } => Span::Full,
        }
    }
}

/// It is found by loading the model, or read from a GGUF's metadata.
#[derive(Clone, Debug, Default)]
pub(crate) struct Footprint {
    /// Only those that keep anything.
    pub(crate) layers: Vec<CacheLayer>,
    /// For each of those, its number among all the decoder's layers.
    pub(crate) numbers: Vec<u64>,
    pub(crate) vocab_size: u64,
    pub(crate) hidden_size: u64,
    /// Those of the queries, if it has any.
    pub(crate) num_attention_heads: Option<u64>,
    /// The widest MLP that a token goes through. With experts, that is all its active ones.
    pub(crate) intermediate_size: u64,
    pub(crate) experts: Option<ActiveExperts>,
}

/// The experts that one token goes through.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ActiveExperts {
    pub(crate) top_k: u64,
    pub(crate) intermediate_size: u64,
}

impl Footprint {
    pub(crate) fn has_states(&self) -> bool {
        self.layers.iter().any(|layer| matches!(layer, CacheLayer::State { .. }))
    }
}

/// The widths of a tower for images, which size an engine's pass through it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Encoder {
    pub(crate) hidden_size: u64,
    pub(crate) intermediate_size: u64,
    pub(crate) is_gated: bool,
    pub(crate) patch_size: u64,
}
