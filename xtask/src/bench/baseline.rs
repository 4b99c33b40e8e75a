//! The CPU time of `estimate` beside that of an earlier commit, and how it grows with a model's depth.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::harness::{Bench, answer, median, shown};
use crate::process::run;
use crate::workspace::Workspace;

const COMMIT: &str = "813619c";
const ROUNDS: usize = 5;
/// The kernel reports CPU time in ticks of 10 ms, so a command is repeated until it has used this much.
const ROUND: Duration = Duration::from_millis(500);

const LORA: &str = "--batch 1 --seq 2048 --precision bf16 --lora-rank 16 --checkpointing";
const FULL: &str = "--batch 1 --seq 2048 --precision bf16";
const FULL_CHECKPOINTED: &str = "--batch 1 --seq 2048 --precision bf16 --checkpointing";
const GENERATE: &str = "--batch 1 --seq 2048 --precision bf16 --mode generate";

/// Two tables in Markdown.
pub(super) fn table(workspace: &Workspace, bench: &Bench) -> Result<String> {
    let baseline = binary(workspace)?;
    let both = |line: &str| [bench.command(baseline.clone(), line), bench.memfit(line)];

    let mut table = format!("| CPU time | {COMMIT} | now | ratio |\n|---|---|---|---|\n");
    let jobs = [
        ("Training with LoRA, which fits", LORA),
        ("The same job in full, with advice", FULL_CHECKPOINTED),
        ("That job without checkpointing", FULL),
    ];
    for (what, flags) in jobs {
        let [before, now] = cpu_times(both(&format!("estimate llama-3.1-8b {flags} --gpu rtx-4090")))?;
        writeln!(
            table,
            "| {what} | {} | {} | {:.2} |",
            shown(before),
            shown(now),
            now.div_duration_f64(before)
        )?;
    }

    // With ten times the vocabulary and the card too, the largest batch stays the same, and so do the trials for it.
    for (layers, vocab_size) in [(32, 128_256), (320, 1_282_560)] {
        let llama_8b = json!({
            "model_type": "llama", "vocab_size": vocab_size, "hidden_size": 4096, "intermediate_size": 14_336,
            "num_key_value_heads": 8, "max_position_embeddings": 131_072, "num_hidden_layers": layers,
        });
        fs::write(bench.scratch.path().join(format!("{layers}.json")), llama_8b.to_string())?;
    }
    writeln!(table, "\n| CPU time | build | 32 layers | 320 layers | ratio |\n|---|---|---|---|---|")?;
    for (what, flags) in [("Training with LoRA", LORA), ("Training in full", FULL), ("Generation", GENERATE)]
    {
        let [usual_before, usual_now] = both(&format!("estimate 32.json {flags} --gpu 24GiB"));
        let [deep_before, deep_now] = both(&format!("estimate 320.json {flags} --gpu 240GiB"));
        for (build, commands) in [(COMMIT, [usual_before, deep_before]), ("now", [usual_now, deep_now])] {
            let [usual, deep] = cpu_times(commands)?;
            let ratio = deep.div_duration_f64(usual);
            writeln!(table, "| {what} | {build} | {} | {} | {ratio:.1} |", shown(usual), shown(deep))?;
        }
    }
    Ok(table)
}

/// A release build of the earlier commit.
fn binary(workspace: &Workspace) -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("MEMFIT_BASELINE") {
        return Ok(std::path::absolute(path)?);
    }
    let folder = workspace.target.join(format!("baseline-{COMMIT}"));
    let binary = folder.join("target/release/memfit");
    if !binary.exists() {
        fs::create_dir_all(&folder)?;
        let archive = folder.join("source.tar");
        run(Command::new("git").current_dir(&workspace.root).args(["archive", COMMIT, "-o"]).arg(&archive))
            .with_context(|| format!("cannot get commit {COMMIT}; name a build of it in $MEMFIT_BASELINE"))?;
        run(Command::new("tar").current_dir(&folder).arg("-xf").arg(&archive))?;
        let build = "build --release --locked --package memfit-cli --target-dir target";
        run(workspace.cargo().current_dir(&folder).args(build.split(' ')))?;
    }
    Ok(binary)
}

/// The median CPU time of each. They take turns, so that a change in the machine's speed affects both alike.
fn cpu_times(mut commands: [Command; 2]) -> Result<[Duration; 2]> {
    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (command, times) in commands.iter_mut().zip(&mut rounds) {
            times.push(mean_cpu_time(command)?);
        }
    }
    Ok(rounds.map(median))
}

fn mean_cpu_time(command: &mut Command) -> Result<Duration> {
    let start = cpu_time_of_children()?;
    let mut runs = 0;
    loop {
        answer(command)?;
        runs += 1;
        let used = cpu_time_of_children()? - start;
        if used >= ROUND {
            return Ok(used / runs);
        }
    }
}

/// User and system time of the children that have ended: `cutime` and `cstime` in proc_pid_stat(5).
fn cpu_time_of_children() -> Result<Duration> {
    const CUTIME_AFTER_NAME: usize = 13;
    let stat = fs::read_to_string("/proc/self/stat").context("the benchmarks need Linux")?;
    let (_, fields) = stat.rsplit_once(") ").context("/proc/self/stat has no name in it")?;
    let ticks: u64 =
        fields.split(' ').skip(CUTIME_AFTER_NAME).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
    Ok(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
}
