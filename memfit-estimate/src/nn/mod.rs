//! What a model is written with, as `torch.nn` is in Python.
//!
//! A model makes its weights through a [`Scope`], under their real module paths. The scope decides how each is
//! stored, whether it is trained, and whether it gets an adapter. So a model never asks about the job, and loading it
//! once also tells what its weights and its cache take. Its forward pass then gets a [`Pass`].

mod cache;
mod footprint;
mod linear;
mod lora;
mod network;
mod options;
mod parameters;
mod pass;
mod quantized;
mod scope;

pub(crate) use cache::{Cache, CacheSlot};
pub(crate) use footprint::{ActiveExperts, CacheLayer, Encoder, Footprint, Span};
pub(crate) use linear::Linear;
pub(crate) use lora::AdaptedParameter;
pub(crate) use network::{Architecture, LightningModule, Module, Network, Transformer};
pub(crate) use options::{Fp32Shards, LoadOptions, Sharding, Storage};
pub(crate) use parameters::{Parameter, Parameters};
pub(crate) use pass::{Inputs, LayerHooks, Pass};
pub(crate) use quantized::{Matrix, MatrixKind, Scheme, Schemes, WHOLE};
pub(crate) use scope::Scope;
