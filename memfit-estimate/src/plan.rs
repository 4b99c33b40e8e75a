//! A job with every default filled in and every contradiction ruled out. The simulation sees nothing else.

use regex::bytes::Regex;

use crate::choice::{
    Attention, CacheDtype, Engine, Head, Loss, Method, Optimizer, Parallel, Precision, Quantization, Trainer,
};
use crate::job::{EngineVersion, GpuLayers, ZeroSizes};

/// The LoRA target that stands for every linear layer but the language model's head.
pub(crate) const ALL_LINEAR: &str = "all-linear";

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) task: Task,
    pub(crate) head: Head,
    /// The outputs of a classification head.
    pub(crate) classes: u64,
    pub(crate) batch: u64,
    /// The tokens in each sequence: 0 for a model that reads no text.
    pub(crate) seq: u64,
    /// The height and width of each image: 0 for a model that reads none.
    pub(crate) image: [u64; 2],
    /// For a model with a tower: the images in each sequence, and what its processor makes of one.
    pub(crate) images: u64,
    pub(crate) picture: Picture,
    pub(crate) freezes_tower: bool,
    /// 0 for a model that reads no sound.
    pub(crate) audio_seconds: u64,
    pub(crate) pipeline: Pipeline,
    pub(crate) padded: bool,
    pub(crate) precision: Precision,
    /// The type that weights of 16 bits are autocast to, if they are. For fp32 weights, the precision says it.
    pub(crate) half_autocast: Option<Precision>,
    /// `None` where transformers does not run the model's attention.
    pub(crate) attention: Option<Attention>,
    pub(crate) lora: Option<Lora>,
    pub(crate) quantize: Option<Quantization>,
    pub(crate) double_quant: bool,
    /// Whether all that is not quantized is in fp32.
    pub(crate) upcast: bool,
    /// Parts of the names of parameters that are in fp32 in any case.
    pub(crate) fp32_names: Vec<&'static str>,
    pub(crate) liger: bool,
    /// With any, only the parameters that one of these matches are trained.
    pub(crate) train_only: Vec<Regex>,
    pub(crate) gpus: u64,
    pub(crate) expandable_segments: bool,
    /// Whether PyTorch's memory-efficient attention takes grouped queries.
    pub(crate) has_grouped_kernel: bool,
    /// Whether the card can multiply by fp8 weights.
    pub(crate) has_fp8_kernels: bool,
}

/// An image as a tower gets it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Picture {
    /// `[channels, height, width]`.
    pub(crate) pixels: [u64; 3],
    pub(crate) tokens: u64,
}

/// The settings that only a diffusers pipeline has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pipeline {
    pub(crate) cache_latents: bool,
    pub(crate) offload_models: bool,
    pub(crate) vae_slicing: bool,
    pub(crate) vae_tiling: bool,
}

/// A mode, with the settings that only it has.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Task {
    Train(Training),
    Infer,
    Generate { new_tokens: u64 },
    Serve(Server),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Training {
    pub(crate) trainer: Option<Trainer>,
    pub(crate) method: Method,
    /// Whether a reference model scores each batch too.
    pub(crate) has_reference: bool,
    pub(crate) optimizer: Optimizer,
    pub(crate) loss: Loss,
    pub(crate) checkpointing: Option<Checkpointing>,
    pub(crate) padding_free: bool,
    /// Over how many cards each sequence is split.
    pub(crate) context_parallel: u64,
    pub(crate) evaluation: Option<Evaluation>,
    pub(crate) upcast_trained: bool,
    pub(crate) accumulate: u64,
    pub(crate) keep_outputs: bool,
    /// `None` on one card without DeepSpeed.
    pub(crate) parallel: Option<Parallel>,
    pub(crate) offload_optimizer: bool,
    pub(crate) offload_params: bool,
    pub(crate) keep_gathered: bool,
    pub(crate) zero_sizes: ZeroSizes,
    pub(crate) sync_batchnorm: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Checkpointing {
    pub(crate) is_reentrant: bool,
    /// Whether each layer's input waits in the host's memory.
    pub(crate) offloads: bool,
    /// Whether each layer's input and its gradient stay until the backward pass ends.
    pub(crate) keeps_inputs: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Evaluation {
    pub(crate) batch: u64,
    /// The sequences whose logits stay on the card.
    pub(crate) kept_samples: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Server {
    pub(crate) engine: Engine,
    /// `None` for the engine's own choice.
    pub(crate) cache_dtype: Option<CacheDtype>,
    pub(crate) version: Option<EngineVersion>,
    pub(crate) text_only: bool,
    /// vLLM's defaults for these three depend on the card, and on what would start there.
    pub(crate) gpu_memory_utilization: Option<f64>,
    pub(crate) max_num_seqs: Option<u64>,
    pub(crate) tokens_per_pass: Option<u64>,
    pub(crate) n_gpu_layers: GpuLayers,
    pub(crate) n_cpu_moe: u64,
    /// llama.cpp's.
    pub(crate) flash_attention: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Lora {
    pub(crate) rank: u64,
    pub(crate) targets: Vec<String>,
    /// A lone target may be an expression for whole paths.
    pub(crate) expression: Option<Regex>,
    pub(crate) dropout: f64,
    pub(crate) modules_to_save: Vec<String>,
    pub(crate) is_half: bool,
    /// Whether axolotl's kernels run the adapters.
    pub(crate) is_fused: bool,
}

impl Precision {
    /// The name of the weights' type in PyTorch.
    pub(crate) fn torch_name(self) -> &'static str {
        match self {
            Self::Fp32 | Self::AmpBf16 | Self::AmpFp16 => "float32",
            Self::Bf16 => "bfloat16",
            Self::Fp16 => "float16",
        }
    }

    /// The bytes of one unquantized weight.
    pub(crate) fn weight_bytes(self) -> u64 {
        match self {
            Self::Fp32 | Self::AmpBf16 | Self::AmpFp16 => 4,
            Self::Bf16 | Self::Fp16 => 2,
        }
    }
}

impl Plan {
    pub(crate) fn training(&self) -> Option<&Training> {
        if let Task::Train(training) = &self.task { Some(training) } else { None }
    }

    pub(crate) fn server(&self) -> Option<&Server> {
        if let Task::Serve(server) = &self.task { Some(server) } else { None }
    }

    /// Whether transformers runs the model. vLLM and llama.cpp have forward passes of their own.
    pub(crate) fn runs_in_transformers(&self) -> bool {
        self.server().is_none_or(|server| server.engine == Engine::Transformers)
    }

    /// The generated tokens that the model reads in turn: all but the last.
    pub(crate) fn tokens_fed_back(&self) -> u64 {
        if let Task::Generate { new_tokens } = self.task { new_tokens - 1 } else { 0 }
    }

    /// The longest sequence that the model reads.
    pub(crate) fn longest_sequence(&self) -> u64 {
        self.seq + self.tokens_fed_back()
    }
}
