//! The ways to quantize weights that were stored in full.

use super::choice;

choice! {
    /// How frozen weights are quantized.
    Quantization, "quantization" {
        /// bitsandbytes' 4-bit NF4, in every linear layer but the head. Its FP4 takes the same memory.
        Nf4 = "nf4" | "4bit",
        /// bitsandbytes' `LLM.int8()`, in the same layers.
        Int8 = "int8" | "8bit",
        /// vLLM's 8-bit floats, in the language model's layers and its experts.
        Fp8 = "fp8",
        /// llama.cpp's `Q8_0`.
        Q8_0 = "q8_0",
        /// llama.cpp's `Q6_K`.
        Q6K = "q6_k",
        /// llama.cpp's `Q5_K_M`.
        Q5KM = "q5_k_m" | "q5_k",
        /// llama.cpp's `Q5_K_S`.
        Q5KS = "q5_k_s",
        /// llama.cpp's `Q5_1`.
        Q5_1 = "q5_1",
        /// llama.cpp's `Q5_0`.
        Q5_0 = "q5_0",
        /// llama.cpp's `Q4_K_M`.
        Q4KM = "q4_k_m" | "q4_k",
        /// llama.cpp's `Q4_K_S`.
        Q4KS = "q4_k_s",
        /// llama.cpp's `Q4_1`.
        Q4_1 = "q4_1",
        /// llama.cpp's `Q4_0`.
        Q4_0 = "q4_0",
        /// llama.cpp's `MXFP4_MOE`.
        Mxfp4Moe = "mxfp4_moe",
        /// llama.cpp's `IQ4_NL`.
        Iq4Nl = "iq4_nl",
        /// llama.cpp's `IQ4_XS`.
        Iq4Xs = "iq4_xs",
        /// llama.cpp's `Q3_K_L`.
        Q3KL = "q3_k_l",
        /// llama.cpp's `Q3_K_M`.
        Q3KM = "q3_k_m" | "q3_k",
        /// llama.cpp's `Q3_K_S`.
        Q3KS = "q3_k_s",
        /// llama.cpp's `IQ3_M`.
        Iq3M = "iq3_m",
        /// llama.cpp's `IQ3_S`.
        Iq3S = "iq3_s",
        /// llama.cpp's `IQ3_XS`.
        Iq3Xs = "iq3_xs",
        /// llama.cpp's `IQ3_XXS`.
        Iq3Xxs = "iq3_xxs",
        /// llama.cpp's `Q2_K`.
        Q2K = "q2_k",
        /// llama.cpp's `Q2_K_S`.
        Q2KS = "q2_k_s",
        /// llama.cpp's `IQ2_M`.
        Iq2M = "iq2_m",
        /// llama.cpp's `IQ2_S`.
        Iq2S = "iq2_s",
        /// llama.cpp's `IQ2_XS`.
        Iq2Xs = "iq2_xs",
        /// llama.cpp's `IQ2_XXS`.
        Iq2Xxs = "iq2_xxs",
        /// llama.cpp's `IQ1_M`.
        Iq1M = "iq1_m",
        /// llama.cpp's `IQ1_S`.
        Iq1S = "iq1_s",
    }
}

impl Quantization {
    /// Whether `llama-quantize` makes it.
    pub(crate) fn is_for_gguf(self) -> bool {
        !matches!(self, Self::Nf4 | Self::Int8 | Self::Fp8)
    }
}
