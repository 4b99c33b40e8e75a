//! The engine of a served job, and which of its settings go together.

use super::checks::refuse;
use crate::choice::{CacheDtype, Engine, Mode, Parallel, Precision};
use crate::error::Error;
use crate::job::{Field, Job, Setting};
use crate::message::message;
use crate::model::Model;
use crate::nn::{CacheLayer, Footprint};
use crate::serve::LLAMA_CPP_SEQUENCES;

/// A GGUF or a quantized cache selects the engine that has it. transformers would dequantize a GGUF.
pub(super) fn engine(job: &Job, model: &Model) -> Engine {
    let for_cache = match job.cache_dtype {
        Some(CacheDtype::Q8_0 | CacheDtype::Q4_0) => Engine::LlamaCpp,
        Some(CacheDtype::Fp8) => Engine::Vllm,
        Some(CacheDtype::Half) | None => Engine::Transformers,
    };
    job.engine.unwrap_or(if model.is_gguf() { Engine::LlamaCpp } else { for_cache })
}

pub(super) fn check(job: &Job, model: &Model) -> Result<(), Error> {
    let is_tensor = job.parallel == Some(Parallel::Tensor);
    if job.mode != Mode::Serve {
        let problem =
            message!["tensor is only supported for serving; use fsdp, or ", Setting::Mode(Mode::Serve)];
        return if is_tensor { refuse(Field::Parallel, problem) } else { Ok(()) };
    }
    let engine = engine(job, model);
    if let Some(footprint) = model.footprint() {
        check_split(footprint, job.gpus)?;
    }
    if let Some(most) = model.context_limit()
        && engine == Engine::Vllm
        && job.seq > Some(most)
    {
        let problem =
            format!("is beyond the model's {most} positions, which vLLM refuses; use {most} or less");
        return refuse(Field::Seq, problem);
    }
    if engine == Engine::LlamaCpp && job.batch > LLAMA_CPP_SEQUENCES {
        let problem = format!("is more sequences than llama.cpp takes; use {LLAMA_CPP_SEQUENCES} or fewer");
        return refuse(Field::Batch, problem);
    }
    if job.parallel.is_some() && !is_tensor {
        return refuse(
            Field::Parallel,
            "can only be tensor when serving; for several copies of the model, size one",
        );
    }
    if matches!(job.precision, Precision::AmpBf16 | Precision::AmpFp16) {
        return refuse(Field::Precision, "is the weights' type when serving; use bf16 or fp16");
    }
    if job.lora_rank.is_some() {
        let problem = "is not supported for serving, and merged adapters take no memory; leave it out";
        return refuse(Field::LoraRank, problem);
    }
    check_cache_dtype(job.cache_dtype, engine)?;
    let is_quantized = model.is_gguf() || model.is_quantized();
    if job.quantize.is_some() && (is_quantized || engine == Engine::LlamaCpp) {
        return refuse(
            Field::Quantize,
            "needs unquantized weights and PyTorch; give a smaller checkpoint instead",
        );
    }
    if job.quantize.is_some() && !model.has_config() {
        return refuse(Field::Quantize, "needs a config of a known family; leave it out");
    }
    if engine != Engine::Transformers {
        if job.attention.is_some() {
            return refuse(Field::Attention, "is chosen by the engine; leave it out");
        }
        let head = model.head(job.head)?;
        if !head.predicts_next_token() {
            let problem =
                format!("is only supported for the causal-lm head, and this is {head}; use transformers");
            return refuse(Field::Engine, problem);
        }
    }
    Ok(())
}

fn check_cache_dtype(dtype: Option<CacheDtype>, engine: Engine) -> Result<(), Error> {
    let problem = match dtype {
        Some(CacheDtype::Q8_0 | CacheDtype::Q4_0) if engine != Engine::LlamaCpp => {
            message!["q8_0 and q4_0 need ", Setting::Engine(Engine::LlamaCpp), "; vLLM has fp8"]
        }
        Some(CacheDtype::Fp8) if engine != Engine::Vllm => {
            message!["fp8 needs ", Setting::Engine(Engine::Vllm), "; llama.cpp has q8_0"]
        }
        Some(CacheDtype::Q8_0 | CacheDtype::Q4_0 | CacheDtype::Fp8 | CacheDtype::Half) | None => {
            return Ok(());
        }
    };
    refuse(Field::CacheDtype, problem)
}

/// Each card gets whole query heads, and whole key heads or a copy of one.
fn check_split(footprint: &Footprint, gpus: u64) -> Result<(), Error> {
    let splits_evenly = |gpus: u64| {
        let layer_splits = |layer: &CacheLayer| match *layer {
            CacheLayer::KeyValue { heads, .. } => heads.is_multiple_of(gpus) || gpus.is_multiple_of(heads),
            CacheLayer::Latent { .. } | CacheLayer::State { .. } => true,
        };
        let queries_split = footprint.num_attention_heads.is_none_or(|heads| heads.is_multiple_of(gpus));
        queries_split && footprint.layers.iter().all(layer_splits)
    };
    if splits_evenly(gpus) {
        return Ok(());
    }
    let counts: Vec<String> =
        (1..=16).filter(|&gpus| splits_evenly(gpus)).map(|gpus| gpus.to_string()).collect();
    refuse(
        Field::Gpus,
        format!("{gpus} cannot share out the model's heads evenly; use one of {}", counts.join(", ")),
    )
}
