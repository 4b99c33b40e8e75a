//! Estimates against what PyTorch's own allocator reported. `docs/accuracy.md` has the method.

use std::collections::BTreeMap;

use memfit_estimate::{Budget, Gpu, Model, Verdict, estimate};
use serde::Deserialize;
use serde_json::Value;

use crate::MIB;
use crate::case::Case;

const ROWS: [&str; 4] = [
    include_str!("data/models.jsonl"),
    include_str!("data/encoders_experts.jsonl"),
    include_str!("data/cards.jsonl"),
    include_str!("data/vision.jsonl"),
];

#[derive(Deserialize)]
struct Peaks {
    params: u64,
    trainable_params: u64,
    peak_allocated: u64,
    peak_reserved: u64,
}

/// Checks each row against the shares by which its two peaks may be off, and prints the spread for `--nocapture`.
#[expect(clippy::print_stdout)]
fn check_peaks(name: &str, rows: &str, [allocated, reserved]: [f64; 2]) {
    let (mut errors, mut families) = ([Vec::new(), Vec::new()], BTreeMap::<String, (u64, [f64; 2])>::new());
    for line in rows.lines() {
        let (case, want): (Case, Peaks) =
            (serde_json::from_str(line).unwrap(), serde_json::from_str(line).unwrap());
        let got = estimate(&case.model(), &case.job, &Budget::new(case.gpu())).unwrap();
        assert_eq!((got.params, got.trainable_params), (want.params, want.trainable_params), "{line}");

        // The reserved bytes move in whole segments, which are a lot for the smallest of these jobs.
        let peaks = [
            (got.peak_allocated_bytes, want.peak_allocated, allocated, 0),
            (got.peak_reserved_bytes, want.peak_reserved, reserved, 20 * MIB),
        ];
        let (count, worst) = families.entry(case.model().family().to_owned()).or_default();
        *count += 1;
        for ((errors, worst), (got, want, share, bytes)) in errors.iter_mut().zip(worst).zip(peaks) {
            let error = got.abs_diff(want) as f64 / want as f64;
            assert!(error <= share || got.abs_diff(want) <= bytes, "{got} for {want}: {line}");
            *worst = worst.max(*errors.push_mut(error * 100.0));
        }
    }
    println!("{name}, with each family's count and worst errors: {families:.3?}");
    for (peak, mut errors) in ["allocated", "reserved"].into_iter().zip(errors) {
        errors.sort_by(f64::total_cmp);
        let [median, p95, worst] =
            [50, 95, 100].map(|percent| errors[(errors.len() * percent).div_ceil(100) - 1]);
        println!("{} {name}, {peak}: median {median:.3}%, p95 {p95:.3}%, worst {worst:.3}%", errors.len());
        assert!(median < 0.01, "most jobs are right to within a few small tensors");
    }
}

#[test]
fn whole_models() {
    check_peaks("whole models", ROWS[0], [0.002, 0.005]);
}

#[test]
fn two_layers_with_mixed_options() {
    check_peaks("two-layer models", include_str!("data/options.jsonl"), [0.002, 0.005]);
}

#[test]
fn encoders_and_experts() {
    check_peaks("encoders, T5 and experts", ROWS[1], [0.002, 0.06]);
}

#[test]
fn unusual_config_fields() {
    check_peaks("with unusual fields", include_str!("data/fields.jsonl"), [0.002, 0.06]);
}

#[test]
fn several_cards() {
    check_peaks("on several cards", ROWS[2], [0.005, 0.01]);
}

#[test]
fn vision() {
    check_peaks("vision", ROWS[3], [0.002, 0.01]);
}

#[test]
fn sleap() {
    check_peaks("SLEAP", include_str!("data/sleap.jsonl"), [0.002, 0.01]);
}

#[test]
fn the_largest_batch_that_ran_on_a_card_fits_and_the_next_does_not() {
    for line in include_str!("data/limits.jsonl").lines() {
        let (case, row): (Case, Value) =
            (serde_json::from_str(line).unwrap(), serde_json::from_str(line).unwrap());
        let [bytes, largest] = ["card_bytes", "max_batch"].map(|field| row[field].as_u64().unwrap());
        let budget = Budget::new(Gpu::with_capacity(bytes)).overhead_bytes(0).headroom_percent(0.0);
        let verdict = |batch| {
            estimate(&case.model(), &case.job.clone().batch(batch).keep_outputs(false), &budget)
                .unwrap()
                .verdict
        };
        assert_eq!([verdict(largest), verdict(largest + 1)], [Verdict::Fits, Verdict::DoesNotFit], "{line}");
    }
}

/// The counts that transformers gives for the built-in models that have no measured job.
#[test]
fn built_in_models_have_their_published_size() {
    let published = [
        ("llama-2-13b", 13_015_864_320),
        ("llama-3.1-70b", 70_553_706_496),
        ("llama-3.2-3b", 3_212_749_824),
        ("mistral-7b-v0.3", 7_248_023_552),
        ("qwen2.5-1.5b", 1_543_714_304),
        ("qwen2.5-14b", 14_770_033_664),
        ("qwen3-1.7b", 1_720_574_976),
        ("qwen3-4b", 4_022_468_096),
        ("qwen3-14b", 14_768_307_200),
        ("qwen3-32b", 32_762_123_264),
    ];
    for (name, _) in Model::builtins() {
        match published.iter().find(|row| row.0 == name) {
            Some(&(_, params)) => assert_eq!(Model::builtin(name).unwrap().params(), params, "{name}"),
            None => assert!(ROWS.concat().contains(&format!("\"{name}\"")), "{name} is untested"),
        }
    }
}
