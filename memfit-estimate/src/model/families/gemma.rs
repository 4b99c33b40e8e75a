//! Gemma, Gemma 2 and Gemma 3's text model. The later two have norms on both sides of each block, and mostly sliding windows.

use crate::Error;
use crate::model::blocks::{Activation, RmsStyle, Scores};
use crate::model::llama_like::{Biases, Defaults, LlamaLike, NormPlaces, Projections};
use crate::model::{Config, Description};

const GEMMA2: Defaults = Defaults {
    vocabulary: 256_000,
    positions: 8192,
    heads: 8,
    kv_heads: Some(4),
    head_width: Some(256),
    tied: true,
};
const GEMMA: Defaults = Defaults { heads: 16, kv_heads: Some(16), ..GEMMA2 };
const GEMMA3: Defaults = Defaults { vocabulary: 262_208, positions: 131_072, ..GEMMA2 };

/// modeling_gemma.py: a Llama with other norms and scaled embeddings.
pub(super) fn gemma(config: &Config) -> Result<Description, Error> {
    let model = LlamaLike {
        norm: RmsStyle::Gemma,
        biases: Biases::in_attention(config)?,
        activation: Activation::read(config, "hidden_act", "gelu_pytorch_tanh")?,
        scaled_embeddings: true,
        ..LlamaLike::read(config, &GEMMA)?
    };
    Ok(model.describe())
}

pub(super) fn gemma2(config: &Config) -> Result<Description, Error> {
    // sdpa cannot cap scores, and transformers refuses it for the whole family.
    Ok(Description { has_sdpa: false, ..read(config, &GEMMA2, 2, true)?.describe() })
}

pub(super) fn gemma3_text(config: &Config) -> Result<Description, Error> {
    let period = config.optional_size("sliding_window_pattern")?.unwrap_or(6);
    let model = LlamaLike {
        projections: Projections::NormedHeadsLast,
        local_rotary: true,
        // Its attention never passes a cap on, whatever the config says.
        scores: Scores::Plain,
        ..read(config, &GEMMA3, period, false)?
    };
    // The window then reaches half as far, to either side.
    let is_bidirectional = config.flag("use_bidirectional_attention", false)?;
    let window = model.window.map(|size| if is_bidirectional { (size / 2).max(1) } else { size });
    Ok(LlamaLike { window, ..model }.describe())
}

/// One layer in each `period` has full attention. `capped` is the default for scores and logits.
fn read(config: &Config, defaults: &Defaults, period: u64, capped: bool) -> Result<LlamaLike, Error> {
    let model = LlamaLike {
        norm: RmsStyle::Gemma,
        norm_places: NormPlaces::Both,
        biases: Biases::in_attention(config)?,
        activation: Activation::read(config, "hidden_activation", "gelu_pytorch_tanh")?,
        scores: if config.has_number("attn_logit_softcapping", capped)? {
            Scores::Capped
        } else {
            Scores::Plain
        },
        scaled_embeddings: true,
        capped_logits: config.has_number("final_logit_softcapping", capped)?,
        ..LlamaLike::read(config, defaults)?
    };
    let window = config.nullable_size("sliding_window", 4096)?;
    model.sliding_by_layer(config, window, |layer| !(layer as u64 + 1).is_multiple_of(period))
}
