//! The settings of a job that take one of a few named values.

mod head;
mod quantization;
mod training;

use std::fmt::Display;
use std::str::FromStr;

pub use self::head::Head;
pub(crate) use self::head::Objective;
pub use self::quantization::Quantization;
pub use self::training::{Loss, Method, Optimizer, Parallel, Trainer};
use crate::suggest::UnknownName;

/// What the enums here have in common.
pub(crate) trait Choice: FromStr<Err = UnknownName> + Display + 'static {
    const VALUES: &[Self];
}

/// Defines an enum whose values are written, read and serialized by name. Aliases follow a `|`.
macro_rules! choice {
    ($(#[$doc:meta])* $type:ident, $what:literal { $($(#[$about:meta])* $value:ident = $name:literal $(| $alias:literal)*,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
        pub enum $type {
            $($(#[$about])* #[serde(rename = $name)] $value,)+
        }

        impl $type {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$value),+];
        }

        impl $crate::choice::Choice for $type {
            const VALUES: &[Self] = Self::ALL;
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$value => $name,)+ })
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::suggest::UnknownName;

            fn from_str(text: &str) -> Result<Self, $crate::suggest::UnknownName> {
                let mut names = [$(($name, Self::$value), $(($alias, Self::$value),)*)+].into_iter();
                let found = names.find(|(name, _)| $crate::suggest::plain(name) == $crate::suggest::plain(text));
                found.map(|(_, value)| value).ok_or_else(|| $crate::suggest::UnknownName::new($what, text, [$($name),+]))
            }
        }
    };
}
use choice;

choice! {
    /// What is done with the model.
    Mode, "mode" {
        /// Optimizer steps: forward, backward and update.
        Train = "train" | "training",
        /// One forward pass without gradients, with logits for every token.
        Infer = "infer" | "inference",
        /// Greedy decoding after a prompt, as `model.generate` does it.
        Generate = "generate" | "generation",
        /// An [`Engine`] with a full cache for each sequence of the batch.
        Serve = "serve" | "serving",
    }
}

choice! {
    /// The type of the weights, and of the arithmetic.
    Precision, "precision" {
        /// Everything in 32 bits.
        Fp32 = "fp32" | "float32" | "f32",
        /// Weights, gradients and optimizer state in bfloat16.
        Bf16 = "bf16" | "bfloat16",
        /// Weights, gradients and optimizer state in float16.
        Fp16 = "fp16" | "float16" | "f16" | "half",
        /// Weights in 32 bits, under `torch.autocast` to bfloat16.
        AmpBf16 = "amp-bf16" | "bf16-mixed",
        /// Weights in 32 bits, under `torch.autocast` to float16.
        AmpFp16 = "amp-fp16" | "fp16-mixed" | "16-mixed",
    }
}

choice! {
    /// The type of `torch.autocast`, whatever that of the weights.
    Autocast, "autocast type" {
        /// bfloat16.
        Bf16 = "bf16" | "bfloat16",
        /// float16.
        Fp16 = "fp16" | "float16",
        /// No autocast.
        Off = "none" | "no",
    }
}

choice! {
    /// The releases of PyTorch that need different memory.
    Torch, "PyTorch release" {
        /// This or older. Attention with grouped queries and no mask is quadratic, unless it can be flash attention.
        V2_13 = "2.13" | "2.12" | "2.11" | "2.10" | "2.9" | "2.8" | "2.7" | "2.6" | "2.5",
        /// The memory-efficient kernel takes grouped queries too.
        V2_16 = "2.16" | "2.15" | "2.14",
    }
}

choice! {
    /// The releases of transformers that need different memory.
    Transformers, "transformers release" {
        /// This or older. It checkpoints a layer from outside FSDP's wrapper.
        V4_51 = "4.51" | "4.50" | "4.49" | "4.48" | "4.47" | "4.46" | "4.45",
        /// Any from 4.52, whose layers checkpoint themselves.
        V5_27 = "5.27" | "5" | "4.57" | "4.56" | "4.55" | "4.54" | "4.53" | "4.52",
    }
}

choice! {
    /// How attention is computed: transformers' `attn_implementation`.
    Attention, "attention" {
        /// `scaled_dot_product_attention`, with the [kernel](crate::AttentionKernel) that PyTorch
        /// would choose for the card.
        Sdpa = "sdpa",
        /// Plain operators, which keep a score for each pair of tokens in each head.
        Eager = "eager" | "off",
        /// The flash-attn package, which needs no mask even for padding or a sliding window. This is approximate.
        Flash = "flash" | "flash-attention-2" | "fa2" | "on",
    }
}

choice! {
    /// What serves the model.
    Engine, "engine" {
        /// `generate` with its dynamic cache, which reads all prompts in one pass.
        Transformers = "transformers" | "hf",
        /// vLLM, with a pool of pages.
        Vllm = "vllm",
        /// llama.cpp's server, which can keep a part of the model in the host's memory.
        LlamaCpp = "llama.cpp" | "llama-cpp" | "ollama",
    }
}

choice! {
    /// The type of the cached keys and values.
    CacheDtype, "cache type" {
        /// 16 bits.
        Half = "16-bit" | "16" | "fp16" | "f16" | "float16" | "bf16" | "bfloat16",
        /// vLLM's 8 bits.
        Fp8 = "fp8" | "fp8-e4m3" | "fp8-e5m2",
        /// llama.cpp's 8.5 bits.
        Q8_0 = "q8_0",
        /// llama.cpp's 4.5 bits.
        Q4_0 = "q4_0",
    }
}

choice! {
    /// The size that a [`Sweep`](crate::Sweep) changes.
    SweepOver, "size to sweep" {
        /// The batch.
        Batch = "batch",
        /// The sequences' length.
        Seq = "seq",
        /// The images' sides.
        Image = "image",
    }
}
