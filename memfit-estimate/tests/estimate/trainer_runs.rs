//! Estimates from a config against a rehearsal of the trainer itself. `docs/accuracy.md` has the method.

use memfit_estimate::{Budget, Gpu, Settings, Trainer, TrainerConfig, TrainerFile, required_bytes};
use serde::Deserialize;
use serde_json::Value;

use crate::measured::{error, report_spread};
use crate::{config, model_from, unlimited};

#[derive(Deserialize)]
struct Run {
    model: String,
    #[serde(default, rename = "override")]
    changes: Value,
    trainer: Trainer,
    /// The trainer's config.
    settings: Value,
    /// What the config cannot say.
    job: Settings,
    peak_allocated: u64,
    peak_reserved: u64,
    /// Why the allocated peak is further off than the file allows.
    outlier: Option<String>,
}

/// How far off an outlier's allocated peak may be.
const OUTLIER: f64 = 0.12;

impl Run {
    /// Of the allocated and the reserved peak, as shares.
    fn errors(&self) -> [f64; 2] {
        let mut given = self.job.clone();
        given.trainer = Some(self.trainer);
        let file = TrainerFile::read(self.settings.to_string().as_bytes()).unwrap();
        let trainer = TrainerConfig::new(file, &given, |path| std::fs::File::open(path)).unwrap();
        let (model, settings) = trainer.apply(model_from(&config(&self.model, &self.changes)).unwrap());
        let got = unlimited(&model, &settings.job_for(&model)).unwrap();
        [
            error(got.peak_allocated_bytes, self.peak_allocated),
            error(got.peak_reserved_bytes, self.peak_reserved),
        ]
    }
}

fn check_peaks(name: &str, lines: &str, [most_allocated, most_reserved]: [f64; 2]) {
    let runs: Vec<Run> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let errors: Vec<[f64; 2]> = runs.iter().map(Run::errors).collect();
    let [median, _] = report_spread(name, &errors);
    for ((run, line), [allocated, reserved]) in runs.iter().zip(lines.lines()).zip(errors) {
        let problem = format!("off by {allocated:.4} and {reserved:.4}: {line}");
        assert_eq!(allocated.abs() > most_allocated, run.outlier.is_some(), "{problem}");
        assert!(allocated.abs() <= OUTLIER && reserved.abs() <= most_reserved, "{problem}");
    }
    assert!(median < 0.005, "{median}");
}

#[test]
fn whole_models_in_trl() {
    check_peaks("whole models in TRL", include_str!("data/trl.jsonl"), [0.01, 0.02]);
}

/// A shallow model's reserved peak moves by a large share with one segment.
#[test]
fn shallow_models_with_each_feature() {
    check_peaks("shallow models in trainers", include_str!("data/trainers.jsonl"), [0.03, 0.25]);
}

/// A Trainer with `compute_metrics` on a T4, which evaluates after each of three steps.
#[derive(Deserialize)]
struct Gathering {
    model: String,
    #[serde(rename = "override")]
    changes: Value,
    job: Settings,
    peak_allocated: u64,
    required: u64,
    /// What is known of a need that is further off than the others.
    outlier: Option<String>,
}

#[test]
fn all_that_compute_metrics_gathers_is_counted_with_the_holes_that_it_leaves() {
    for line in include_str!("data/gathered.jsonl").lines() {
        let run: Gathering = serde_json::from_str(line).unwrap();
        let model = model_from(&config(&run.model, &run.changes)).unwrap();
        let job = run.job.job_for(&model);
        let allocated = error(unlimited(&model, &job).unwrap().peak_allocated_bytes, run.peak_allocated);
        let t4 = Budget::new(Gpu::named("t4").unwrap());
        let need = error(required_bytes(&model, &job, &t4).unwrap(), run.required);
        let most = if run.outlier.is_some() { 0.14 } else { 0.03 };
        assert!(allocated.abs() < 0.02 && need.abs() < most, "off by {allocated:.4} and {need:.4}: {line}");
    }
}
