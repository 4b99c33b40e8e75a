#![doc = include_str!("../README.md")]
//!
//! [`estimate`] takes a [`Model`], a [`Job`] and a [`Budget`], and returns an [`Estimate`]. It is a
//! pure function: this crate knows nothing of the network or of the machine that it runs on.
//!
//! No closed formula can be accurate, because the peak is one moment of a step and the allocator's
//! waste depends on the order of requests. So the job is simulated, on tensors that have a shape and
//! no data, and their requests are played on a copy of PyTorch's caching allocator. Nothing is fitted
//! to measurements. Each of these layers knows only those below it:
//!
//! 1. `step`: the loops of training, inference and generation, with losses and optimizers.
//! 2. `model`: each family's weights and forward pass, over shared blocks.
//! 3. `nn`: module paths, quantized storage, adapters and the cache.
//! 4. `tensor`: operators, autograd, autocast and checkpointing.
//! 5. `script` and `allocator`: the requests, played on segments and blocks under the card's limit.
//!
//! vLLM and llama.cpp do not leave their memory to that allocator, so `serve` follows each one's own sum.
//!
//! A model that is not described can be [recorded](Model::recorded) instead. Its requests then come from the real
//! library, through a [`Recipe`] that the caller supplies, and all from the last layer on is the same.

mod advice;
mod alloc_conf;
mod allocator;
mod arithmetic;
mod assumption;
mod budget;
mod cards;
mod choice;
mod defaults;
mod error;
mod estimate;
mod estimator;
mod forecast;
mod gap;
mod gpu;
mod job;
mod message;
mod model;
mod nn;
mod note;
mod notes;
mod overhead;
mod pattern;
mod plan;
mod recipe;
mod recording;
mod report;
mod resolve;
mod script;
mod serve;
pub mod sleap;
mod step;
mod suggest;
mod sweep;
mod tensor;
mod text;
mod trainer;
mod verdict;
mod weights;

pub use advice::{Advice, Change, advise};
pub use assumption::{Assumption, Inputs};
pub use budget::Budget;
pub use choice::{
    Attention, Autocast, CacheDtype, Engine, Head, Loss, Method, Mode, Optimizer, Parallel, Precision,
    Quantization, SweepOver, Torch, Trainer, Transformers,
};
pub use error::Error;
pub use estimate::{estimate, named_parameters, required_bytes, timeline};
pub use estimator::{Estimator, Recorded};
pub use forecast::Forecast;
pub use gap::{Effect, Evidence, Gap, Part};
pub use gpu::Gpu;
pub use job::{
    BadValue, EngineVersion, Field, GpuLayers, Job, Probability, Setting, Settings, ZeroSizes, parse_count,
};
pub use message::{Message, Naming};
pub use model::{BuiltinPipeline, Configs, Model, vision};
pub use note::{Note, Unmeasured};
pub use recipe::Recipe;
pub use report::Estimate;
pub use script::{Breakdown, CurvePoint, Phase, Request, Requests};
pub use serve::{Buffers, CacheLayers, LlamaCpp, Serving, Split, Vllm};
pub use suggest::UnknownName;
pub use sweep::{Sweep, SweepPoint};
pub use tensor::AttentionKernel;
pub use trainer::{TrainerConfig, TrainerFile};
pub use verdict::Verdict;
pub use weights::Weights;
