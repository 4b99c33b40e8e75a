//! Estimates against what PyTorch's own allocator reported. `docs/accuracy.md` has the method.

use memfit_estimate::{Budget, Estimate, Gpu, Model, Verdict, estimate};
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
struct Measured {
    params: u64,
    trainable_params: u64,
    peak_allocated: u64,
    peak_reserved: u64,
    /// Why this row's reserved peak is further off than its file allows.
    outlier: Option<String>,
}

/// How far off an outlier's reserved peak may be.
const OUTLIER: f64 = 0.06;
/// The reserved bytes move in whole segments, which are a lot for the smallest of these jobs.
const SEGMENT: u64 = 20 * MIB;

/// A row, and the estimate for it.
struct Scored<'a> {
    line: &'a str,
    family: String,
    got: Estimate,
    want: Measured,
}

impl<'a> Scored<'a> {
    /// Checks the counts of parameters, which must be exact.
    fn new(line: &'a str) -> Self {
        let case: Case = serde_json::from_str(line).unwrap();
        let want: Measured = serde_json::from_str(line).unwrap();
        let model = case.model();
        let got = estimate(&model, &case.job, &Budget::new(case.gpu())).unwrap();
        assert_eq!([got.params, got.trainable_params], [want.params, want.trainable_params], "{line}");
        Self { line, family: model.family().to_owned(), got, want }
    }

    /// Of the allocated and the reserved peak, as shares. Negative where the estimate is low.
    fn errors(&self) -> [f64; 2] {
        [
            error(self.got.peak_allocated_bytes, self.want.peak_allocated),
            error(self.got.peak_reserved_bytes, self.want.peak_reserved),
        ]
    }
}

pub(crate) fn error(got: u64, want: u64) -> f64 {
    got as f64 / want as f64 - 1.0
}

/// Checks each row against the shares by which its two peaks may be off.
fn check_peaks(name: &str, rows: &str, [allocated, reserved]: [f64; 2]) {
    let rows: Vec<Scored> = rows.lines().map(Scored::new).collect();
    let medians = report(name, &rows);
    for row in &rows {
        let [allocated_error, reserved_error] = row.errors().map(f64::abs);
        let problem = format!("off by {:.4?}: {}", row.errors(), row.line);
        assert!(allocated_error <= allocated, "{problem}");
        let is_close = reserved_error <= reserved
            || row.got.peak_reserved_bytes.abs_diff(row.want.peak_reserved) <= SEGMENT;
        match row.want.outlier {
            None => assert!(is_close, "{problem}"),
            Some(_) if is_close => panic!("this row is close now, so remove its \"outlier\": {}", row.line),
            Some(_) => assert!(reserved_error <= OUTLIER, "{problem}"),
        }
    }
    assert!(
        medians.iter().all(|&median| median < 0.0001),
        "most jobs are right to within a few small tensors"
    );
}

/// Prints the spread of the errors for `cargo xtask accuracy`, and returns the two medians.
#[expect(clippy::print_stdout)]
fn report(name: &str, rows: &[Scored]) -> [f64; 2] {
    let medians = report_spread(name, &rows.iter().map(Scored::errors).collect::<Vec<_>>());
    for row in rows.iter().filter(|row| row.errors().iter().any(|error| error.abs() > 0.01)) {
        let [allocated, reserved] = row.errors().map(|share| share * 100.0);
        println!("  {}, allocated {allocated:+.2}%, reserved {reserved:+.2}%: {}", row.family, row.line);
    }
    medians
}

/// Prints how far the allocated and the reserved peaks are off, and returns the two medians.
#[expect(clippy::print_stdout)]
pub(crate) fn report_spread(name: &str, errors: &[[f64; 2]]) -> [f64; 2] {
    println!("\n{} jobs: {name}", errors.len());
    [(0, "allocated"), (1, "reserved")].map(|(which, peak)| {
        let mut errors: Vec<f64> = errors.iter().map(|row| row[which].abs()).collect();
        errors.sort_by(f64::total_cmp);
        let percentiles = [50, 95, 100].map(|percent| errors[(errors.len() * percent).div_ceil(100) - 1]);
        let [median, p95, worst] = percentiles.map(|share| share * 100.0);
        println!("  {peak}: median {median:.3}%, 95th percentile {p95:.3}%, worst {worst:.3}%");
        percentiles[0]
    })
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
    check_peaks("encoders, T5 and experts", ROWS[1], [0.002, 0.005]);
}

#[test]
fn newer_families() {
    check_peaks("newer families, text alone", include_str!("data/families.jsonl"), [0.005, 0.02]);
}

#[test]
fn towers_with_images() {
    check_peaks("with images", include_str!("data/images.jsonl"), [0.01, 0.02]);
}

#[test]
fn unusual_config_fields() {
    check_peaks("with unusual fields", include_str!("data/fields.jsonl"), [0.002, 0.005]);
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
fn sleap_heads_and_encoders() {
    check_peaks(
        "SLEAP, other heads and encoders",
        include_str!("data/sleap_heads_encoders.jsonl"),
        [0.01, 0.1],
    );
}

/// These were drawn at random after the networks had been described, and nothing was changed for them.
#[test]
fn sleap_drawn_at_random() {
    check_peaks("SLEAP, drawn at random", include_str!("data/sleap_drawn.jsonl"), [0.012, 0.05]);
}

#[test]
fn expandable_segments() {
    check_peaks("with expandable segments", include_str!("data/expandable_segments.jsonl"), [0.002, 0.005]);
}

#[test]
fn loops_that_keep_their_outputs() {
    check_peaks("that keep their outputs", include_str!("data/kept_outputs.jsonl"), [0.002, 0.005]);
}

/// These show the error on jobs that the estimator was not fixed against, so they are reported and not held to the
/// limits of the others. Whoever fixes one moves it to another file, and draws new ones.
#[test]
fn drawn_jobs_are_never_low_by_more_than_the_default_headroom() {
    let rows: Vec<Scored> = include_str!("data/drawn.jsonl").lines().map(Scored::new).collect();
    report("drawn at random", &rows);
    for row in rows {
        assert!(row.errors().iter().all(|&error| error > -0.05), "off by {:.4?}: {}", row.errors(), row.line);
    }
}

#[test]
fn the_largest_batch_that_ran_on_a_card_fits_and_the_next_does_not() {
    for line in include_str!("data/limits.jsonl").lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let row: Value = serde_json::from_str(line).unwrap();
        let [bytes, largest] = ["card_bytes", "max_batch"].map(|field| row[field].as_u64().unwrap());
        let budget = Budget::new(Gpu::with_capacity(bytes)).overhead_bytes(0).headroom_percent(0.0);
        let verdict =
            |batch| estimate(&case.model(), &case.job.clone().batch(batch), &budget).unwrap().verdict;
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
        ("qwen2.5-vl-7b", 8_292_166_656),
        ("qwen3-vl-8b", 8_767_123_696),
        ("qwen3.5-0.8b", 852_985_920),
        ("qwen3.5-35b-a3b", 35_107_181_936),
        ("gemma-3-4b", 4_300_079_472),
        ("gemma-4-26b-a4b", 25_805_933_872),
        ("gpt-oss-20b", 20_914_757_184),
        ("modernbert-base", 149_655_232),
    ];
    for (name, _) in Model::builtins() {
        match published.iter().find(|row| row.0 == name) {
            Some(&(_, params)) => assert_eq!(Model::builtin(name).unwrap().params(), params, "{name}"),
            None => assert!(ROWS.concat().contains(&format!("\"{name}\"")), "{name} is untested"),
        }
    }
}
