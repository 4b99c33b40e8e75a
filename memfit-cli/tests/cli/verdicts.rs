//! `memfit estimate` says yes only with grounds.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::Sandbox;

/// A family whose activations are not all described.
const OUTLINED: &str = r#"{"model_type": "deberta-v2", "hidden_size": 768, "intermediate_size": 3072,
    "num_hidden_layers": 12, "num_attention_heads": 12, "vocab_size": 128100, "max_position_embeddings": 512}"#;

fn with_outline() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("config.json", OUTLINED);
    sandbox
}

#[test]
fn a_lower_bound_that_fits_is_unknown_and_its_first_line_says_what_to_do() {
    let (sandbox, line) = (with_outline(), "estimate config.json --mode infer --seq 512 --gpu t4");
    let text = sandbox.run(line);
    let first = text.stdout.lines().next().unwrap();
    let wanted = [
        "UNKNOWN: needs at least",
        "the activations of deberta-v2",
        "pip install torch transformers",
        "memfit rehearse --gpu t4 --",
    ];
    assert!(text.status == 3 && wanted.iter().all(|words| first.contains(words)), "{text:?}");

    let got = sandbox.run(&format!("{line} --json")).json();
    assert_eq!(
        [&got["verdict"], &got["max_batch"], &got["recommended_batch"]],
        [&json!("unknown"), &Value::Null, &Value::Null]
    );
    let quiet = sandbox.run(&format!("{line} -q"));
    assert!(
        quiet.status == 3 && quiet.stdout.is_empty() && quiet.stderr.contains("memfit rehearse"),
        "{quiet:?}"
    );

    let beyond =
        sandbox.run(&format!("{line} --json --batch {}", got["batch_at_most"].as_u64().unwrap() + 1));
    assert_eq!((beyond.status, &beyond.json()["verdict"]), (1, &json!("does_not_fit")));
    let advice = beyond.json()["advice"].as_array().unwrap().clone();
    assert!(!advice.is_empty() && advice.iter().all(|piece| piece["verdict"] == "unknown"), "{advice:?}");
}

#[test]
fn a_cache_that_dwarfs_the_weights_is_counted() {
    let sandbox = Sandbox::new();
    let gemma = json!({"model_type": "gemma", "hidden_size": 3072, "intermediate_size": 24576, "num_hidden_layers": 28});
    sandbox.write("config.json", &gemma.to_string());
    let done =
        sandbox.run("estimate config.json --engine llama.cpp --seq 8192 --batch 64 --gpu rtx-4090 --json");
    assert_eq!((done.status, &done.json()["cache_bytes"]), (1, &json!(224u64 << 30)));
}

#[test]
fn with_no_card_there_is_a_need_and_no_verdict() {
    let sandbox = with_outline();
    for (model, cards) in [("gpt2", "smallest_gpus"), ("config.json --mode infer", "gpus_not_ruled_out")] {
        let done = sandbox.run(&format!("estimate {model} --json"));
        assert_eq!((done.status, done.json().get("verdict")), (0, Some(&Value::Null)));
        assert_eq!(done.json()[cards].as_array().map(Vec::len), Some(3));
    }
}

#[test]
fn the_largest_batch_is_one_answer_below_the_first_failure_and_advice_agrees() {
    let sandbox = Sandbox::new();
    let bert = |flags: String| {
        sandbox.run(&format!(
            "estimate bert-base-uncased --checkpointing --no-keep-outputs --gpu rtx-4090 --overhead 750MiB {flags}"
        ))
    };
    assert_eq!([1, 2, 90].map(|batch| bert(format!("-q --batch {batch}")).stdout), ["80\n"; 3]);
    assert_eq!([83, 90].map(|batch| bert(format!("--batch {batch}")).status), [1, 0]);

    let got = sandbox.run("estimate gpt2 --mode infer --seq 128 --gpu 12GiB --batch 4000 --json").json();
    assert_eq!(got["advice"][0]["flags"], json!(["--batch", got["recommended_batch"].to_string()]));
}

#[test]
fn sleap_is_swept_and_advised_in_its_own_flags() {
    let sandbox = Sandbox::new();
    for (flag, job) in [("--image", "--input-scale 0.5"), ("--crop", "--batch 8")] {
        let ask = |side: &Value, more: &str| {
            sandbox.run(&format!("estimate sleap:unet {job} {flag} {side} --gpu 8GiB --json{more}")).json()
        };
        let swept = ask(&json!(1024), " --sweep image");
        for point in swept["sweep"]["points"].as_array().unwrap().iter().rev().take(2) {
            let alone = ask(&point["image"][0], "");
            assert_eq!(
                [&alone["verdict"], &alone["required_bytes"]],
                [&point["verdict"], &point["required_bytes"]]
            );
        }
        assert_eq!(swept["advice"].to_string().contains("--crop"), flag == "--crop");
    }
}

#[test]
fn the_allocators_variable_reaches_the_job() {
    let line = "estimate gpt2 --batch 4 --gpu 16GiB --json";
    let with = |name, value| Sandbox::new().with(name, value).run(line);
    assert_eq!(
        with("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True").json()["job"]["expandable_segments"],
        true
    );
    assert_eq!(with("PYTORCH_ALLOC_CONF", "per_process_memory_fraction:0.25").status, 1);
}

/// A small config, with perhaps one thing about it that is not modelled. The flag says whether that can cost memory.
fn config() -> impl Strategy<Value = (Value, bool)> {
    let families =
        [("llama", false), ("qwen3", false), ("mistral", false), ("phi3", false), ("starcoder2", true)];
    let extras = vec![
        (json!({}), false),
        (json!({}), false),
        (json!({"a_key_that_nothing_reads": true}), false),
        (json!({"quantization_config": {"quant_method": "novel"}}), true),
        (json!({"add_cross_attention": false, "auto_map": {"AutoModelForCausalLM": "own_code.Model"}}), true),
    ];
    (select(families.to_vec()), select(extras), 1..4u64, 1..8u64).prop_map(|(family, extra, layers, heads)| {
        let mut config = json!({
            "model_type": family.0, "hidden_size": 128 * heads, "intermediate_size": 512 * heads, "vocab_size": 32000,
            "num_hidden_layers": layers, "num_attention_heads": heads, "num_key_value_heads": heads,
        });
        config.as_object_mut().unwrap().extend(extra.0.as_object().unwrap().clone());
        (config, family.1 || extra.1)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_yes_has_grounds_and_the_recommended_batch_gets_one(
        (config, is_open) in config(),
        mode in select(&["train", "train --checkpointing", "train --lora-rank 8", "infer", "serve", "serve --engine vllm"][..]),
        (batch, seq, mib) in (1..64u64, 16..1024u64, 900..9000u64),
        precision in select(&["fp32", "bf16"][..]),
    ) {
        let sandbox = Sandbox::new();
        sandbox.write("config.json", &config.to_string());
        let job = format!("estimate config.json --json --mode {mode} --seq {seq} --precision {precision} --gpu {mib}MiB");
        let done = sandbox.run(&format!("{job} --batch {batch}"));
        prop_assume!(done.status != 2);
        let got = done.json();
        let status = match got["verdict"].as_str() {
            Some("fits" | "tight") => 0,
            Some("does_not_fit") => 1,
            _ => 3,
        };
        prop_assert_eq!(done.status, status);
        if status == 0 {
            prop_assert!(!is_open && got["lower_bound"] == false && got["not_modelled"] == json!([]), "{got}");
        }
        prop_assert!(status != 3 || got["not_modelled"] != json!([]), "{got}");
        if let Some(recommended) = got["recommended_batch"].as_u64().filter(|&batch| batch > 0) {
            let again = sandbox.run(&format!("{job} --batch {recommended}")).json();
            prop_assert_eq!([&again["verdict"], &again["recommended_batch"]], [&json!("fits"), &json!(recommended)]);
        }
    }
}
