//! The operators. Each allocates what PyTorch's CUDA kernel does, in the same order.
//!
//! What an operator saves, and what its backward pass computes, is in PyTorch's `tools/autograd/derivatives.yaml`.
//! Other paths here are under `aten/src/ATen/native/`.

mod attention;
mod chunked_loss;
mod flash;
mod image;
mod in_place;
mod index;
mod int8;
mod liger;
mod log_probs;
mod lora_kernels;
mod loss;
mod matmul;
mod memory_efficient;
mod nn;
mod pointwise;
mod quantized;
mod reduce;
mod view;

pub(crate) use attention::scaled_dot_product_attention;
pub(crate) use flash::flash_attention_2;
pub(crate) use image::Kernel2d;
pub(crate) use int8::Int8Weight;
pub(crate) use lora_kernels::{Projection, fused_lora_mlp, fused_lora_projections};
pub(crate) use pointwise::Scalar;
pub(crate) use quantized::{Bnb4Bit, Bnb4BitWeight};
