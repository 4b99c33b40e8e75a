//! Fields that are named, read and set at run time.

use memfit_estimate::{Engine, Field, Job, Mode, Model, Naming, Precision, Setting, Settings, Weights};
use serde_json::{Value, json};

use crate::{config, model_from, unlimited};

fn job(fields: Value) -> Result<Job, String> {
    serde_json::from_value(fields).map_err(|error| error.to_string())
}

#[test]
fn a_job_from_json_has_the_defaults_and_spellings_of_the_flags() {
    let served = || Job::new(Mode::Serve).precision(Precision::Bf16);
    let cases = [
        (json!({}), Job::train()),
        (json!({"mode": "serve"}), served()),
        (json!({"engine": "vLLM", "context": "32k"}), served().engine(Engine::Vllm).seq(32_768)),
        (json!({"precision": "bfloat16", "seq": null}), Job::train().precision(Precision::Bf16)),
        (json!({"image": 224}), Job::train().image([224, 224])),
        (json!({"image": [480, 640]}), Job::train().image([480, 640])),
        (json!({"lora-targets": "q_proj, v_proj"}), Job::train().lora_targets(["q_proj", "v_proj"])),
    ];
    for (fields, wanted) in cases {
        assert_eq!(job(fields), Ok(wanted));
    }
}

#[test]
fn a_misspelt_field_or_a_bad_value_is_refused_by_name() {
    let cases = [
        (json!({"chekpointing": true}), "the nearest is checkpointing"),
        (json!({"batch_size": 8}), "the nearest is batch"),
        (json!({"crop": 8}), "unknown field \"crop\""),
        (json!({"batch": -1}), "`batch` is \"-1\": give a positive whole number"),
        (json!({"padded": "maybe"}), "`padded` is \"maybe\": give true or false"),
        (json!({"precision": "bf17"}), "the nearest is bf16"),
    ];
    for (fields, words) in cases {
        let error = job(fields).unwrap_err();
        assert!(error.contains(words), "{words:?} is not in: {error}");
    }
}

#[test]
fn a_served_model_keeps_its_checkpoints_precision_unless_the_engine_narrows_it() {
    let precision = |stored: &str, given: Value| {
        let model = model_from(&config("smollm2-135m", &json!({"dtype": stored}))).unwrap();
        serde_json::from_value::<Settings>(given).unwrap().job_for(&model).precision
    };
    assert_eq!(precision("float16", json!({"mode": "serve"})), Precision::Fp16);
    assert_eq!(precision("float32", json!({"mode": "serve"})), Precision::Fp32);
    assert_eq!(precision("float32", json!({"engine": "vllm"})), Precision::Bf16);
    assert_eq!(precision("float16", json!({})), Precision::Fp32);
}

#[test]
fn fields_are_renamed_and_text_from_a_file_is_not() {
    struct Shouted;
    impl Naming for Shouted {
        fn field(&self, field: Field) -> String {
            field.name().to_uppercase()
        }
    }
    let given = Settings::from_iter([Setting::LoraTargets(vec!["c_attn".to_owned()])]);
    let model = Model::builtin("gpt2").unwrap();
    let error = unlimited(&model, &given.job_for(&model)).unwrap_err();
    assert_eq!(error.message().worded(&Shouted), "LORA_TARGETS needs a rank; add LORA_RANK 16, for example");

    let error = Weights::shards_in_index(&b"{}"[..]).unwrap_err();
    assert!(error.message().worded(&Shouted).contains("missing field `weight_map`"), "{error}");
}
