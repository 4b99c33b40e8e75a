//! A near name is suggested for a slip of the hand, and not for something real that is unknown.

use memfit_estimate::{Error, Gpu, Model, Precision};
use serde_json::json;

use crate::{config, model_from};

/// Each case is a name, and what is suggested for it.
#[track_caller]
fn check(refusal: impl Fn(&str) -> Option<Error>, cases: &[(&str, &str)]) {
    for &(given, wanted) in cases {
        let Some(Error::Unknown(name) | Error::UnknownFamily(name)) = refusal(given) else {
            panic!("{given} is not unknown");
        };
        assert_eq!(name.nearest.join(" "), wanted, "{given}");
    }
}

#[test]
fn precisions() {
    let cases = [
        ("bf17", "bf16"),
        ("fp61", "fp16"),
        ("fp8", ""),
        ("fp4", ""),
        ("fp64", ""),
        ("tf32", ""),
        ("int8", ""),
    ];
    check(|name| name.parse::<Precision>().err().map(Error::from), &cases);
}

#[test]
fn cards() {
    let cases = [
        ("rtx-4091", "rtx-4090"),
        ("4900", "rtx-4090"),
        ("rxt-3090", "rtx-3090"),
        ("a100-08gb", "a100-80gb"),
        ("4091 laptop", "rtx-4090-laptop"),
        ("rtx-4050", "rtx-4050-laptop"),
        ("h10", ""),
        ("b100", ""),
        ("a2", ""),
        ("mi300a", ""),
        ("mi350x", ""),
        ("rtx-a1000", ""),
        ("rtx-6090", ""),
    ];
    check(|name| Gpu::named(name).err(), &cases);
}

#[test]
fn families() {
    let refusal = |name: &str| model_from(&config("llama-2-7b", &json!({"model_type": name}))).err();
    check(refusal, &[("lama", "llama"), ("LLaMA", "llama"), ("mistrel", "mistral"), ("qewn2", "qwen2")]);
    let real = [
        "detr",
        "bart",
        "beit",
        "vilt",
        "mpt",
        "mt5",
        "gptj",
        "gpt_neo",
        "mllama",
        "pixtral",
        "jamba",
        "regnet",
        "deberta",
        "albert",
        "mamba2",
        "olmo3",
        "qwen2_moe",
        "ministral",
        "gemma3n",
    ];
    check(refusal, &real.map(|name| (name, "")));
}

#[test]
fn built_in_models() {
    let cases = [
        ("lama-3.1-8b", "llama-3.1-8b"),
        ("qwen-3-8bb", "qwen3-8b"),
        ("bert-base", "bert-base-uncased"),
        ("llama-3.1", "llama-3.1-8b llama-3.1-70b"),
        ("DETR", ""),
        ("t5-base", ""),
        ("gpt2-xl", ""),
        ("llama-2-70b", ""),
        ("gemma-2-27b", ""),
        ("qwen2.5-3b", ""),
    ];
    check(|name| Model::builtin(name).err(), &cases);
}
