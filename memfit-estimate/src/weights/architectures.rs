//! What llama.cpp keeps for each `general.architecture`, from `src/models` and `create_memory` in its source.

/// Keys and values for the whole context in each layer that attends, and states where the metadata says.
/// A window that the file states is ignored.
#[rustfmt::skip]
const WITHOUT_WINDOWS: &[&str] = &[
    "apertus", "arcee", "arctic", "baichuan", "bailingmoe", "bailingmoe2", "bitnet", "bloom", "chameleon", "chatglm",
    "codeshell", "cogvlm", "command-r", "dbrx", "deci", "deepseek", "deepseek2", "deepseek2-ocr", "dots1", "ernie4_5",
    "ernie4_5-moe", "exaone", "falcon", "falcon-h1", "gemma", "glm4", "glm4moe", "gpt2", "gptneox", "granite",
    "granitehybrid", "granitemoe", "grok", "grovemoe", "hrm_text", "hunyuan-dense", "hunyuan-moe", "hunyuan_vl", "hy_v3",
    "internlm2", "jais", "jais2", "jamba", "lfm2moe", "llama", "maincoder", "mamba", "mamba2", "minicpm", "minicpm3",
    "minimax-m2", "mistral3", "mistral4", "mpt", "nemotron", "nemotron_h", "nemotron_h_moe", "olmo", "olmoe", "openelm",
    "orion", "paddleocr", "pangu-embedded", "phi2", "phi3", "phimoe", "plamo", "plamo2", "plm", "qwen", "qwen2",
    "qwen2moe", "qwen2vl", "qwen3", "qwen35", "qwen35moe", "qwen3moe", "qwen3next", "qwen3vl", "qwen3vlmoe", "refact",
    "seed_oss", "smollm3", "stablelm", "starcoder", "starcoder2", "talkie", "xverse",
];
/// With the default period of their full layers.
const PERIODIC: [(&str, u64); 10] = [
    ("gemma2", 2),
    ("gemma3", 6),
    ("gemma3n", 5),
    ("gemma4", 6),
    ("cohere2", 4),
    ("gpt-oss", 2),
    ("llama4", 4),
    ("olmo2", 4),
    ("exaone4", 4),
    ("plamo3", 8),
];
#[rustfmt::skip]
const OTHERS_WITH_WINDOWS: [&str; 13] = [
    "afmoe", "cohere2moe", "exaone-moe", "granite_swa", "laguna", "lfm2", "maple", "mellum", "mimo2", "muse-glimmer",
    "smallthinker", "spark2_5", "step35",
];
/// Drafts for speculative decoding, and projectors.
const COMPANIONS: [&str; 5] = ["clip", "dflash", "dspark", "eagle3", "gemma4-assistant"];

/// Which layers of an architecture have a sliding window.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Windows {
    Never,
    /// All but the last of each period. The file may state another.
    Periodic(u64),
    /// Known only if the file lists them.
    AsListed,
}

/// `None` for an architecture that has not been checked.
pub(crate) fn windows(architecture: &str) -> Option<Windows> {
    match PERIODIC.iter().find(|(name, _)| *name == architecture) {
        Some(&(_, period)) => Some(Windows::Periodic(period)),
        None if OTHERS_WITH_WINDOWS.contains(&architecture) => Some(Windows::AsListed),
        None => WITHOUT_WINDOWS.contains(&architecture).then_some(Windows::Never),
    }
}

/// Whether it only ever runs beside another model.
pub(crate) fn is_companion(architecture: &str) -> bool {
    COMPANIONS.contains(&architecture)
}
