//! Repositories and folders whose files could mislead.

use serde_json::Value;

use crate::writers::{Header, LLAMA_KEYS, gguf, safetensors};
use crate::{Sandbox, TINY_CONFIG, TINY_PARAMS};

/// The weights are a hole in the file.
fn write(sandbox: &Sandbox, path: &str, header: Header) {
    let path = sandbox.write(path, "");
    std::fs::write(&path, header.bytes).unwrap();
    std::fs::File::options().write(true).open(path).unwrap().set_len(header.length).unwrap();
}

fn with_layer(architecture: &str, tensor: &str, rows: u64) -> Header {
    gguf(architecture, 0, &LLAMA_KEYS, &[("token_embd.weight", [512, 100]), (tensor, [1 << 15, rows])])
}

fn gaps(answer: &Value) -> Vec<&str> {
    answer["not_modelled"].as_array().unwrap().iter().map(|gap| gap["what"].as_str().unwrap()).collect()
}

#[test]
fn files_that_only_go_with_a_model_are_not_its_quantizations() {
    let sandbox = Sandbox::new();
    for name in ["m-Q8_0", "m-MTP-Q4_K_M-imatrix"] {
        write(&sandbox, &format!("repo/{name}.gguf"), with_layer("llama", "blk.0.w", 1 << 16));
    }
    for name in ["mtp-m-Q8_0", "dflash-m-F16", "eagle3-m", "m_draft_Q8_0", "m.mmproj-F16", "m.imatrix"] {
        write(&sandbox, &format!("repo/{name}.gguf"), with_layer("llama", "blk.0.w", 1));
    }
    // Only their headers give these away.
    write(&sandbox, "repo/m-small-Q2_K.gguf", with_layer("eagle3", "blk.0.w", 1));
    write(&sandbox, "repo/MTP/m-Q8_0-MTP.gguf", with_layer("llama", "blk.5.nextn.w", 1));
    write(&sandbox, "repo/vocabulary.gguf", gguf("llama", 3, &LLAMA_KEYS, &[]));

    let table = sandbox.run("estimate repo --mode serve --gpu 2GiB --json");
    let files: Vec<Value> =
        table.json()["files"].as_array().unwrap().iter().map(|row| row["file"].clone()).collect();
    assert_eq!((table.status, files), (1, vec!["m-MTP-Q4_K_M-imatrix.gguf".into(), "m-Q8_0.gguf".into()]));
    assert_eq!(sandbox.run("estimate repo:Q8_0 --gpu 2GiB --json").json()["verdict"], "does_not_fit");
    sandbox.run("estimate repo:F16 --gpu 2GiB").assert_error("no GGUF file has F16");
    sandbox.run("estimate repo:Q2_K --gpu 2GiB").assert_error("only goes with a model");
}

#[test]
fn a_diffusers_pipeline_is_not_the_file_at_its_root() {
    for (stray, flags) in
        [("ae.safetensors", ""), ("model.safetensors", ""), ("vae.gguf", " --engine llama.cpp")]
    {
        let sandbox = Sandbox::new();
        sandbox.write("repo/model_index.json", r#"{"_class_name": "FluxPipeline"}"#);
        write(
            &sandbox,
            "repo/transformer/diffusion_pytorch_model.safetensors",
            safetensors(&[("w", "BF16", 16, &[1 << 30])]),
        );
        write(&sandbox, &format!("repo/{stray}"), safetensors(&[("w", "BF16", 16, &[100])]));
        sandbox.run(&format!("estimate repo --gpu t4{flags}")).assert_error("this is a diffusers pipeline");
    }
}

#[test]
fn a_small_stray_file_is_not_the_weights_of_a_config() {
    let sandbox = Sandbox::new();
    sandbox.write("repo/config.json", TINY_CONFIG);
    write(&sandbox, "repo/value_head.safetensors", safetensors(&[("w", "BF16", 16, &[100])]));
    let answer = sandbox.run("estimate repo --engine vllm --gpu t4 --json").json();
    assert_eq!(answer["serving"]["weights_bytes"], 2 * TINY_PARAMS);
}

#[test]
fn a_config_that_is_not_described_leaves_its_weights_as_a_lower_bound() {
    let sandbox = Sandbox::new();
    sandbox.write("repo/config.json", &TINY_CONFIG.replace('}', r#", "activation_function": "its_own"}"#));
    write(&sandbox, "repo/model.safetensors", safetensors(&[("w", "BF16", 16, &[1000])]));
    let outcome = sandbox.run("estimate repo --mode serve --gpu t4 --json");
    assert_eq!(outcome.json()["serving"]["weights_bytes"], 2000);
    assert!(
        gaps(&outcome.json())[0].contains("the cache") && outcome.stderr.contains("its_own"),
        "{outcome:?}"
    );
}

#[test]
fn a_quantization_that_is_stated_beside_the_config_is_seen() {
    let sandbox = Sandbox::new();
    sandbox.write("repo/config.json", TINY_CONFIG);
    sandbox.write(
        "repo/hf_quant_config.json",
        r#"{"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}"#,
    );
    for model in ["repo", "repo/config.json"] {
        let answer = sandbox.run(&format!("estimate {model} --engine vllm --gpu l4 --json")).json();
        assert_eq!(answer["serving"]["vllm"]["has_fp8_cache"], true);
        assert!(answer["notes"].to_string().contains("quantized (modelopt)"));
    }
}
