//! What to try after a failure.

use serde::Serialize;

/// Something to try. It displays as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Remedy {
    /// Lower the batch.
    SmallerBatch,
    /// The model cannot train on so few samples.
    LargerBatch,
    /// The allocator had the memory, in pieces.
    Defragment,
    /// Another process holds the card, or may.
    FreeTheCard,
    /// The weights do not fit.
    SmallerModel,
    /// The weights pass through the host on their way to the card.
    LoadInPieces,
    /// A checkpoint's tensors go back to the card that they were saved from.
    LoadOnCpu,
    /// One request is far beyond any machine.
    CheckShapes,
    /// The optimizer's state or its temporaries do not fit.
    SmallerOptimizer,
    /// An evaluation keeps every batch's logits on the card.
    OffloadPredictions,
    /// A whole data set or index does not fit.
    DataInPieces,
    /// JAX or TensorFlow took most of the card when it started.
    NoPreallocation,
    /// JAX keeps to a share of the card.
    LargerJaxShare,
    /// A server's cache does not fit beside its model.
    SmallerContext,
    /// A server is set to take more of the card than is free.
    SmallerShare,
    /// vLLM has too little left for its cache.
    VllmCacheFlags,
    /// vLLM has too little left beside its cache.
    VllmFlags,
    /// SGLang has too little left for its cache.
    SglangCacheFlags,
    /// SGLang has too little left beside its cache.
    SglangFlags,
    /// Text Generation Inference's limits are too high for the card.
    TgiFlags,
    /// llama.cpp puts too much on the card.
    LlamaCppFlags,
    /// Ollama puts too much on the card.
    OllamaOptions,
    /// Each loader process holds batches of its own.
    FewerWorkers,
    /// Raise the job's limit.
    MoreHostMemory,
    /// Windows cannot commit more memory.
    LargerPageFile,
    /// Enlarge `/dev/shm`.
    MoreSharedMemory,
    /// Find out who sent the kill.
    AskTheKernel,
    /// The same, for a container that kept within its own limit.
    AskTheHost,
}

impl std::fmt::Display for Remedy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::SmallerBatch => "Use a smaller batch, and make up for it with gradient accumulation.",
            Self::LargerBatch => {
                "Use a larger batch. If only an epoch's last batch is this small, set drop_last=True."
            }
            Self::Defragment => {
                "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True. PyTorch held enough unused memory, but in fragments."
            }
            Self::FreeTheCard => {
                "See which processes hold the card (nvidia-smi). End them, or choose another card with CUDA_VISIBLE_DEVICES."
            }
            Self::SmallerModel => {
                "Load the weights in half precision or quantized, spread them over more cards, or use a smaller model."
            }
            Self::LoadInPieces => {
                "Load the weights straight onto the GPU in their stored type (device_map and dtype=\"auto\" in transformers). Each rank that loads on the host needs a whole copy."
            }
            Self::LoadOnCpu => {
                "Pass map_location=\"cpu\" to torch.load. Without it, every tensor goes to the card that it was saved from."
            }
            Self::CheckShapes => {
                "Print the shapes at the line that failed. Look for an unintended broadcast, or an index or a count that is used as a size."
            }
            Self::SmallerOptimizer => {
                "Use a fused or 8-bit optimizer, train fewer parameters (LoRA), or shard the optimizer's state (FSDP, ZeRO)."
            }
            Self::OffloadPredictions => {
                "Set eval_accumulation_steps, or reduce the logits with preprocess_logits_for_metrics."
            }
            Self::DataInPieces => {
                "Hold less data at once: read it in pieces, map it from disk, or use a smaller type."
            }
            Self::NoPreallocation => {
                "If the job uses JAX or TensorFlow, stop it from taking most of the card at the start: XLA_PYTHON_CLIENT_PREALLOCATE=false, TF_FORCE_GPU_ALLOW_GROWTH=true."
            }
            Self::LargerJaxShare => {
                "Let JAX use more than its default 75% of a GPU: XLA_PYTHON_CLIENT_MEM_FRACTION=.95."
            }
            Self::SmallerContext => "Lower the context length, or serve fewer requests at once.",
            Self::SmallerShare => {
                "Lower the server's share of the card: --gpu-memory-utilization in vLLM, --mem-fraction-static in SGLang."
            }
            Self::VllmCacheFlags => {
                "Lower vLLM's --max-model-len, raise --gpu-memory-utilization, or set --kv-cache-dtype fp8."
            }
            Self::VllmFlags => {
                "Lower vLLM's --gpu-memory-utilization, --max-num-seqs or --max-num-batched-tokens, or pass --enforce-eager."
            }
            Self::SglangCacheFlags => {
                "Raise SGLang's --mem-fraction-static, or spread the model over more cards with --tp-size."
            }
            Self::SglangFlags => {
                "Lower SGLang's --mem-fraction-static, --chunked-prefill-size or --max-running-requests."
            }
            Self::TgiFlags => {
                "Lower TGI's --max-batch-prefill-tokens, --max-input-tokens or --max-total-tokens."
            }
            Self::LlamaCppFlags => "Lower llama.cpp's --n-gpu-layers, --ctx-size or --ubatch-size.",
            Self::OllamaOptions => "Lower Ollama's num_ctx or num_gpu, or set OLLAMA_NUM_PARALLEL=1.",
            Self::FewerWorkers => "Use fewer DataLoader workers, or less prefetching.",
            Self::MoreHostMemory => {
                "Ask for more memory: --mem in Slurm, --memory in Docker, resources.limits.memory in Kubernetes."
            }
            Self::LargerPageFile => "Enlarge Windows' paging file.",
            Self::MoreSharedMemory => {
                "Enlarge /dev/shm: --shm-size=8g in Docker, or an emptyDir with medium: Memory in Kubernetes."
            }
            Self::AskTheHost => {
                "Look for \"Killed process\" in the host's dmesg. If it is not there, look for a docker stop, a docker kill or a timeout."
            }
            Self::AskTheKernel => {
                "Look for \"Killed process\" in dmesg, OUT_OF_MEMORY in sacct, or OOMKilled in docker inspect or kubectl describe."
            }
        })
    }
}
