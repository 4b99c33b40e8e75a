//! The parts that families share. Each frees its tensors when its Python original does, and none knows which
//! family it serves. Paths here are in transformers.

mod activation;
mod attention;
mod head;
mod heads;
mod mask;
mod mlp;
mod norm;
mod rope;

pub(super) use activation::Activation;
pub(super) use attention::{Attend, Context, Scores, SharedKeysAndValues};
pub(super) use head::DecoderHead;
pub(super) use heads::Heads;
pub(super) use mask::{
    bidirectional_mask, causal_mask, causal_mask_with_images, local_mask, padding_mask, unpadded_causal_mask,
};
pub(super) use mlp::Mlp;
pub(super) use norm::{LayerNorm, RmsNorm, RmsNormKind};
pub(super) use rope::{Rope, RopeKind, RopeTables, RotaryEmbedding};
