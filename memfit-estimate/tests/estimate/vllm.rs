//! vLLM: when it starts, what its releases do differently, and the flags for it.

use memfit_estimate::{Budget, Error, Estimate, Gpu, Job, Model, Note, Verdict, estimate, required_bytes};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{MIB, assert_says, config, model_from};

fn job(mut fields: Value) -> Job {
    fields["engine"] = "vllm".into();
    serde_json::from_value(fields).unwrap()
}

fn serve(name: &str, gpu: &str, fields: Value) -> Result<Estimate, Error> {
    estimate(&Model::builtin(name).unwrap(), &job(fields), &Budget::new(Gpu::named(gpu).unwrap()))
}

fn flags(got: Result<Estimate, Error>) -> String {
    got.unwrap().serving.unwrap().engine_flags.join(" ")
}

fn pool(got: Result<Estimate, Error>) -> u64 {
    got.unwrap().serving.unwrap().pool_bytes.unwrap()
}

#[test]
fn it_starts_with_one_sequence_however_many_are_asked_for() {
    let many = serve("qwen3-8b", "rtx-4090", json!({"seq": 8192, "batch": 16})).unwrap();
    let serving = many.serving.as_ref().unwrap();
    assert_eq!((many.verdict, many.holds_batch()), (Verdict::Fits, false));
    assert_eq!(serving.vllm.as_ref().unwrap().sequences, Some(serving.pool_bytes.unwrap() / (1152 * MIB)));
    assert_eq!(many.cache_bytes, Some(16 * 1152 * MIB));

    let long = serve("qwen3-8b", "rtx-4090", json!({"seq": 40_960})).unwrap();
    assert_eq!(long.verdict, Verdict::DoesNotFit);
    assert!(long.serving.unwrap().engine_flags.is_empty());
}

#[test]
fn only_what_differs_from_its_defaults_is_a_flag() {
    let cases = [
        ("qwen3-4b", "l4", json!({}), ""),
        ("qwen3-4b", "h100", json!({"batch": 8}), ""),
        ("qwen3-4b", "l4", json!({"batch": 300}), " --max-num-seqs 300"),
        (
            "qwen3-4b",
            "l40s",
            json!({"max_num_seqs": 4096}),
            " --max-num-seqs 4096 --max-num-batched-tokens 4096",
        ),
        (
            "qwen3-4b",
            "l4",
            json!({"precision": "fp16", "gpus": 2}),
            " --tensor-parallel-size 2 --dtype float16",
        ),
        (
            "qwen3-4b",
            "l4",
            json!({"cache_dtype": "fp8", "quantize": "fp8"}),
            " --kv-cache-dtype fp8 --quantization fp8",
        ),
        (
            "qwen3-4b",
            "l4",
            json!({"engine_version": "0.27", "quantize": "nf4"}),
            " --quantization bitsandbytes",
        ),
        ("qwen3-4b", "t4", json!({}), ""),
        ("gemma-4-26b-a4b", "a100-80gb", json!({}), " --max-num-batched-tokens 2496"),
        ("gemma-2-2b", "l4", json!({"precision": "fp16"}), ""),
        ("gemma-3-4b", "l4", json!({"text_only": true}), " --language-model-only"),
    ];
    for (name, gpu, fields, want) in cases {
        assert_eq!(flags(serve(name, gpu, fields)), format!("--max-model-len 4096{want}"));
    }
}

#[test]
fn what_it_would_refuse_is_refused() {
    let cases = [
        ("qwen3-4b", "v100-32gb", json!({}), "compute capability, 7.0"),
        ("qwen3-4b", "v100-32gb", json!({}), "0.19"),
        ("qwen3-4b", "apple-32gb", json!({}), "Apple's GPUs"),
        ("qwen3-4b", "l4", json!({"quantize": "nf4"}), "use fp8"),
        ("qwen3-4b", "t4", json!({"cache_dtype": "fp8"}), "use 16-bit"),
        ("gemma-3-4b", "a100-80gb", json!({"cache_dtype": "fp8"}), "use 16-bit"),
        ("gpt-oss-20b", "t4", json!({}), "before Ampere"),
        ("gemma-4-26b-a4b", "h100", json!({"max_num_batched_tokens": 2048}), "use 2496 or more"),
        ("qwen3-4b", "l4", json!({"max_num_batched_tokens": 64, "max_num_seqs": 128}), "use 128 or more"),
        ("qwen3-4b", "l4", json!({"engine_version": "0.6.3"}), "use 0.11 or later"),
        ("qwen3-4b", "l4", json!({"engine_version": "b9222"}), "is not for vllm"),
        ("qwen3-4b", "l4", json!({"n_gpu_layers": 3}), "is not for vllm"),
    ];
    for (name, gpu, fields, words) in cases {
        assert_says(&serve(name, gpu, fields).unwrap_err(), words);
    }
}

#[test]
fn each_card_needs_whole_groups_of_a_quantized_matrix() {
    let serve = |name: &str, quantization: &Value, fields| {
        let model = model_from(&config(name, &json!({"quantization_config": quantization}))).unwrap();
        estimate(&model, &job(fields), &Budget::new(Gpu::named("h100").unwrap()))
    };
    // Its experts have 768 inputs, which are six blocks.
    let fp8 = json!({"quant_method": "fp8", "weight_block_size": [128, 128]});
    let on = |gpus: u64, release: &str| {
        serve("qwen3-30b-a3b", &fp8, json!({"gpus": gpus, "engine_version": release}))
    };
    assert_says(&on(4, "0.28").unwrap_err(), "groups of 128 weights, which vLLM refuses; use 2");
    assert!(on(2, "0.28").is_ok() && on(4, "0.29").is_ok());

    let awq = json!({"quant_method": "awq", "bits": 4, "group_size": 128});
    assert!(serve("qwen3-30b-a3b", &awq, json!({"gpus": 4})).is_ok());
    // 896 inputs are seven groups.
    assert_says(&serve("qwen2.5-0.5b", &awq, json!({"gpus": 2})).unwrap_err(), "use 1");
}

#[test]
fn gemma_is_twice_the_size_on_a_card_without_bf16() {
    let [old, new] = ["t4", "l4"].map(|gpu| serve("gemma-2-2b", gpu, json!({})).unwrap());
    assert!(old.notes.contains(&Note::VllmInFp32));
    assert_eq!(old.breakdown.weights_bytes, 2 * new.breakdown.weights_bytes);
}

#[test]
fn graphs_come_off_the_pool_from_0_20_on() {
    let on = |release| {
        serve("qwen3-8b", "h100", json!({"engine_version": release, "gpu_memory_utilization": 0.9}))
    };
    let graphs = on("0.20").unwrap().serving.unwrap().vllm.unwrap().graphs_bytes;
    assert_eq!(pool(on("0.19")) - pool(on("0.20")), graphs);
}

#[test]
fn a_share_beyond_what_is_free_does_not_start_and_is_not_printed() {
    let mut gpu = Gpu::named("rtx-4090").unwrap();
    gpu.taken_bytes = 6144 * MIB;
    gpu.capacity_bytes = gpu.capacity_bytes.map(|all| all - gpu.taken_bytes);
    let serve =
        |fields| estimate(&Model::builtin("qwen3-4b").unwrap(), &job(fields), &Budget::new(gpu.clone()));
    let given = serve(json!({"engine_version": "0.33", "gpu_memory_utilization": 0.92})).unwrap();
    assert!(given.verdict == Verdict::DoesNotFit && given.notes.contains(&Note::UtilizationTooHigh(0.71)));
    assert!(flags(serve(json!({"engine_version": "0.33"}))).ends_with("--gpu-memory-utilization 0.71"));
    // The extensible cache takes what there is.
    assert_eq!(flags(serve(json!({}))), "--max-model-len 4096");
}

#[test]
fn a_recurrent_model_gets_no_more_sequences_than_its_pool_has_blocks() {
    let on_an_h100 = |fields| serve("qwen3.5-35b-a3b", "h100", fields);
    assert!(flags(on_an_h100(json!({}))).ends_with("--max-num-seqs 256"));
    assert_eq!(on_an_h100(json!({"max_num_seqs": 1024})).unwrap().verdict, Verdict::DoesNotFit);
}

#[test]
fn an_encoders_budget_comes_off_the_pool() {
    let [whole, text] =
        [false, true].map(|it| serve("qwen2.5-vl-7b", "l40s", json!({"text_only": it})).unwrap());
    // 65,536 patches, each with the three widths of its MLP.
    assert!(whole.breakdown.activations_bytes - text.breakdown.activations_bytes > 65_536 * 3 * 3420 * 2);
    assert_eq!((whole.breakdown.weights_bytes - text.breakdown.weights_bytes) / MIB, 1290);
}

#[test]
fn a_checkpoints_own_cache_type_counts_unless_the_job_names_one() {
    let quantization = json!({"quant_method": "modelopt", "quant_algo": "FP8", "kv_cache_quant_algo": "FP8"});
    let model = model_from(&config("llama-3.1-8b", &json!({"quantization_config": quantization}))).unwrap();
    let serve = |fields| estimate(&model, &job(fields), &Budget::new(Gpu::named("l40s").unwrap()));
    assert_eq!(serve(json!({})).unwrap().cache_bytes, Some(256 * MIB));
    assert_eq!(serve(json!({"cache_dtype": "16-bit"})).unwrap().cache_bytes, Some(512 * MIB));
    assert!(flags(serve(json!({"cache_dtype": "16-bit"}))).ends_with("--kv-cache-dtype bfloat16"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_verdict_the_need_and_the_pool_agree(
        name in select(&["llama-3.2-3b", "gemma-3-4b", "qwen3.5-0.8b", "gpt-oss-20b"][..]),
        release in select(&["0.16", "0.19", "0.30", "0.36"][..]),
        (gibibytes, seq) in (1..100u64, 1..131_072u64),
        share in proptest::option::of(0.05..=1.0),
    ) {
        let job = job(json!({"engine_version": release, "seq": seq, "gpu_memory_utilization": share}));
        let (model, budget) = (Model::builtin(name).unwrap(), Budget::new(Gpu::with_capacity(gibibytes << 30)));
        let got = estimate(&model, &job, &budget).unwrap();
        let is_too_large = required_bytes(&model, &job, &budget).unwrap() > gibibytes << 30;
        prop_assert_eq!(got.verdict == Verdict::DoesNotFit, is_too_large);
        prop_assert_ne!(got.verdict, Verdict::Tight);
        prop_assert!(is_too_large || got.serving.unwrap().pool_bytes >= got.cache_bytes);
    }
}
