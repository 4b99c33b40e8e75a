//! The trainers' names for a job's fields, which people type here as they would there.

/// What to write for one. clap's nearest flag is often the wrong one, as `--ubatch-size` is for `--batch-size`.
pub(crate) fn tip(flag: &str) -> Option<String> {
    let own = match flag.trim_start_matches('-').replace('_', "-").as_str() {
        "batch-size" | "micro-batch-size" | "per-device-train-batch-size" => "--batch",
        "max-length" | "max-seq-length" | "seq-len" | "sequence-len" | "sequence-length" | "cutoff-len" => {
            "--seq"
        }
        "gradient-checkpointing" | "activation-checkpointing" => "--checkpointing",
        "gradient-accumulation-steps" => "--accumulate",
        "lora-r" => "--lora-rank",
        "target-modules" => "--lora-targets",
        "bf16" | "fp16" | "torch-dtype" => "--precision",
        "load-in-4bit" => "--quantize nf4",
        _ => return None,
    };
    Some(format!("for {flag}, write {own}"))
}
