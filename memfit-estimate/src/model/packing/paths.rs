//! The paths of a model's matrices, as its checkpoints spell them.

use crate::step::{EXPERTS_DOWN, EXPERTS_UP, Matrix};

/// The families in which [`of`] gives every matrix its real path. A pattern that matches none of those matches
/// nothing that is packed.
const EXACT: [&str; 12] = [
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "phi3",
    "olmo2",
    "gemma2",
    "gemma3_text",
    "mixtral",
    "qwen3_moe",
    "gpt_neox",
    "opt",
];

pub(super) fn are_exact(family: &str) -> bool {
    EXACT.contains(&family)
}

/// Each path that the matrix may have. The first expert stands for all of them.
pub(super) fn of(family: &str, matrix: &Matrix) -> Vec<String> {
    let Some(layer) = matrix.layer else { return vec![matrix.name.to_owned()] };
    let stacks: &[&str] = match family {
        "gpt_neox" => &["gpt_neox.layers"],
        "opt" => &["model.decoder.layers"],
        "mamba" | "nemotron_h" => &["backbone.layers", "model.layers"],
        // With a head and without, and behind an image encoder since transformers 4.52 and before.
        _ => &["model.layers", "layers", "model.language_model.layers", "language_model.model.layers"],
    };
    let names = within_layer(family, matrix.name);
    stacks.iter().flat_map(|stack| names.iter().map(move |name| format!("{stack}.{layer}.{name}"))).collect()
}

fn within_layer(family: &str, name: &str) -> Vec<String> {
    let names: &[&str] = match (family, name) {
        ("mixtral", EXPERTS_UP) => &["block_sparse_moe.experts.0.w1", "block_sparse_moe.experts.0.w3"],
        ("mixtral", EXPERTS_DOWN) => &["block_sparse_moe.experts.0.w2"],
        (_, EXPERTS_UP) => &[EXPERTS_UP, "mlp.experts.0.gate_proj", "mlp.experts.0.up_proj"],
        (_, EXPERTS_DOWN) => &[EXPERTS_DOWN, "mlp.experts.0.down_proj"],
        ("qwen3_next", "linear_attn.in_proj_qkv" | "linear_attn.in_proj_z") => &["linear_attn.in_proj_qkvz"],
        _ => &[name],
    };
    let respell = |name: &&str| match family {
        "deepseek_v2" | "deepseek_v3" => name.replace("shared_expert.", "shared_experts."),
        "llama4" | "llama4_text" => name.replace("mlp.", "feed_forward."),
        "nemotron_h" => name.replace("mlp.", "mixer.").replace("self_attn.", "mixer."),
        _ => (*name).to_owned(),
    };
    names.iter().map(respell).collect()
}
