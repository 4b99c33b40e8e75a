//! The settings with which an engine runs as it was sized.

use super::engine::{LLAMA_CPP_PADDING, VLLM_BATCHED_TOKENS};
use crate::choice::{CacheDtype, Engine, Precision};
use crate::gpu::Gpu;
use crate::plan::{Plan, Server};

/// One word each.
pub(super) fn for_engine(server: &Server, plan: &Plan, gpu: &Gpu) -> Vec<String> {
    let Plan { seq, batch, gpus, .. } = *plan;
    let quantized_cache = server.cache_dtype.filter(|&dtype| dtype != CacheDtype::Half);
    let dtype = match plan.precision {
        Precision::Fp32 => "float32",
        Precision::Fp16 | Precision::AmpFp16 => "float16",
        // vLLM refuses bf16 on such a card, and fp16 takes the same.
        Precision::Bf16 | Precision::AmpBf16 if server.engine == Engine::Vllm && gpu.predates_ampere() => {
            "float16"
        }
        Precision::Bf16 | Precision::AmpBf16 => "bfloat16",
    };
    let flags = match server.engine {
        Engine::Transformers => vec![
            Some(format!("dtype=\"{dtype}\"")),
            (gpus > 1).then(|| "tp_plan=\"auto\"".to_owned()),
            plan.quantize.map(|_| "load_in_4bit=True bnb_4bit_use_double_quant=True".to_owned()),
        ],
        Engine::Vllm => vec![
            Some(format!("--max-model-len {seq} --max-num-seqs {batch}")),
            Some(format!("--max-num-batched-tokens {VLLM_BATCHED_TOKENS} --dtype {dtype}")),
            quantized_cache.map(|dtype| format!("--kv-cache-dtype {dtype}")),
            plan.quantize.map(|_| "--quantization bitsandbytes".to_owned()),
            (gpus > 1).then(|| format!("--tensor-parallel-size {gpus}")),
        ],
        Engine::LlamaCpp => vec![
            Some(format!(
                "--ctx-size {} --parallel {batch}",
                seq.next_multiple_of(LLAMA_CPP_PADDING) * batch
            )),
            Some("--n-gpu-layers all --flash-attn on".to_owned()),
            quantized_cache.map(|dtype| format!("--cache-type-k {dtype} --cache-type-v {dtype}")),
            (gpus > 1).then(|| "--split-mode tensor".to_owned()),
        ],
    };
    flags.iter().flatten().flat_map(|words| words.split(' ')).map(str::to_owned).collect()
}
