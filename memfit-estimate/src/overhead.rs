//! What a PyTorch process holds on a card outside the allocator: the CUDA context, and the libraries' kernels.
//!
//! It cannot be derived. Each figure is the median of public reports for one card, in which PyTorch's own
//! out-of-memory message gives the process's total and the allocator's share. `docs/cards.md` has their spread.

use crate::gpu::Gpu;

const MIB: u64 = 1 << 20;

/// Above every generation's figure. It is for a card of no known generation.
const OF_ANY_CARD: u64 = 750 * MIB;
/// NCCL's buffers. On several A100s or H100s, the median report is over 900 MiB higher than on one.
pub(crate) const OF_NCCL: u64 = 1024 * MIB;

pub(crate) fn of(gpu: &Gpu) -> u64 {
    gpu.measured_overhead_bytes.unwrap_or_else(|| of_generation(gpu))
}

pub(crate) fn of_generation(gpu: &Gpu) -> u64 {
    // A card that is given by its size alone runs an A100's kernels, but may be any.
    let mebibytes = match gpu.name.as_ref().and(gpu.compute_capability) {
        // Turing: 6 reports, such as github.com/FoundationVision/GenerateU/issues/10.
        Some((7, 5)) => 142,
        // The A100: 4 reports, such as github.com/TianheWu/CoSeR/issues/10.
        Some((8, 0)) => 496,
        // Consumer Ampere: 7 reports, such as github.com/FireRedTeam/FireRedTTS2/issues/17.
        Some((8, 6)) => 310,
        // Ada: 11 reports, such as github.com/DINGYANB/MTVCrafter/issues/21.
        Some((8, 9)) => 476,
        // Hopper: 4 reports whose addresses were not kept. github.com/llm-d-incubation/llm-d-planner has 522.
        Some((9, 0)) => 636,
        // Blackwell's RTX cards: 6 reports, such as github.com/Wan-Video/Wan2.1/issues/465.
        Some((12, 0)) => 624,
        _ => return OF_ANY_CARD,
    };
    mebibytes * MIB
}

/// What NCCL adds to the CUDA context, before vLLM takes its first reading.
pub(crate) fn of_vllms_nccl(gpu: &Gpu) -> u64 {
    // The H100s of llm-d-planner, and four RTX 3090s in github.com/wtdcode/vllm-backport/issues/34.
    if gpu.has_nvswitch() { OF_NCCL } else { 335 * MIB }
}
