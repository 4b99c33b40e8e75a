#![doc = include_str!("../README.md")]
//!
//! [`estimate`] takes a [`Model`], a [`Job`] and a [`Budget`], and returns an [`Estimate`]. It is a
//! pure function: this crate knows nothing of the network or of the machine that it runs on.
//!
//! No closed formula can be accurate, because the peak is one moment of a step and the allocator's
//! waste depends on the order of requests. So the job is acted out, on tensors that have a shape and
//! no data, and their requests are played on a copy of PyTorch's caching allocator. Nothing is fitted
//! to measurements. The four layers, each of which knows only those below it:
//!
//! 1. `model`: forward functions over shared blocks.
//! 2. `step`: training, inference and generation, with adapters and optimizers.
//! 3. `tensor`: operators, autograd, autocast and checkpointing.
//! 4. `allocator`: segments and blocks, under the card's limit.

mod advice;
mod allocator;
mod budget;
mod choice;
mod error;
mod estimate;
mod gap;
mod gpu;
mod job;
mod kept_outputs;
mod model;
mod notes;
mod report;
mod serve;
pub mod sleap;
mod step;
mod suggest;
mod tensor;
mod verdict;
mod weights;

pub use advice::{Advice, Change, advise};
pub use budget::Budget;
pub use choice::{
    Attention, CacheDtype, Engine, Head, Loss, Mode, Optimizer, Parallel, Precision, Quantization,
};
pub use error::Error;
pub use estimate::{estimate, required_bytes, timeline};
pub use gap::{Effect, Evidence, Gap, Part};
pub use gpu::Gpu;
pub use job::Job;
pub use model::{Model, vision};
pub use report::{Breakdown, CurvePoint, Estimate, Phase};
pub use serve::{CacheLayers, Serving};
pub use tensor::AttentionKernel;
pub use verdict::Verdict;
pub use weights::Weights;
