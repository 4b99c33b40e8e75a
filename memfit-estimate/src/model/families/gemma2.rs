//! Gemma 2 (`modeling_gemma2.py`) and Gemma 3's text model (`modeling_gemma3.py`): norms on both sides of each block,
//! and mostly sliding windows.

use crate::error::Error;
use crate::model::blocks::{Activation, RmsNormKind, Rope, Scores};
use crate::model::config::{Config, ends_period};
use crate::model::decoder::{Decoder, Defaults, GatedMlp, Layer, Norms, QkNorm, SelfAttention, Sizes};
use crate::model::description::Description;
use crate::nn::Span;

const GEMMA2: Defaults = Defaults {
    vocab_size: 256_000,
    max_position_embeddings: 8192,
    num_attention_heads: 8,
    num_key_value_heads: Some(4),
    head_dim: Some(256),
    tie_word_embeddings: true,
};
const GEMMA3: Defaults = Defaults { vocab_size: 262_208, max_position_embeddings: 131_072, ..GEMMA2 };
const NORM: RmsNormKind = RmsNormKind::ScaleByOnePlusWeight;

pub(super) fn gemma2(config: &Config) -> Result<Description, Error> {
    let sizes = Sizes::read(config, &GEMMA2)?;
    let is_capped = config.has_number("attn_logit_softcapping", true)?;
    let scores = if is_capped { Scores::SoftCapped } else { Scores::Fp32Softmax };
    let attention = SelfAttention { scores, ..SelfAttention::read_with_bias(config, sizes)? };
    let spans = spans(config, config.nullable_size("sliding_window", 4096)?, 2)?;
    let decoder = Decoder {
        final_logit_softcapping: config.has_number("final_logit_softcapping", true)?,
        ..decoder(config, sizes, |index| SelfAttention { span: spans[index], ..attention })?
    };
    // sdpa cannot cap scores, and transformers refuses it for the whole family.
    Ok(Description { has_sdpa: false, ..decoder.describe() })
}

pub(super) fn gemma3_text(config: &Config) -> Result<Description, Error> {
    gemma3_decoder(config).map(Decoder::describe)
}

/// Its attention never caps its scores, whatever the config says.
pub(super) fn gemma3_decoder(config: &Config) -> Result<Decoder, Error> {
    let sizes = Sizes::read(config, &GEMMA3)?;
    let full = SelfAttention {
        qk_norm: Some((QkNorm::PerHeadLast, NORM)),
        ..SelfAttention::read_with_bias(config, sizes)?
    };
    let sliding = SelfAttention { rope: Rope { name: "sliding_attention", ..full.rope }, ..full };

    let mut window = config.nullable_size("sliding_window", 4096)?;
    if config.flag("use_bidirectional_attention", false)? {
        // The window then reaches half as far, to either side.
        window = window.map(|size| (size / 2).max(1));
    }
    let spans = spans(config, window, config.optional_size("sliding_window_pattern")?.unwrap_or(6))?;
    let attention = |index: usize| match spans[index] {
        Span::Full => full,
        span => SelfAttention { span, ..sliding },
    };
    Ok(Decoder {
        final_logit_softcapping: config.has_number("final_logit_softcapping", false)?,
        ..decoder(config, sizes, attention)?
    })
}

/// The last layer in each `period` has full attention.
fn spans(config: &Config, window: Option<u64>, period: u64) -> Result<Vec<Span>, Error> {
    config.spans(window, |layer| !ends_period(layer, period))
}

fn decoder(
    config: &Config,
    sizes: Sizes,
    attention: impl Fn(usize) -> SelfAttention,
) -> Result<Decoder, Error> {
    let mlp = GatedMlp::new(sizes, Activation::read(config, "hidden_activation", "gelu_pytorch_tanh")?);
    let layer = |index| Layer { norms: Norms::BEFORE_AND_AFTER, ..Layer::new(attention(index), mlp) };
    Ok(Decoder {
        norm: NORM,
        scale_embeddings: true,
        always_makes_full_mask: true,
        ..Decoder::new(sizes, layer)
    })
}
