//! The flags of vLLM and llama.cpp that people type here as they would there.

use memfit_estimate::{Engine, Field, Mode, Settings};

/// Other names for a job's fields, each of which says what engine is meant.
pub(super) const NAMES: [(&str, Field, Engine); 5] = [
    ("max-model-len", Field::Seq, Engine::Vllm),
    ("tensor-parallel-size", Field::Gpus, Engine::Vllm),
    ("tp", Field::Gpus, Engine::Vllm),
    ("slots", Field::Batch, Engine::LlamaCpp),
    (CONTEXT_OF_ALL_SLOTS, Field::Seq, Engine::LlamaCpp),
];
const CONTEXT_OF_ALL_SLOTS: &str = "ctx-size";

/// Adds what follows from a field being given by this `name` of an `engine`'s, once all fields are set.
pub(super) fn follow(name: &str, engine: Engine, settings: &mut Settings) {
    if settings.mode.is_none_or(|mode| mode == Mode::Serve) && settings.implied_engine().is_none() {
        settings.engine = Some(engine);
    }
    if name == CONTEXT_OF_ALL_SLOTS && settings.implied_engine() == Some(Engine::LlamaCpp) {
        settings.seq = settings.seq.map(|all| all.div_ceil(settings.batch.unwrap_or(1).max(1)));
    }
}

/// What to write for an engine's flag that memfit does not take, or for a value that only the engine does. A flag that
/// memfit takes comes by its own name, and not by an alias.
pub(crate) fn tip(flag: &str, value: &str) -> Option<String> {
    let is_number = value.parse::<u64>().is_ok();
    let instead = |own: &str| format!("for {flag}, write {own}");
    Some(match (flag, value.to_lowercase().as_str()) {
        ("-ngl", _) => instead("--n-gpu-layers"),
        ("-ncmoe", _) => instead("--n-cpu-moe"),
        ("-c", _) => instead("--ctx-size"),
        ("-np", _) => instead("--slots"),
        ("--parallel", _) if is_number => format!("for llama.cpp's slots, write --slots {value}"),
        ("-ub", _) => instead("--ubatch-size"),
        ("-fa", _) => instead("--flash-attn on, or off"),
        ("-ctk" | "-ctv" | "--cache-type-k" | "--cache-type-v", _) => {
            instead("--cache-dtype, which is for both keys and values")
        }
        ("-ts" | "--tensor-split", _) => {
            "give the number of cards as --gpus, and the split is found".to_owned()
        }
        ("-tp", _) => instead("--gpus"),
        ("--max-model-len" | "--cache-dtype" | "--precision", "auto") => "leave the flag out".to_owned(),
        ("--quantize", name)
            if ["awq", "gptq", "modelopt", "compressed", "mxfp4", "nvfp4"]
                .iter()
                .any(|it| name.starts_with(it)) =>
        {
            "leave the flag out, and give the quantized checkpoint itself".to_owned()
        }
        ("--quantize", "f16" | "fp16" | "bf16") => "for 16 bits, leave the flag out".to_owned(),
        ("--quantize", name) if name.starts_with("ud-") || name.ends_with("_xl") => {
            format!("that is a publisher's own mix; give its repository, as in OWNER/NAME-GGUF:{value}")
        }
        ("--enable-prefix-caching" | "--enable-chunked-prefill" | "--host" | "--port" | "--jinja", _) => {
            format!("{flag} does not change the answer; leave it out")
        }
        ("--enforce-eager", _) => {
            format!("{flag} is not modelled; leave it out, and it would save about the answer's CUDA graphs")
        }
        _ => return None,
    })
}
