//! What llama.cpp keeps for each `general.architecture`, from `src/models` and `create_memory` in its source.
//!
//! An architecture that is on no list here has a cache of its own kind, or has not been read.

/// Keys and values for the whole context in each layer that attends, and states where the metadata says.
/// A window that the file states is ignored.
#[rustfmt::skip]
const WITHOUT_WINDOWS: &[&str] = &[
    "apertus", "arcee", "arctic", "baichuan", "bailingmoe", "bailingmoe2", "bitnet", "bloom", "chameleon", "chatglm",
    "codeshell", "cogvlm", "command-r", "dbrx", "deci", "deepseek", "deepseek2", "deepseek2-ocr", "dots1", "ernie4_5",
    "ernie4_5-moe", "exaone", "falcon", "falcon-h1", "gemma", "glm4", "glm4moe", "gpt2", "gptneox", "granite",
    "granitehybrid", "granitemoe", "grok", "grovemoe", "hunyuan-dense", "hunyuan-moe", "hunyuan_vl", "hy_v3",
    "internlm2", "jais", "jais2", "jamba", "lfm2moe", "llama", "maincoder", "mamba", "mamba2", "minicpm", "minicpm3",
    "minimax-m2", "mistral3", "mistral4", "mpt", "nemotron", "nemotron_h", "nemotron_h_moe", "olmo", "olmoe", "openelm",
    "orion", "paddleocr", "pangu-embedded", "phi2", "phi3", "phimoe", "plamo", "plamo2", "plm", "qwen", "qwen2",
    "qwen2moe", "qwen2vl", "qwen3", "qwen35", "qwen35moe", "qwen3moe", "qwen3next", "qwen3vl", "qwen3vlmoe", "refact",
    "seed_oss", "smollm3", "stablelm", "starcoder", "starcoder2", "talkie", "xverse",
];
/// Those whose files must list the layers that slide.
#[rustfmt::skip]
const WITH_LISTED_WINDOWS: &[&str] = &[
    "beam", "domynedge", "flint", "gemma4", "granite_swa", "kolibri1", "maion-coder", "maple", "mimo2", "muse-spark",
    "spark2_5", "step35",
];
/// Drafts for speculative decoding, and projectors.
const COMPANIONS: [&str; 5] = ["clip", "dflash", "dspark", "eagle3", "gemma4-assistant"];

/// Which layers of an architecture have a sliding window, unless the file lists them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pattern {
    Never,
    /// All but the last of each period. The file may state another period.
    FullLast(u64),
    /// All but the first of each.
    FullFirst(u64),
    /// Every layer that attends.
    Always,
    /// The file must list them.
    Listed,
}

/// How many tokens those layers see.
#[derive(Clone, Copy)]
pub(crate) enum Window {
    /// What the file states. If it states nothing, no layer slides.
    Stated,
    StatedOr(u64),
    /// This many, if the file states any window.
    Replaced(u64),
    /// A chunk of this many, unless the file states 0.
    Chunk(u64),
}

/// `None` for an architecture that is not known. `layers` is its `block_count`.
pub(crate) fn windows(architecture: &str, layers: u64) -> Option<(Pattern, Window)> {
    use Pattern::{Always, FullFirst, FullLast, Listed, Never};
    use Window::{Chunk, Replaced, Stated, StatedOr};
    Some(match architecture {
        "gemma2" => (FullLast(2), StatedOr(4096)),
        "gpt-oss" => (FullLast(2), Stated),
        "afmoe" | "cohere2" | "exaone-moe" | "mellum" | "muse-glimmer" | "olmo2" => (FullLast(4), Stated),
        "exaone4" if layers == 64 => (FullLast(4), StatedOr(4096)),
        "exaone4" => (Never, Stated),
        "llama4" => (FullLast(4), Chunk(8192)),
        "gemma3n" => (FullLast(5), Stated),
        "gemma3" => (FullLast(6), Stated),
        "plamo3" => (FullLast(8), Stated),
        "cohere2moe" | "laguna" => (FullFirst(4), Stated),
        "smallthinker" => (FullFirst(4), Replaced(4096)),
        "lfm2" => (Always, Stated),
        name if WITH_LISTED_WINDOWS.contains(&name) => (Listed, Stated),
        name if WITHOUT_WINDOWS.contains(&name) => (Never, Stated),
        _ => return None,
    })
}

/// Whether it only ever runs beside another model.
pub(crate) fn is_companion(architecture: &str) -> bool {
    COMPANIONS.contains(&architecture)
}
