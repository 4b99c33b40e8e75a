//! Families that are described as an [`Outline`](crate::model::outline::Outline): their weights and their cache.
//!
//! That is what serving needs. Their other jobs are recorded, and get a lower bound where they cannot be.

mod common;
pub(super) mod deberta;
pub(super) mod dense;
pub(super) mod llama4;
pub(super) mod mamba;
pub(super) mod qwen3_next;
