//! Serving from a config: parameters, caches, engines and packed checkpoints.

use memfit_estimate::{CacheDtype, Engine, Error, Estimate, Job, Mode, Model, Precision};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::properties::odd_value;
use crate::{MIB, assert_says, config, model_from, unlimited};

pub(crate) fn rows() -> Vec<Value> {
    include_str!("data/caches.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn serve(name: &str, changes: &Value, job: &Job) -> Estimate {
    unlimited(&model_from(&config(name, changes)).unwrap(), job).unwrap()
}

fn job(seq: u64) -> Job {
    Job::new(Mode::Serve).seq(seq)
}

/// Each row is a small model that transformers built, and the cache that it held after one sequence in bf16.
#[test]
fn parameters_and_caches_are_those_of_transformers() {
    let wrong = |row: &Value| {
        let model = model_from(row["config"].as_object().unwrap()).unwrap();
        let got = unlimited(&model, &job(row["seq"].as_u64().unwrap_or(8))).unwrap();
        let (got, want) = (
            (got.params, got.cache_bytes),
            (row["params"].as_u64().unwrap(), row["cache_bytes"].as_u64().or(Some(0))),
        );
        (got != want).then(|| format!("{got:?} for {want:?}: {}", row["config"]))
    };
    assert_eq!(rows().iter().filter_map(wrong).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_family_whose_activations_are_not_described_says_so() {
    let config = json!({"model_type": "starcoder2", "hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2,
        "num_attention_heads": 4});
    let model = model_from(config.as_object().unwrap()).unwrap();
    assert!(model.needs_recording(None));
    for mode in [Mode::Infer, Mode::Train] {
        let got = unlimited(&model, &Job::new(mode)).unwrap();
        assert!(got.lower_bound && got.not_modelled[0].what.to_string().starts_with("the activations of"));
    }
}

#[test]
fn the_longest_context_follows_rope_scaling() {
    let rope = |kind: &str| json!({"rope_type": kind, "factor": 4, "original_max_position_embeddings": 1000});
    let cases = [
        ("qwen2.5-0.5b", "rope_scaling", rope("yarn"), 4000),
        ("qwen2.5-0.5b", "rope_parameters", rope("yarn"), 4000),
        ("qwen2.5-0.5b", "rope_parameters", json!({"full_attention": rope("yarn")}), 4000),
        ("qwen2.5-0.5b", "rope_scaling", json!({"type": "linear", "factor": 2.5}), 5000),
        ("qwen2.5-0.5b", "rope_scaling", json!({"type": "yarn", "factor": 3}), 6000),
        ("qwen2.5-0.5b", "rope_parameters", json!({"rope_type": "default"}), 2000),
        ("llama-3.2-1b", "rope_scaling", rope("llama3"), 2000),
        ("phi-3-mini", "rope_scaling", rope("longrope"), 2000),
        ("gemma-3-1b", "rope_scaling", rope("linear"), 2000),
    ];
    for (name, field, rope, most) in cases {
        let model =
            model_from(&config(name, &json!({"max_position_embeddings": 2000, field: rope}))).unwrap();
        let vllm = |seq| unlimited(&model, &job(seq).engine(Engine::Vllm));
        assert_eq!(vllm(most).unwrap().serving.unwrap().context_limit, Some(most), "{name}: {rope}");
        assert_says(&vllm(most + 1).unwrap_err(), &format!("use {most} or less"));
    }
}

#[test]
fn more_sequences_than_llama_cpp_starts_with_are_refused() {
    let model = Model::builtin("qwen2.5-0.5b").unwrap();
    let serve = |engine, batch| unlimited(&model, &job(256).engine(engine).batch(batch));
    assert!(serve(Engine::LlamaCpp, 256).is_ok());
    assert!(serve(Engine::Vllm, 257).is_ok());
    assert_says(&serve(Engine::LlamaCpp, 257).unwrap_err(), "use 256 or fewer");
}

#[test]
fn an_unknown_family_has_advice_for_every_mode() {
    let error = model_from(json!({"model_type": "bloom"}).as_object().unwrap()).unwrap_err();
    assert_says(&error, "can be recorded");
    assert_says(&error, "`mode` serve");
}

#[test]
fn transformers_needs_what_its_generation_does() {
    for name in ["llama-3.2-1b", "gemma-3-1b"] {
        let generate = Job::new(Mode::Generate).seq(6000).batch(2).new_tokens(1).precision(Precision::Bf16);
        let [served, generated] =
            [job(6000).batch(2), generate].map(|job| serve(name, &Value::Null, &job).peak_allocated_bytes);
        assert!(served.abs_diff(generated) < generated / 100, "{name}: {served} for {generated}");
    }
}

#[test]
fn each_engine_lays_windows_out_in_its_own_way() {
    // Gemma 3 1B has 4 full layers and 22 with a window of 512, at 1 KiB a token. vLLM pads those to six groups of 4.
    let slots =
        |engine| serve("gemma-3-1b", &Value::Null, &job(10_000).engine(engine)).cache_bytes.unwrap() / 1024;
    assert_eq!(slots(Engine::Transformers), 4 * 10_000 + 22 * 511);
    assert_eq!(slots(Engine::Vllm), 4 * 10_048 + 24 * (4608 + 64));
    assert_eq!(slots(Engine::LlamaCpp), 4 * 10_240 + 22 * 1024);
}

#[test]
fn cards_beyond_the_key_heads_hold_copies() {
    let cache = |gpus| {
        serve("llama-3.1-8b", &Value::Null, &job(32_768).engine(Engine::Vllm).gpus(gpus)).cache_bytes.unwrap()
            / MIB
    };
    assert_eq!([1, 2, 8, 16].map(cache), [4096, 2048, 512, 512]);
    let model = Model::builtin("llama-3.1-8b").unwrap();
    assert_says(
        &unlimited(&Model::builtin("qwen2.5-7b").unwrap(), &job(8).gpus(8)).unwrap_err(),
        "use one of 1, 2, 4",
    );
    assert_eq!(
        unlimited(&model, &job(8).cache_dtype(CacheDtype::Fp8)).unwrap().job.engine,
        Some(Engine::Vllm)
    );
    assert_says(
        &unlimited(&model, &job(8).engine(Engine::Vllm).cache_dtype(CacheDtype::Q4_0)).unwrap_err(),
        "vLLM has fp8",
    );
}

#[test]
fn packed_weights_have_their_scales_and_leave_the_rest_alone() {
    // One layer with seven matrices of 1024 by 1024.
    let bytes = |packing: Value| {
        let changes = json!({"hidden_size": 1024, "intermediate_size": 1024, "num_hidden_layers": 1, "num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 128, "quantization_config": packing});
        let got = serve("llama-2-7b", &changes, &job(8));
        assert_eq!(got.not_modelled, []);
        got.serving.unwrap().weights_bytes
    };
    let rest = bytes(Value::Null) - 14 * MIB;
    let cases = [
        (
            json!({"quant_method": "awq", "bits": 4, "group_size": 128}),
            7 * (MIB / 2 + 8 * 1024 * 2 + 8 * 512),
        ),
        (
            json!({"quant_method": "gptq", "bits": 8, "group_size": -1}),
            7 * (MIB + 1024 * 2 + 1024 + 1024 * 4),
        ),
        (json!({"quant_method": "fp8", "weight_block_size": [128, 128]}), 7 * (MIB + 64 * 4)),
        (
            json!({"quant_method": "fp8", "modules_to_not_convert": ["model.layers.*.self_attn", "mlp.gate", "model.layers.1.mlp"]}),
            8 * MIB + 3 * (MIB + 4),
        ),
        (json!({"quant_method": "bitsandbytes", "load_in_8bit": true}), 7 * (MIB + 4096)),
        (
            json!({"quant_method": "bitsandbytes", "bnb_4bit_use_double_quant": true}),
            7 * (MIB / 2 + 16_384 + 256),
        ),
        (json!({"quant_method": "mxfp4"}), 14 * MIB),
        (json!({"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["lm_head"]}), 7 * (MIB + 4)),
        (
            json!({"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["model.layers.0.self_attn*"]}),
            8 * MIB + 3 * (MIB / 2 + MIB / 16),
        ),
        (
            json!({"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", "quantized_layers": {
                "model.layers.0.mlp.up_proj": {"quant_algo": "W4A16_NVFP4", "group_size": 16},
                "model.layers.0.self_attn.q_proj": {"quant_algo": "FP8"},
            }}),
            10 * MIB + (MIB / 2 + MIB / 16) + (MIB + 4),
        ),
        (
            json!({"quant_method": "auto-round", "bits": 4, "group_size": 128, "sym": true, "data_type": "int",
            "packing_format": "auto_round:auto_gptq", "block_name_to_quantize": "model.layers", "extra_config": {
                "model.layers.0.mlp.down_proj": {"bits": 16, "data_type": "fp"},
                ".*self_attn.*": {"bits": 8},
            }}),
            2 * MIB + 2 * (MIB / 2 + 8 * 1024 * 2 + 8 * 512) + 4 * (MIB + 8 * 1024 * 3),
        ),
    ];
    for (packing, want) in cases {
        assert_eq!(bytes(packing.clone()) - rest, want, "{packing}");
    }
    let experts = |packing| {
        serve("mixtral-8x7b", &json!({"quantization_config": packing}), &job(8))
            .serving
            .unwrap()
            .weights_bytes
    };
    assert_eq!(
        experts(Value::Null) - experts(json!({"quant_method": "mxfp4"})),
        32 * 8 * 3 * 4096 * 14_336 * (64 - 17) / 32
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn fuzz_odd_fields_of_any_family_get_an_answer_or_an_error(
        mut row in select(rows()),
        changes in prop::collection::vec((any::<[prop::sample::Index; 2]>(), odd_value()), 0..5),
        (engine, seq, batch) in (select(Engine::ALL), 1..1u64 << 24, 1..1u64 << 24),
    ) {
        for ([outer, inner], value) in changes {
            let pick = |object: &Value, index: prop::sample::Index| object.as_object()?.keys().nth(index.index(object.as_object()?.len().max(1))).cloned();
            let field = pick(&row["config"], outer).unwrap();
            let place = &mut row["config"][field];
            match pick(place, inner) {
                Some(field) => place[field] = value,
                None => *place = value,
            }
        }
        match model_from(row["config"].as_object().unwrap()).and_then(|model| unlimited(&model, &job(seq).batch(batch).engine(engine))) {
            // vLLM needs only one sequence's cache, and llama.cpp keeps the embeddings on the host.
            Ok(got) if engine != Engine::Transformers => prop_assert!(got.peak_allocated_bytes >= got.cache_bytes.unwrap() / batch),
            Ok(got) => prop_assert!(got.peak_allocated_bytes >= got.cache_bytes.unwrap() + 2 * got.params),
            Err(error) => prop_assert!(!matches!(error, Error::Read(_)) && error.to_string().contains([';', '(', '"']), "{error}"),
        }
    }
}
