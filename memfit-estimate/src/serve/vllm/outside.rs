//! What vLLM holds outside PyTorch's tensors. It cannot be derived, so each figure is from public logs.
//!
//! "The H100 logs" are those of vLLM 0.19 at github.com/llm-d-incubation/llm-d-planner, under `accuracy/results`.

use crate::arithmetic::{product, sum};
use crate::gpu::Gpu;

const MIB: u64 = 1 << 20;

/// How much more than their usual size the things in this file may take. A verdict needs this much to spare.
pub(super) const DOUBT: u64 = 256 * MIB;
/// The gaps in the allocator that repacking MXFP4 experts leaves. They made both H100 logs of gpt-oss fail.
pub(super) const GAPS_AFTER_MXFP4: u64 = 1823 * MIB;

/// The graphs that the H100 logs captured.
const GRAPHS_IN_LOGS: u64 = 102;
/// They took 0.91 GiB for a Llama of 32 layers, and 1.79 GiB for one of 80. Other depths are taken to lie on that line.
const GRAPHS_OF_ANY_MODEL: u64 = 330 * MIB;
const GRAPHS_OF_A_LAYER: u64 = 19 * MIB;
/// The median of what the models with experts took beyond that.
const GRAPHS_OF_EXPERTS: u64 = 700 * MIB;

/// What its log calls non-torch memory.
pub(super) fn non_torch_bytes(gpu: &Gpu, gpus: u64) -> u64 {
    match gpus {
        1 => 256 * MIB,
        _ if gpu.has_nvswitch() => 2140 * MIB,
        // Two RTX 5090s, in github.com/vllm-project/vllm/issues/14452.
        _ => 338 * MIB,
    }
}

/// Graphs are captured for passes of many sizes: in pieces for any pass, and whole for decoding.
pub(super) fn graphs_bytes(layers: u64, has_experts: bool, max_num_seqs: u64, tokens_per_pass: u64) -> u64 {
    let largest = product(&[2, max_num_seqs]).min(512).min(tokens_per_pass);
    let sizes = || [1, 2, 4].into_iter().chain((8..256).step_by(8)).chain((256..=512).step_by(16));
    let up_to = |most: u64| sizes().filter(|&size| size <= most).count() as u64;
    let graphs = up_to(largest) + up_to(largest.min(max_num_seqs));
    let experts = if has_experts { GRAPHS_OF_EXPERTS } else { 0 };
    product(&[sum([GRAPHS_OF_ANY_MODEL, product(&[layers, GRAPHS_OF_A_LAYER]), experts]), graphs])
        / GRAPHS_IN_LOGS
}
