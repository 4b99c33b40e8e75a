//! Families that are described as an [`Outline`](crate::model::outline::Outline): their weights and their cache.

mod common;
pub(super) mod deepseek;
pub(super) mod dense;
pub(super) mod encoders;
pub(super) mod gemma4;
pub(super) mod mamba;
pub(super) mod qwen3_next;
pub(super) mod towers;
pub(super) mod windowed;
