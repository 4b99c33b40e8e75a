//! OLMo 2 (`modeling_olmo2.py`): norms after each block instead of before, and on the whole of queries and keys.

use crate::error::Error;
use crate::model::blocks::{Activation, RmsNormKind, Rope, RopeKind};
use crate::model::config::Config;
use crate::model::decoder::{Decoder, Defaults, GatedMlp, Layer, Norms, QkNorm, SelfAttention, Sizes};
use crate::model::description::Description;

const DEFAULTS: Defaults = Defaults {
    vocab_size: 50_304,
    max_position_embeddings: 2048,
    num_attention_heads: 32,
    num_key_value_heads: None,
    head_dim: None,
    tie_word_embeddings: false,
};

pub(super) fn olmo2(config: &Config) -> Result<Description, Error> {
    let sizes = Sizes::read(config, &DEFAULTS)?;
    let norm = RmsNormKind::ScaleThenCast;
    let attention = SelfAttention {
        qk_norm: Some((QkNorm::AcrossHeads, norm)),
        rope: Rope::new(RopeKind::WholeInFp32, sizes.heads.head_dim),
        ..SelfAttention::read_with_bias(config, sizes)?
    };
    let mlp = GatedMlp::new(sizes, Activation::read(config, "hidden_act", "silu")?);
    let layer = |_| Layer { norms: Norms::AFTER, ..Layer::new(attention, mlp) };
    Ok(Decoder { norm, ..Decoder::new(sizes, layer) }.describe())
}
