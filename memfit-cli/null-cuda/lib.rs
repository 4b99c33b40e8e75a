//! A CUDA runtime that computes nothing.
//!
//! Preloaded under a CUDA build of PyTorch, it takes the place of the runtime, the driver, NVML, cuBLAS,
//! cuDNN, cuFFT, cuSOLVER and cuSPARSE. Kernels return at once, and device memory is host memory that is mapped
//! and mostly never touched. All above that is PyTorch's own: the choice of kernels, autograd and the allocator.
//!
//! `build.rs` compiles this folder with rustc alone, so it has no dependencies.
//!
//! # Safety
//! Each exported function is called from C, on the terms of NVIDIA's header for it: pointers are valid for
//! what that header says is read or written. A function may leave out trailing parameters, which the C
//! calling conventions of x86-64 and AArch64 allow.
#![cfg(target_os = "linux")]
// All of it is a C interface with NVIDIA's names, and one contract, above, covers every call.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn, non_snake_case, clippy::too_many_arguments)]

#[macro_use]
mod answers;
mod card;
mod cublas;
mod cudnn;
mod cusolver;
mod cusparse;
mod driver;
mod memory;
mod other_libraries;
mod rnn;
mod runtime;
