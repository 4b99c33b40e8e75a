//! Each key of a `quantization_config` is in the size, or is a gap.

use memfit_estimate::Effect::{self, Either, Less, More};
use memfit_estimate::{
    Budget, CacheDtype, Engine, EngineVersion, Estimate, Evidence, Gpu, Job, Mode, Model, Note, Precision,
    Quantization, Verdict, estimate,
};
use serde_json::{Value, json};

use crate::{MIB, config, model_from, unlimited};

/// One matrix of 1024 by 1024: in 16 bits, and as GPTQ has it with groups of 128.
const PLAIN: u64 = 2 * MIB;
const GPTQ_4: u64 = MIB / 2 + 8 * 1024 * 2 + 8 * 512 + 4096;
const GPTQ_8: u64 = MIB + 8 * 1024 * 2 + 8 * 1024 + 4096;

/// Two layers, in which every matrix is 1024 by 1024. So are the embeddings and the head.
fn model(changes: Value) -> Model {
    let mut fields = json!({
        "model_type": "llama", "hidden_size": 1024, "intermediate_size": 1024, "num_hidden_layers": 2,
        "num_attention_heads": 8, "num_key_value_heads": 8, "vocab_size": 1024,
    });
    fields.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    model_from(fields.as_object().unwrap()).unwrap()
}

fn quantized(section: &Value) -> Model {
    model(json!({"quantization_config": section}))
}

/// The last release that reads bitsandbytes' checkpoints too.
fn vllm() -> Job {
    Job::new(Mode::Serve).engine(Engine::Vllm).engine_version(EngineVersion::Vllm(27)).seq(64)
}

fn effects(got: &Estimate) -> Vec<Effect> {
    got.not_modelled.iter().map(|gap| gap.effect).collect()
}

fn weights(model: &Model) -> u64 {
    unlimited(model, &vllm()).unwrap().serving.unwrap().weights_bytes
}

fn gptq(key: &str, value: Value) -> Value {
    json!({"quant_method": "gptq", "bits": 4, "group_size": 128, "damp_percent": 0.1, "sym": true, key: value})
}

fn groups(groups: Value) -> Value {
    json!({"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ["lm_head"], "transform_config": {}})
}

#[test]
fn keys_that_choose_layers_and_schemes_are_in_the_size() {
    let bytes = json!({"num_bits": 8, "type": "float", "strategy": "block", "block_structure": [128, 128]});
    let nvfp4 = json!({"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16});
    let mixed = groups(json!({
        "group_0": {"targets": ["Linear"], "weights": bytes},
        "group_1": {"targets": ["re:.*mlp\\.(up|gate)_proj$"], "weights": nvfp4},
    }));
    // The 14 matrices of the layers, and the head.
    let cases = [
        (gptq("dynamic", json!({"-:.*attn.*": {}, "lm_head": {}})), 6 * GPTQ_4 + 9 * PLAIN),
        (gptq("dynamic", json!({"-:attn": {}})), 14 * GPTQ_4 + PLAIN),
        (
            gptq("dynamic", json!({r"+:model\.layers\.1\..*": {"bits": 8}, r"-:.*\d\.mlp": {}})),
            4 * (GPTQ_4 + GPTQ_8) + 7 * PLAIN,
        ),
        (gptq("lm_head", json!(true)), 15 * GPTQ_4),
        (
            gptq("modules_in_block_to_quantize", json!([["self_attn.q_proj"], ["mlp.up_proj"]])),
            4 * GPTQ_4 + 11 * PLAIN,
        ),
        (
            gptq("modules_to_not_convert", json!(["mtp.layers.0", "mtp*", "merger", "mlp.gate"])),
            14 * GPTQ_4 + PLAIN,
        ),
        (
            gptq("ignore", json!(["re:.*layers\\.[01]\\.mlp\\.(up|down)_proj", "*.o_proj"])),
            8 * GPTQ_4 + 7 * PLAIN,
        ),
        (mixed, 10 * (MIB + 64 * 4) + 4 * (MIB / 2 + MIB / 16) + PLAIN),
        (json!({"load_in_4bit": true}), 14 * (MIB / 2 + MIB / 16) + PLAIN),
    ];
    let rest = weights(&model(json!({}))) - 15 * PLAIN;
    for (section, want) in cases {
        let got = unlimited(&quantized(&section), &vllm()).unwrap();
        assert_eq!((effects(&got), got.serving.unwrap().weights_bytes - rest), (vec![], want), "{section}");
    }
}

#[test]
fn experts_go_by_the_names_in_their_checkpoint() {
    let mixtral = |section: Value| {
        model(json!({"model_type": "mixtral", "num_local_experts": 4, "quantization_config": section}))
    };
    let saved = |section: Value| weights(&mixtral(Value::Null)) - weights(&mixtral(section));
    // Eight matrices of attention, and eight experts whose first two matrices are one, with one index.
    let (attention, up, down) =
        (8 * (PLAIN - GPTQ_4), 8 * (2 * (PLAIN - GPTQ_4) + 4096), 8 * (PLAIN - GPTQ_4));
    assert_eq!(saved(gptq("ignore", json!(["re:.*gate"]))), attention + up + down);
    assert_eq!(saved(gptq("ignore", json!([r"re:.*experts\.\d+\.w2"]))), attention + up);
    assert_eq!(saved(json!({"quant_method": "bitsandbytes", "load_in_8bit": true})), 8 * (MIB - 4096));
    let one_expert = mixtral(gptq("ignore", json!(["model.layers.0.block_sparse_moe.experts.3.w1"])));
    assert_eq!(effects(&unlimited(&one_expert, &vllm()).unwrap()), [Either]);
}

#[test]
fn what_cannot_be_followed_is_a_gap_that_the_files_would_settle() {
    let weights = json!({"num_bits": 8});
    let mut sparse = groups(json!({"a": {"targets": ["Linear"], "weights": weights}}));
    sparse["sparsity_config"] = json!({"format": "sparse-24-bitmask"});
    let cases = [
        (quantized(&gptq("of_next_year", json!(3))), "\"of_next_year\""),
        (quantized(&gptq("checkpoint_format", json!("bitblas"))), "\"checkpoint_format\""),
        (quantized(&gptq("dynamic", json!({"-:(?!.*mlp).*": {}}))), "(?!.*mlp)"),
        (quantized(&gptq("dynamic", json!({".*mlp": {"bits": 8}, ".*up_proj": {"bits": 2}}))), "same layer"),
        (quantized(&json!({"quant_method": "fp8", "expert_dtype": "fp4"})), "\"expert_dtype\""),
        (
            quantized(&gptq("dynamic", (0..2000).map(|layer| (layer.to_string(), json!({}))).collect())),
            "\"dynamic\"",
        ),
        (quantized(&sparse), "\"sparsity_config\""),
        (quantized(&groups(json!({"W4A16": ["Linear"]}))), "\"W4A16\""),
        (quantized(&groups(json!({"a": {"targets": ["Embedding"], "weights": weights}}))), "\"Embedding\""),
        (quantized(&json!({"quant_method": "modelopt", "quant_algo": "NVFP2"})), "\"quant_algo\""),
        (model(json!({"quantization": {"bits": 4, "group_size": 64}})), "(mlx)"),
        (model(json!({"text_config": {"quantization_config": {"quant_method": "aqlm"}}})), "(aqlm)"),
        (
            model(json!({}))
                .with_quantization_file(&br#"{"quantization": {"quant_algo": "W4A8_AWQ"}}"#[..])
                .unwrap(),
            "\"quant_algo\"",
        ),
    ];
    for (model, words) in cases {
        let gaps = unlimited(&model, &vllm()).unwrap().not_modelled;
        let [gap] = &gaps[..] else { panic!("{words}: {gaps:?}") };
        assert!(
            gap.what.to_string().contains(words)
                && gap.effect == Either
                && gap.settled_by == Evidence::WeightsFiles,
            "{gap:?}"
        );
    }
}

#[test]
fn a_quantized_cache_is_a_gap_until_the_job_names_a_type() {
    let model = quantized(&json!({"quant_method": "fp8", "kv_cache_scheme": {"num_bits": 8}}));
    assert_eq!(effects(&unlimited(&model, &vllm()).unwrap()), [Less]);
    assert_eq!(effects(&unlimited(&model, &vllm().cache_dtype(CacheDtype::Fp8)).unwrap()), []);
}

#[test]
fn transformers_dequantizes_some_checkpoints() {
    let served = |section: &Value, card: &str| {
        let budget = Budget::new(Gpu::named(card).unwrap());
        effects(&estimate(&quantized(section), &Job::new(Mode::Serve).seq(64), &budget).unwrap())
    };
    let fp8 = json!({"quant_method": "fp8"});
    assert_eq!([served(&fp8, "rtx-3090"), served(&fp8, "rtx-4090")], [vec![More], vec![]]);
    assert_eq!(served(&groups(json!({"a": {"weights": {"num_bits": 8}}})), "rtx-4090"), [More]);
}

#[test]
fn a_checkpoint_has_the_same_weights_in_every_mode() {
    let nf4 =
        json!({"quant_method": "bitsandbytes", "load_in_4bit": true, "bnb_4bit_use_double_quant": true});
    let mut in_part = nf4.clone();
    in_part["llm_int8_skip_modules"] = json!(["model.layers.1.mlp"]);
    // Rank 1 on one matrix in each layer.
    let lora = Job::train().lora_rank(1).lora_targets(["q_proj"]);
    for section in [nf4, in_part, gptq("desc_act", json!(false)), json!({"quant_method": "fp8"})] {
        let model = quantized(&section);
        // vLLM counts its table of rotations among the weights: 128 values for each of 2,048 positions.
        let served = weights(&model) - 2048 * 128 * 2;
        for job in [lora.clone(), Job::new(Mode::Infer), Job::new(Mode::Generate)] {
            let got = unlimited(&model, &job.precision(Precision::Bf16).seq(1024)).unwrap();
            // Only bitsandbytes' kernels are modelled.
            assert_eq!(got.lower_bound, section["quant_method"] != "bitsandbytes", "{section}");
            // The allocator rounds, and there are small tables and buffers.
            let extra = got.breakdown.weights_bytes - served;
            assert!(extra < 64 << 10, "{extra} more in {}: {section}", got.job.mode);
        }
    }
}

#[test]
fn qlora_needs_the_same_from_a_4_bit_checkpoint_as_when_it_quantizes_on_loading() {
    let nf4 = json!({
        "quant_method": "bitsandbytes", "load_in_4bit": true, "bnb_4bit_use_double_quant": true,
        "bnb_4bit_compute_dtype": "bfloat16",
    });
    let lora = Job::train().seq(512).precision(Precision::Bf16).lora_rank(8);
    let on_loading = unlimited(&model(json!({})), &lora.clone().quantize(Quantization::Nf4)).unwrap();
    let prequantized = unlimited(&quantized(&nf4), &lora).unwrap();
    assert_eq!(prequantized.breakdown, on_loading.breakdown);
}

#[test]
fn a_yes_on_kernels_that_are_not_modelled_needs_room_for_unquantized_weights() {
    let checkpoint = json!({"quantization_config": gptq("desc_act", json!(false))});
    let model = model_from(&config("llama-3.1-8b", &checkpoint)).unwrap();
    let job = Job::train().precision(Precision::Bf16).lora_rank(16).checkpointing(true);
    let on = |gib: u64| estimate(&model, &job, &Budget::new(Gpu::with_capacity(gib << 30))).unwrap();
    assert_eq!(
        [6, 12, 24].map(|gib| on(gib).verdict),
        [Verdict::DoesNotFit, Verdict::Unknown, Verdict::Fits]
    );
    assert_eq!(effects(&on(12)), [More]);
    assert!(on(24).notes.contains(&Note::QuantizedKernels("gptq".to_owned())));
}

#[test]
fn the_room_for_unquantized_weights_includes_autocasts_copies() {
    let checkpoint = json!({"quantization_config": gptq("desc_act", json!(false))});
    let model = model_from(&config("qwen3-8b", &checkpoint)).unwrap();
    let job = Job::new(Mode::Infer).precision(Precision::AmpBf16).seq(128);
    let got = estimate(&model, &job, &Budget::new(Gpu::named("a100-40gb").unwrap())).unwrap();
    assert_eq!(got.verdict, Verdict::Unknown);
}

#[test]
fn a_card_without_fp8_kernels_holds_the_weights_dequantized() {
    let model = quantized(&json!({"quant_method": "fp8"}));
    let job = Job::new(Mode::Infer).precision(Precision::Bf16).seq(8);
    let on = |card| {
        estimate(&model, &job, &Budget::new(Gpu::named(card).unwrap())).unwrap().breakdown.weights_bytes
    };
    assert_eq!((on("rtx-3090") - on("rtx-4090")).div_ceil(MIB), 14);
}

#[test]
fn layers_that_transformers_keeps_in_fp32_are_not_quantized() {
    let saved = |changes: Value| {
        let weights = |changes: &Value| {
            let model = model_from(&config("t5-small", changes)).unwrap();
            unlimited(&model, &Job::new(Mode::Serve).seq(8)).unwrap().serving.unwrap().weights_bytes
        };
        weights(&json!({})) - weights(&changes)
    };
    // Of each feed-forward's two matrices only `wi` is, beside the 18 attention blocks.
    let values = 12 * 512 * 2048 + 18 * 4 * 512 * 512;
    assert_eq!(
        saved(json!({"quantization_config": {"load_in_4bit": true}})),
        2 * values - values / 2 - values / 16
    );
}

#[test]
fn training_every_weight_starts_from_the_unquantized_model() {
    let job = Job::train().seq(64);
    let got = unlimited(&quantized(&gptq("desc_act", json!(false))), &job).unwrap();
    assert_eq!(got.breakdown, unlimited(&model(json!({})), &job).unwrap().breakdown);
    assert!(got.notes.contains(&Note::TrainedUnquantized("gptq".to_owned())));
}
