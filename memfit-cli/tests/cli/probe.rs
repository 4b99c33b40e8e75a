//! `memfit probe`, and `memfit estimate` against this machine, with a stand-in NVML on the library path.

use serde_json::json;

use crate::Sandbox;
use crate::stand_in::{self, RTX_3060, RTX_4090};

const MIB: u64 = 1 << 20;
const JOB: &str =
    "estimate llama-3.1-8b --seq 2048 --precision bf16 --lora-rank 16 --checkpointing --no-keep-outputs";

fn machine(cards: &[&str], defines: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    let folder = sandbox.folder.path().to_str().unwrap().to_owned();
    stand_in::build(folder.as_ref(), cards, defines);
    sandbox.with("LD_LIBRARY_PATH", &folder).with("CUDA_VISIBLE_DEVICES", "0,1")
}

#[test]
fn the_json_gives_each_figure_its_source_or_its_reason() {
    let got = machine(&[RTX_3060, RTX_4090], &["OLD=2"]).run("probe --json").json();
    let (host, gpu) = (&got["host"], &got["gpus"][0]);
    assert_eq!(got["schema"], 1);
    assert!((Some(1)..=host["total_bytes"].as_u64()).contains(&host["available_bytes"].as_u64()));
    assert_eq!((&gpu["index"], &gpu["name"]), (&json!(0), &json!("NVIDIA GeForce RTX 4090")));
    assert_eq!((&gpu["total_bytes"], &gpu["free_bytes"]), (&json!(24_564 * MIB), &json!(22_074 * MIB)));
    assert_eq!((&gpu["sources"]["free_bytes"], &gpu["processes"][1]["pid"]), (&json!("NVML"), &json!(101)));
    assert!(
        gpu["reserved_bytes"].is_null()
            && gpu["missing"]["reserved_bytes"].as_str().unwrap().contains("too old")
    );
}

#[test]
fn the_table_shows_use_sources_and_what_is_hidden() {
    let outcome = machine(&[RTX_3060, RTX_4090], &[]).with("CUDA_VISIBLE_DEVICES", "GPU-ab").run("probe");
    let expected = [
        "GPU 0    NVIDIA GeForce RTX 4090\n            23.99 GiB     21.56 GiB  ██▍·····················│  10%\n         from NVML",
        "pid 100: 1000 MiB",
        "unused   NVIDIA GeForce RTX 3060\n         A job would not see it: CUDA_VISIBLE_DEVICES leaves it out.",
    ];
    assert!(expected.iter().all(|text| outcome.stdout.contains(text)), "{}", outcome.stdout);
}

#[test]
fn an_estimate_is_judged_against_what_is_free_on_the_chosen_gpu() {
    let sandbox = machine(&[RTX_3060, RTX_4090], &[]);
    let first = sandbox.run(&format!("{JOB} --json")).json();
    assert_eq!((&first["verdict"], &first["gpu"]["capacity_bytes"]), (&json!("fits"), &json!(22_074 * MIB)));
    assert_eq!(
        (&first["device"]["uuid"], &first["gpu"]["compute_capability"]),
        (&json!("GPU-ab22"), &json!([8, 9]))
    );

    let second = sandbox.run(&format!("{JOB} --device 1"));
    assert!(second.status == 1 && second.stdout.contains("GPU 1 has 11.72 GiB free"), "{second:?}");
    sandbox.run(&format!("{JOB} --device 2")).assert_error("only devices 0 to 1");
    assert!(
        sandbox.run(&format!("{JOB} --device 0 --gpu t4")).stdout.contains("t4 has"),
        "the last flag wins"
    );

    let swapped = sandbox.with("CUDA_VISIBLE_DEVICES", "1,0");
    assert!(swapped.run(JOB).stdout.contains("use --device 1"));
    swapped
        .with("CUDA_VISIBLE_DEVICES", "1")
        .run(&format!("{JOB} --device 1"))
        .assert_error("CUDA_VISIBLE_DEVICES leaves it out");
}

#[test]
fn weights_that_are_on_the_card_already_count_as_free_but_no_more_than_is_in_use() {
    let sandbox = machine(&[RTX_4090], &[]);
    let gpu = |flags: &str| sandbox.run(&format!("{JOB} --json{flags}")).json()["gpu"].take();
    let taken = gpu("")["taken_bytes"].as_u64().unwrap();
    assert_eq!(gpu(&format!(" --weights-on-card {}", 100 * MIB))["capacity_bytes"], 22_174 * MIB);
    assert_eq!(gpu(&format!(" --weights-on-card {}", 20_000 * MIB))["capacity_bytes"], 22_074 * MIB + taken);
}

#[test]
fn a_gpu_that_cannot_be_read_is_unknown_and_none_is_no_verdict() {
    let lost = machine(&[&format!("{RTX_4090}, .memory_error = LOST")], &[]);
    for (sandbox, why) in
        [(lost, "fallen off the bus"), (machine(&[RTX_4090], &["INIT=return 18"]), "version")]
    {
        for flags in ["", " --device 0", " --quiet"] {
            let done = sandbox.run(&format!("{JOB}{flags}"));
            let said = done.stdout.lines().chain(done.stderr.lines()).next().unwrap();
            assert!(done.status == 3 && said.contains(why) && said.contains("--gpu NAME"), "{done:?}");
        }
    }
    let none = Sandbox::new().run(&format!("{JOB} --json"));
    assert!(none.status == 0 && none.json()["notes"].to_string().contains("would see no GPU"), "{none:?}");
    assert_eq!(
        (&none.json()["verdict"], &none.json()["smallest_gpus"][0]["name"]),
        (&json!(null), &json!("a10"))
    );
}

#[test]
fn a_described_card_loads_no_driver() {
    let sandbox = machine(&[RTX_4090], &[r#"INIT=fclose(fopen("loaded", "w"))"#]);
    let loaded_by =
        |line: &str| sandbox.run(line).status == 0 && sandbox.folder.path().join("loaded").exists();
    assert!(!loaded_by("estimate gpt2 --gpu t4"));
    assert!(loaded_by("estimate gpt2"));
}

#[test]
fn a_driver_that_crashes_or_chatters_costs_at_most_itself() {
    let outcome = machine(&[RTX_4090], &["INIT=raise(SIGABRT)"]).run("probe --json");
    let got = outcome.json();
    assert_eq!(
        got["drivers"][0],
        json!({"name": "nvml", "devices": null, "failed": true, "reason": "the driver crashed"})
    );
    assert_eq!(got["unreadable"], "NVML failed: the driver crashed");
    assert!(outcome.status == 0 && got["host"]["total_bytes"].is_u64());

    let outcome =
        machine(&[RTX_4090], &[r#"INIT=write(1, "a\n\377b", 4); write(2, "c", 1)"#]).run("probe --json");
    assert_eq!((&outcome.json()["gpus"][0]["uuid"], outcome.stderr.as_str()), (&json!("GPU-ab22"), ""));
}
