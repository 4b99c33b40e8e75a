//! The engine of a served job, and which of its settings go together.

use super::checks::refuse;
use super::engines;
use crate::choice::{Attention, Engine, Mode, Parallel, Precision};
use crate::error::Error;
use crate::gpu::Gpu;
use crate::job::{Field, GpuLayers, Job, Probability, Setting};
use crate::message::message;
use crate::model::Model;
use crate::nn::{CacheLayer, Footprint};
use crate::plan::Server;

/// A GGUF, or a setting that only one engine has, selects that engine. transformers would dequantize a GGUF.
fn engine(job: &Job, model: &Model) -> Engine {
    let for_files = model.is_gguf().then_some(Engine::LlamaCpp);
    job.engine.or(for_files).or_else(|| job.settings().implied_engine()).unwrap_or(Engine::Transformers)
}

/// Also writes the defaults into the `job`.
pub(super) fn server(job: &mut Job, model: &Model) -> Server {
    let engine = engine(job, model);
    job.engine = Some(engine);
    if job.gpus > 1 {
        job.parallel = Some(if engine == Engine::LlamaCpp { Parallel::Layer } else { Parallel::Tensor });
    }
    if engine == Engine::LlamaCpp {
        job.n_gpu_layers.get_or_insert(GpuLayers::All);
        // llama.cpp turns it off for Grok, whatever it is told.
        job.attention.get_or_insert(if model.family() == "grok" {
            Attention::Eager
        } else {
            Attention::Flash
        });
    }
    Server {
        engine,
        cache_dtype: job.cache_dtype,
        version: job.engine_version,
        text_only: job.text_only,
        gpu_memory_utilization: job.gpu_memory_utilization.map(Probability::get),
        max_num_seqs: job.max_num_seqs,
        tokens_per_pass: job.max_num_batched_tokens,
        n_gpu_layers: job.n_gpu_layers.unwrap_or(GpuLayers::All),
        n_cpu_moe: job.n_cpu_moe.unwrap_or(0),
        flash_attention: job.attention == Some(Attention::Flash),
    }
}

pub(super) fn check(job: &Job, model: &Model, gpu: &Gpu) -> Result<(), Error> {
    let engine = (job.mode == Mode::Serve).then(|| engine(job, model));
    check_own_settings(job, engine)?;
    let Some(engine) = engine else {
        let problem =
            message!["tensor is only supported for serving; use fsdp, or ", Setting::Mode(Mode::Serve)];
        return if job.parallel == Some(Parallel::Tensor) {
            refuse(Field::Parallel, problem)
        } else {
            Ok(())
        };
    };
    let own_split = if engine == Engine::LlamaCpp { Parallel::Layer } else { Parallel::Tensor };
    if job.parallel.is_some_and(|parallel| parallel != own_split) {
        let problem = format!(
            "can only be {own_split} in {engine}; leave it out, and for several copies of the model, size one"
        );
        return refuse(Field::Parallel, problem);
    }
    if let (Some(footprint), Parallel::Tensor) = (model.footprint(), own_split) {
        check_split(footprint, job.gpus)?;
    }
    if matches!(job.precision, Precision::AmpBf16 | Precision::AmpFp16) {
        return refuse(Field::Precision, "is the weights' type when serving; use bf16 or fp16");
    }
    if job.lora_rank.is_some() {
        let problem = "is not supported for serving, and merged adapters take no memory; leave it out";
        return refuse(Field::LoraRank, problem);
    }
    if job.quantize.is_some() {
        check_quantize(model, engine)?;
    }
    if engine == Engine::Transformers {
        let engines_only = [
            (Field::MaxNumBatchedTokens, job.max_num_batched_tokens.is_some()),
            (Field::TextOnly, job.text_only),
        ];
        return match engines_only.into_iter().find(|&(_, is_given)| is_given) {
            Some((field, _)) => {
                refuse(field, message!["needs ", Setting::Engine(Engine::Vllm), " or llama.cpp"])
            }
            None => Ok(()),
        };
    }
    let head = model.head(job.head)?;
    if !head.predicts_next_token() {
        let problem =
            format!("is only supported for the causal-lm head, and this is {head}; use transformers");
        return refuse(Field::Engine, problem);
    }
    if engine == Engine::Vllm {
        engines::check_vllm(job, model, gpu)
    } else {
        engines::check_llama_cpp(job, model)
    }
}

/// Refuses a setting that only another engine has. `engine` is `None` for a job that is not served.
fn check_own_settings(job: &Job, engine: Option<Engine>) -> Result<(), Error> {
    for setting in job.settings().iter() {
        let Some(own) = setting.only_engine().filter(|&own| Some(own) != engine) else { continue };
        let value = setting.value();
        let problem = match (engine, setting.field()) {
            (None, _) => message![
                format!("{value} is for serving with {own}; leave it out, or use "),
                Setting::Mode(Mode::Serve)
            ],
            (Some(_), Field::CacheDtype) => {
                message![
                    format!("{value} needs "),
                    Setting::Engine(own),
                    "; vLLM has fp8, and llama.cpp has q8_0 and q4_0"
                ]
            }
            (Some(engine), _) => {
                message![format!("{value} is not for {engine}; leave it out, or use "), Setting::Engine(own)]
            }
        };
        return refuse(setting.field(), problem);
    }
    Ok(())
}

fn check_quantize(model: &Model, engine: Engine) -> Result<(), Error> {
    if model.is_gguf() {
        let problem = "is for a config, and a GGUF is counted as it is; leave it out, and pick one of several files as in MODEL:Q4_K_M";
        return refuse(Field::Quantize, problem);
    }
    // llama.cpp's converter undoes a checkpoint's quantization.
    if model.is_quantized() && engine != Engine::LlamaCpp {
        return refuse(
            Field::Quantize,
            "needs unquantized weights; leave it out, or give a smaller checkpoint",
        );
    }
    if !model.has_config() {
        return refuse(Field::Quantize, "needs a config of a known family; leave it out");
    }
    Ok(())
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
