//! `cargo xtask test-trainers`: public example configs, estimated by memfit and rehearsed in the trainer itself.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::process::run;
use crate::reference::row::Row;
use crate::reference::trainer;
use crate::workspace::Workspace;

const MOST_ERROR_PERCENT: f64 = 5.0;

/// A trainer's repository at one commit, with some of its configs. Each has a built-in model and a number of cards.
struct Examples {
    trainer: &'static str,
    repository: &'static str,
    commit: &'static str,
    configs: &'static [(&'static str, &'static str, u64)],
}

const ALL: [Examples; 2] = [
    Examples {
        trainer: "axolotl",
        repository: "axolotl-ai-cloud/axolotl",
        commit: "067b021c8b87a9e5e380b9173c704cf7340e30f5",
        configs: &[
            ("examples/llama-3/lora-1b.yml", "llama-3.2-1b", 1),
            ("examples/llama-3/qlora.yml", "llama-3.1-8b", 1),
            ("examples/llama-3/fft-8b.yaml", "llama-3.1-8b", 1),
            ("examples/llama-3/lora-8b.yml", "llama-3.1-8b", 1),
            ("examples/llama-2/qlora.yml", "llama-2-7b", 1),
            ("examples/qwen2/dpo.yaml", "qwen2.5-0.5b", 1),
            ("examples/qwen3/qlora-fsdp.yaml", "qwen3-8b", 2),
        ],
    },
    Examples {
        trainer: "llama-factory",
        repository: "hiyouga/LLaMA-Factory",
        commit: "ff6d4d12eeb035d6ce06805a5733dd7b29f2ac30",
        configs: &[
            ("examples/train_lora/qwen3_lora_sft.yaml", "qwen3-4b", 1),
            ("examples/train_lora/qwen3_lora_dpo.yaml", "qwen3-4b", 1),
            ("examples/train_lora/qwen3_lora_kto.yaml", "qwen3-4b", 2),
            ("examples/train_lora/qwen3_lora_pretrain.yaml", "qwen3-4b", 1),
            ("examples/train_lora/qwen3_lora_reward.yaml", "qwen3-4b", 1),
            ("examples/train_qlora/qwen3_lora_sft_otfq.yaml", "qwen3-4b", 1),
            ("examples/train_full/qwen3_full_sft.yaml", "qwen3-4b", 4),
        ],
    },
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only the configs whose trainer or path contains this
    text: Option<String>,
}

pub(crate) fn test(workspace: &Workspace, args: &Args) -> Result<()> {
    let is_wanted = |name: &str| args.text.as_ref().is_none_or(|text| name.contains(text));
    let mut errors = Vec::new();
    println!("| config | model | cards | rehearsed, GiB | error |\n|---|---|--:|--:|--:|");
    for examples in &ALL {
        for &(path, model, gpus) in examples.configs {
            if !is_wanted(examples.trainer) && !is_wanted(path) {
                continue;
            }
            let folder = examples.fetch(workspace)?;
            let row =
                json!({"model": model, "trainer": examples.trainer, "file": path, "job": {"gpus": gpus}});
            let rehearsed =
                trainer::run(workspace, &Row::parse(&row.to_string())?, &folder, false).context(path)?;
            let rehearsed = rehearsed["peak_allocated"].as_f64().context("the trainer reported no peak")?;

            let mut estimate = Command::new(workspace.debug_memfit()?);
            estimate.args([
                "estimate",
                path,
                "--model",
                model,
                "--gpus",
                &gpus.to_string(),
                "--gpu",
                "unlimited",
                "--json",
            ]);
            let output = estimate.current_dir(&folder).output()?;
            let answer: Value = serde_json::from_slice(&output.stdout)
                .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
            let error = 100.0
                * (answer["peak_allocated_bytes"].as_f64().context("memfit reported no peak")? / rehearsed
                    - 1.0);
            let gibibytes = rehearsed / f64::from(1 << 30);
            println!(
                "| {}: `{}` | {model} | {gpus} | {gibibytes:.2} | {error:+.1}% |",
                examples.trainer,
                path.trim_start_matches("examples/")
            );
            errors.push(error);
        }
    }
    ensure!(!errors.is_empty(), "no config matches that text");
    ensure!(
        errors.iter().all(|error| error.abs() <= MOST_ERROR_PERCENT),
        "an error is above {MOST_ERROR_PERCENT}%"
    );
    Ok(())
}

impl Examples {
    /// A checkout under `target`.
    fn fetch(&self, workspace: &Workspace) -> Result<PathBuf> {
        let folder = workspace.target.join("examples").join(self.commit);
        if !folder.join("examples").is_dir() {
            std::fs::create_dir_all(&folder)?;
            let url = format!("https://github.com/{}", self.repository);
            let steps: [&[&str]; 3] = [
                &["init", "-q"],
                &["fetch", "-q", "--depth=1", &url, self.commit],
                &["checkout", "-q", "FETCH_HEAD"],
            ];
            for step in steps {
                run(Command::new("git").args(step).current_dir(&folder))?;
            }
        }
        Ok(folder)
    }
}
