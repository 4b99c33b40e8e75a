//! Estimates against what others have published from real cards. `docs/accuracy.md` has the sources.

#![expect(clippy::print_stdout, reason = "`cargo xtask accuracy` shows the tables")]

use memfit_estimate::{
    Budget, Error, Gpu, Job, Model, Optimizer, Precision, Verdict, estimate, required_bytes,
};
use serde::Deserialize;
use serde_json::Value;

use crate::case::Case;
use crate::measured::error;

/// The beginning of a row of a table in Markdown.
fn cells(line: &str, fields: &[&str], measured: u64) -> String {
    let row: Value = serde_json::from_str(line).unwrap();
    let settings = fields.iter().filter_map(|&field| Some(format!("{field} {}", row["job"].get(field)?)));
    let settings = settings.collect::<Vec<_>>().join(", ");
    let gibibytes = measured as f64 / f64::from(1 << 30);
    format!("| {} | {settings} | {gibibytes:.2} |", row["model"]).replace('"', "")
}

fn percent(got: u64, want: u64) -> String {
    format!("{:+.1}%", 100.0 * error(got, want))
}

#[derive(Deserialize)]
struct Rtx3060 {
    nvml_peak: u64,
    xmem_estimate: u64,
    /// On the null GPU.
    peak_reserved: u64,
}

#[test]
fn reserved_peaks_on_an_rtx_3060() {
    println!("\n| model | job | measured, GiB | reserved | needs | null GPU | xMem |");
    let budget = Budget::new(Gpu::named("rtx-3060-12gb").unwrap());
    for line in include_str!("data/rtx_3060.jsonl").lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let row: Rtx3060 = serde_json::from_str(line).unwrap();
        let ours = match case.try_model() {
            Ok(model) => {
                let reserved = estimate(&model, &case.job, &budget).unwrap().peak_reserved_bytes;
                let needs = required_bytes(&model, &case.job, &budget).unwrap();
                assert!(error(reserved, row.peak_reserved).abs() < 0.01, "{reserved}: {line}");
                // The text jobs' sequences had other lengths, and their transformers was older.
                let allowed = if case.job.image.is_some() { 0.06 } else { 0.12 };
                assert!(error(reserved, row.nvml_peak).abs() < allowed, "{reserved}: {line}");
                [reserved, needs].map(|bytes| percent(bytes, row.nvml_peak)).join(" | ")
            }
            Err(Error::Unknown { .. } | Error::UnknownFamily { .. }) => {
                assert!(["torchvision:mnasnet1_0", "gpt-neo-125m"].contains(&case.model.as_str()), "{line}");
                "not described |".to_owned()
            }
            Err(other) => panic!("{other}: {line}"),
        };
        let others = [row.peak_reserved, row.xmem_estimate].map(|bytes| percent(bytes, row.nvml_peak));
        println!("{} {ours} | {} |", cells(line, &["batch", "optimizer"], row.nvml_peak), others.join(" | "));
    }
}

#[test]
fn allocated_peaks_of_fine_tunes() {
    println!("\n| model | job | measured, GiB | allocated |");
    for line in include_str!("data/published/allocated.jsonl").lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let want = serde_json::from_str::<Value>(line).unwrap()["peak_allocated"].as_u64().unwrap();
        let got = estimate(&case.model(), &case.job, &Budget::new(case.gpu())).unwrap().peak_allocated_bytes;
        assert!(error(got, want).abs() < 0.06, "{got}: {line}");
        let fields = ["batch", "lora_rank", "quantize", "loss", "gpus"];
        println!("{} {:+.2}% |", cells(line, &fields, want), 100.0 * error(got, want));
    }
}

/// Each file is one that `memfit calibrate` wrote.
#[test]
fn calibrations() {
    println!("\n| model | job | measured, GiB | allocated | card |");
    let folder = std::fs::read_dir("tests/estimate/data/calibrations").unwrap();
    let paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let file: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let gpu = Gpu::named(file["gpu"].as_str().unwrap()).unwrap();
        for row in file["rows"].as_array().unwrap() {
            let case = Case::deserialize(row).unwrap();
            let want = row["peak_allocated"].as_u64().unwrap();
            let got =
                estimate(&case.model(), &case.job, &Budget::new(gpu.clone())).unwrap().peak_allocated_bytes;
            assert!(error(got, want).abs() < 0.05, "{got} in {}: {row}", path.display());
            let card = path.file_stem().unwrap().display();
            println!("{} {} | {card} |", cells(&row.to_string(), &["batch"], want), percent(got, want));
        }
    }
}

/// The loop is left to the default. The real one was written by hand, and kept its outputs.
#[test]
fn a_hand_written_loop_on_an_rtx_4080() {
    let job = Job::train()
        .seq(1024)
        .precision(Precision::Bf16)
        .lora_rank(16)
        .lora_targets(["q_proj", "k_proj", "v_proj", "o_proj"])
        .optimizer(Optimizer::AdamW8bit)
        .checkpointing(true);
    let budget = Budget::new(Gpu::named("rtx-4080").unwrap());
    let got = estimate(&Model::builtin("qwen2.5-0.5b").unwrap(), &job, &budget).unwrap().peak_allocated_bytes;
    assert!(error(got, 3_256_014_707).abs() < 0.015, "{got}");
}

/// From `data/measurements/validation` of github.com/Anassbzdd/fitcheck. Its allocated peak is below the card's size,
/// but the upcast leaves holes in the one segment that `from_pretrained` reserves.
#[test]
fn a_qlora_job_that_failed_on_a_t4_does_not_get_fits() {
    let job = serde_json::json!({
        "batch": 2, "seq": 1024, "precision": "fp16", "quantize": "nf4", "double_quant": false, "upcast": true,
        "lora_rank": 16, "lora_targets": ["q_proj", "k_proj", "v_proj", "o_proj"], "checkpointing": true
    });
    let (model, budget) = (Model::builtin("qwen2.5-7b").unwrap(), Budget::new(Gpu::named("t4").unwrap()));
    let got = estimate(&model, &serde_json::from_value(job).unwrap(), &budget).unwrap();
    assert!(matches!(got.verdict, Verdict::Tight | Verdict::DoesNotFit), "{:?}", got.verdict);
}
