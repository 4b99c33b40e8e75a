//! What a family makes of a config.

use super::{Footprint, Positions};
use crate::step::{Architecture, Caching};
use crate::{Attention, Head};

/// What a model reads.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Input {
    Tokens(Positions),
    /// With the size that it is made for. If that `is_fixed`, no other works.
    Images {
        channels: u64,
        size: [u64; 2],
        is_fixed: bool,
    },
}

#[derive(Debug)]
pub(crate) struct Description {
    pub(crate) architecture: Box<dyn Architecture>,
    pub(crate) input: Input,
    /// Those that are described. The first is for a config that names none.
    pub(crate) heads: Vec<Head>,
    /// The outputs of a classification head.
    pub(crate) classes: u64,
    pub(crate) caching: Caching,
    /// Whether it is a stack of transformer layers, which can be checkpointed, adapted, packed and sharded.
    pub(crate) is_transformer: bool,
    /// Whether transformers can run it with sdpa attention.
    pub(crate) has_sdpa: bool,
    pub(crate) has_flash: bool,
    /// The attention that the config asks for.
    pub(crate) attention: Option<Attention>,
    pub(crate) has_experts: bool,
    /// The large layers in transformers' `_keep_in_fp32_modules`, which the description loads like the rest.
    pub(crate) kept_in_fp32: Option<&'static str>,
    /// Whether its forward pass is not described in full, so that estimates are lower bounds.
    pub(crate) is_outline: bool,
    /// What it keeps of each sequence, if that is known.
    pub(crate) footprint: Option<Footprint>,
}

impl Description {
    /// A decoder.
    pub(super) fn new(
        positions: Positions,
        footprint: Footprint,
        architecture: impl Architecture + 'static,
    ) -> Self {
        let heads = [Head::CausalLm, Head::TextClassification, Head::None];
        Self {
            caching: Caching::On,
            footprint: Some(footprint),
            ..Self::encoder(Input::Tokens(positions), &heads, architecture)
        }
    }

    pub(super) fn encoder(input: Input, heads: &[Head], architecture: impl Architecture + 'static) -> Self {
        Self {
            architecture: Box::new(architecture),
            input,
            heads: heads.to_vec(),
            classes: 2,
            caching: Caching::Off,
            is_transformer: true,
            has_sdpa: true,
            has_flash: true,
            attention: None,
            has_experts: false,
            kept_in_fp32: None,
            is_outline: false,
            footprint: Some(Footprint::default()),
        }
    }

    pub(crate) fn convolutional(input: Input, head: Head, architecture: impl Architecture + 'static) -> Self {
        Self { is_transformer: false, ..Self::encoder(input, &[head], architecture) }
    }
}
