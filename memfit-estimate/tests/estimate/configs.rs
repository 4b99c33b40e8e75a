//! Configs as people save them, and as they go wrong.

use memfit_estimate::{Head, Job, Model};
use serde_json::{Value, json};

use crate::{assert_says, config, model_from, unlimited};

const TINY: &str = r#"{
  "model_type": "llama", "vocab_size": 100, "hidden_size": 64, "intermediate_size": 128,
  "num_hidden_layers": 2, "num_attention_heads": 4, "tie_word_embeddings": true, "note": "a \"NaN\" in café"
}"#;
/// The table, then for each layer attention, the MLP and two norms, then the last norm.
const TINY_PARAMS: u64 = 100 * 64 + 2 * (4 * 64 * 64 + 3 * 64 * 128 + 2 * 64) + 64;

#[test]
fn every_way_of_saving_a_config_gives_the_same_model() {
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{TINY}").encode_utf16().flat_map(bytes).collect();
    let files: [Vec<u8>; 8] = [
        TINY.into(),
        format!("\u{feff}{TINY}").into(),
        TINY.replace('\n', "\r\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        TINY.replace("64,", "64.0,").replace("128", "\"128\"").replace("true", "\"True\"").into(),
        TINY.replace('}', r#", "limits": [-Infinity, Infinity, NaN]}"#).into(),
        TINY.replace('}', r#", "head_dim": null, "num_key_value_heads": null, "attention_dropout": null}"#)
            .into(),
    ];
    for (index, file) in files.iter().enumerate() {
        assert_eq!(Model::from_config(file.as_slice()).unwrap().params(), TINY_PARAMS, "file {index}");
    }
}

#[test]
fn a_file_in_another_encoding_is_refused_for_that() {
    let latin_1: Vec<u8> = TINY.chars().map(|c| c as u8).collect();
    let utf_16_without_mark = TINY.replace('é', "e").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let utf_32 = format!("\u{feff}{TINY}").chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
    for file in [latin_1, utf_16_without_mark, utf_32] {
        assert_says(&Model::from_config(file.as_slice()).unwrap_err(), "Save it as UTF-8");
    }
}

#[test]
fn a_file_that_is_no_config_is_named_for_what_it_is() {
    let deep = "[".repeat(100_000);
    let cases = [
        ("", "empty"),
        ("<!DOCTYPE html><html>", "web page"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("GGUF\x03\0\0\0", "binary"),
        (&TINY[..40], "cut short at line 2"),
        ("{\n\"a\": 1,\n}", "line 3"),
        ("[1]", "not an object"),
        (&deep, "broken"),
        (
            r#"{"base_model_name_or_path": "org/base", "r": 8}"#,
            "give its base model, org/base, with `lora_rank` 8",
        ),
    ];
    for (text, words) in cases {
        assert_says(&Model::from_config(text.as_bytes()).unwrap_err(), words);
    }
    assert_says(&Model::from_config(std::io::repeat(b' ')).unwrap_err(), "larger than 8 MiB");
}

#[test]
fn a_bad_field_is_named_with_its_value() {
    let cases = [
        ("llama-2-7b", json!({"model_type": null}), "\"model_type\" is missing"),
        ("llama-2-7b", json!({"model_type": "lama"}), "the nearest is llama"),
        ("llama-2-7b", json!({"model_type": "bloom"}), "unknown model family \"bloom\""),
        ("llama-2-7b", json!({"hidden_size": null}), "\"hidden_size\" is missing"),
        ("llama-2-7b", json!({"hidden_size": null, "hiden_size": 64}), "\"hiden_size\" a misspelling"),
        (
            "llama-2-7b",
            json!({"hidden_size": "big"}),
            "\"hidden_size\" is \"big\"; it must be a whole number",
        ),
        ("llama-2-7b", json!({"hidden_size": 4096.5}), "\"hidden_size\" is 4096.5"),
        ("llama-2-7b", json!({"vocab_size": -1}), "\"vocab_size\" is -1"),
        ("llama-2-7b", json!({"num_hidden_layers": 1e9}), "from 1 to 1024"),
        ("llama-2-7b", json!({"num_attention_heads": 0}), "\"num_attention_heads\" is 0"),
        ("llama-2-7b", json!({"num_key_value_heads": 5}), "must divide the 32 attention heads"),
        ("llama-2-7b", json!({"head_dim": 7}), "even number"),
        ("llama-2-7b", json!({"tie_word_embeddings": "perhaps"}), "true or false"),
        ("llama-2-7b", json!({"hidden_act": "sillu"}), "the nearest is silu"),
        ("gpt2", json!({"n_head": 7}), "\"n_head\" is 7; it must divide the hidden size"),
        ("gpt2", json!({"attn_pdrop": 10}), "from 0 to 1"),
        ("gpt2", json!({"add_cross_attention": 3}), "true or false"),
        ("gemma-2-2b", json!({"layer_types": ["full_attention"]}), "each of the 26 layers"),
        ("gemma-2-2b", json!({"sliding_window": null}), "\"sliding_window\" is off"),
        (
            "qwen3-8b",
            json!({"num_hidden_layers": 1, "layer_types": ["linear_attention"]}),
            "\"linear_attention\"",
        ),
    ];
    for (name, changes, words) in cases {
        assert_says(&model_from(&config(name, &changes)).unwrap_err(), words);
    }
}

#[test]
fn omitted_sizes_take_the_familys_own_defaults_and_are_noted() {
    // Gemma-3-4B's text model, of which transformers counts 3,880,263,168 parameters.
    let sizes = json!({"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34});
    let of_family = |family: &str| {
        let mut config = sizes.as_object().unwrap().clone();
        config.insert("model_type".into(), Value::from(family));
        model_from(&config).unwrap()
    };
    assert_eq!(of_family("gemma3_text").params(), 3_880_263_168);
    let notes = |family| {
        unlimited(&of_family(family), &Job::train())
            .unwrap()
            .notes
            .iter()
            .map(ToString::to_string)
            .collect::<String>()
    };
    assert!(notes("gemma3_text").contains("vocab_size 262208, num_attention_heads 8, num_key_value_heads 4"));
    assert!(notes("mistral").contains("vocab_size 32000, num_attention_heads 32, num_key_value_heads 8"));
}

#[test]
fn another_head_is_refused_unless_the_job_names_one() {
    let model =
        model_from(&config("gpt2", &json!({"architectures": ["GPT2ForTokenClassification"]}))).unwrap();
    assert_says(&unlimited(&model, &Job::train()).unwrap_err(), "GPT2ForTokenClassification");
    assert_eq!(unlimited(&model, &Job::train().head(Head::CausalLm)).unwrap().params, 124_439_808);
}
