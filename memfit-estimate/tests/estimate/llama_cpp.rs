//! llama.cpp: sizes from a config, where layers go, and the best split.

use memfit_estimate::{
    Budget, Buffers, Error, Estimate, Gpu, GpuLayers, Job, Model, Note, Verdict, estimate,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{MIB, assert_says, unlimited};

fn job(mut fields: Value) -> Job {
    fields["engine"] = "llama.cpp".into();
    serde_json::from_value(fields).unwrap()
}

fn serve(name: &str, gpu: &str, fields: Value) -> Result<Estimate, Error> {
    estimate(&Model::builtin(name).unwrap(), &job(fields), &Budget::new(Gpu::named(gpu).unwrap()))
}

/// Each row has the MiB that `llama-quantize` b9222 makes of a built-in model, for each type.
#[test]
fn sizes_from_a_config_are_those_of_llama_quantize() {
    for line in include_str!("data/quantized_ggufs.jsonl").lines() {
        let row: Value = serde_json::from_str(line).unwrap();
        let model = Model::builtin(row["model"].as_str().unwrap()).unwrap();
        for (kind, want) in row["mib"].as_object().unwrap() {
            let on_host = unlimited(&model, &job(json!({"quantize": kind, "n_gpu_layers": 0}))).unwrap();
            let got = on_host.serving.unwrap().llama_cpp.unwrap().host.weights_bytes as f64 / MIB as f64;
            assert!((got / want.as_f64().unwrap() - 1.0).abs() < 0.001, "{} as {kind}: {got}", row["model"]);
        }
    }
}

#[test]
fn experts_go_to_the_host_before_layers_do() {
    let split = |name, gpu| {
        let got = serve(name, gpu, json!({"quantize": "q4_k_m"})).unwrap();
        assert_eq!(got.verdict, Verdict::DoesNotFit);
        got.best_split().map(|split| (split.n_gpu_layers, split.n_cpu_moe))
    };
    assert_eq!(split("qwen3-30b-a3b", "rtx-3060"), Some((49, 21)));
    assert_eq!(split("llama-3.1-70b", "rtx-3090"), Some((43, 0)));
    assert!(serve("qwen3-32b", "rtx-4090", json!({"quantize": "q4_k_m"})).unwrap().best_split().is_none());
}

#[test]
fn cards_get_other_counts_of_layers_where_equal_ones_do_not_fit() {
    let layers = |fields| {
        let got = serve("qwen3-30b-a3b", "rtx-3060", fields).unwrap();
        let serving = got.serving.unwrap();
        let counts: Vec<u64> = serving.llama_cpp.unwrap().cards.iter().map(|card| card.layers).collect();
        assert!(serving.engine_flags.contains(&format!("{},{}", counts[0], counts[1])));
        counts
    };
    assert_eq!(layers(json!({"quantize": "q4_k_m", "gpus": 2})), [25, 24]);
    // The first layers are light without their experts.
    assert!(layers(json!({"quantize": "q8_0", "gpus": 2, "n_cpu_moe": 18}))[0] > 30);
}

#[test]
fn a_quantized_cache_needs_one_layer_in_16_bits() {
    let compute = |dtype| {
        let fields = json!({"seq": 32_768, "batch": 14, "cache_dtype": dtype});
        unlimited(&Model::builtin("llama-3.1-8b").unwrap(), &job(fields)).unwrap().breakdown.activations_bytes
            / MIB
    };
    assert!(compute("16-bit") < 200 && (1792..1992).contains(&compute("q8_0")));
}

#[test]
fn a_slot_stops_at_the_models_own_context() {
    let notes = |seq: u64| serve("qwen3-8b", "h100", json!({"seq": seq})).unwrap().notes;
    let capped = Note::SlotsCapped(40_960);
    assert!(notes(98_304).contains(&capped) && !notes(40_960).contains(&capped));
}

#[test]
fn what_it_would_refuse_is_refused() {
    let cases = [
        ("qwen3-4b", json!({"cache_dtype": "q8_0", "attention": "eager"}), "needs flash attention"),
        ("qwen3-4b", json!({"gpus": 2, "parallel": "tensor"}), "can only be layer"),
        ("qwen3-4b", json!({"gpus": 17}), "use 16 or fewer"),
        ("qwen3-4b", json!({"n_cpu_moe": 4}), "this has none"),
        ("qwen3-4b", json!({"quantize": "nf4"}), "such as q4_k_m"),
        ("qwen3-4b", json!({"max_num_seqs": 4}), "is not for llama.cpp"),
    ];
    for (name, fields, words) in cases {
        assert_says(&serve(name, "l4", fields).unwrap_err(), words);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_split_loses_a_byte_and_the_best_one_fits(
        name in select(&["llama-3.1-8b", "qwen3-30b-a3b", "qwen3.5-35b-a3b"][..]),
        (gibibytes, gpus, layers, n_cpu_moe) in (2..30u64, 1..5u64, 0..60u64, 0..60u64),
    ) {
        let model = Model::builtin(name).unwrap();
        let budget = Budget::new(Gpu::with_capacity(gibibytes << 30));
        let whole = job(json!({"quantize": "q4_k_m", "gpus": gpus}));
        let serve = |layers, n_cpu_moe| {
            let experts = if name.contains("a3b") { n_cpu_moe } else { 0 };
            estimate(&model, &whole.clone().n_gpu_layers(GpuLayers::Last(layers)).n_cpu_moe(experts), &budget).unwrap()
        };
        let held = |got: &Estimate| {
            let placed = got.serving.as_ref().and_then(|it| it.llama_cpp.as_ref()).unwrap();
            placed.cards.iter().chain([&placed.host]).map(|it: &Buffers| it.weights_bytes + it.cache_bytes).sum::<u64>()
        };
        let got = serve(layers, n_cpu_moe);
        prop_assert_eq!(held(&got), held(&serve(0, 0)));
        if let Some(best) = got.best_split() {
            let there = serve(best.n_gpu_layers, best.n_cpu_moe);
            prop_assert_eq!((there.verdict, there.host_bytes), (Verdict::Fits, Some(best.host_bytes)));
            prop_assert!(there.best_split().is_none());
        }
    }
}
