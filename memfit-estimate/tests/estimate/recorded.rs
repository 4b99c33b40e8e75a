//! Recorded models, with a recipe whose answers are worked out here. The real one is tested in Python.

use std::sync::{Arc, Mutex};

use memfit_estimate::{
    Budget, Configs, Estimator, Gpu, Job, Model, Parallel, Phase, Recipe, Verdict, estimate,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{MIB, assert_says};

/// A model with 100 MiB of weights, 20 MiB of activations for each example, and 2 MiB for each pair of examples.
#[derive(Debug, Default)]
struct Toy {
    batches: Mutex<Vec<u64>>,
    /// These replace the fields of each recording.
    changes: Value,
}

fn peak_mib(batch: u64) -> u64 {
    100 + 20 * batch + 2 * batch * batch
}

impl Recipe for Toy {
    fn ask(&self, question: &str, _: &Gpu) -> Result<Vec<u8>, String> {
        let question: Value = serde_json::from_str(question).unwrap();
        let Some(batch) = question["job"]["batch"].as_u64() else {
            let text =
                json!({"most": 512, "is_learned": true, "layers": 1, "vocab_size": 9, "largest_matrix": 9});
            let profile = json!({"libraries": ["toy 1.0"], "family": "toy", "head": "causal-lm", "params": 1000,
                "can_checkpoint": false, "attention": "sdpa", "text": text});
            return Ok(json!({"profile": profile}).to_string().into());
        };
        if question["job"]["lora_rank"].is_u64() {
            return Ok(json!({"refusal": {"field": "lora_targets", "problem": "finds no layer"}})
                .to_string()
                .into());
        }
        self.batches.lock().unwrap().push(batch);
        let mut recording = json!({
            "params": 1000, "trainable_params": 1000, "selections": [], "sizes": [], "notes": [],
            "blocks": [[100 * MIB, 0, "weights"], [20 * MIB * batch, 0, "activations"], [2 * MIB * batch * batch, 0, "logits"]],
            "events": [0, 1, 2, -1, -2],
            "stretches": [{"step": 0, "phase": "load", "start": 0}, {"step": 1, "phase": "forward", "start": 1}],
        });
        for (field, value) in self.changes.as_object().into_iter().flatten() {
            recording[field] = value.clone();
        }
        Ok(json!({"recording": recording}).to_string().into())
    }
}

fn recorded(changes: Value, config: &str) -> (Arc<Toy>, Model) {
    let recipe = Arc::new(Toy { changes, ..Toy::default() });
    let mut configs = Configs::default();
    configs.add("config.json", config.as_bytes()).unwrap();
    (recipe.clone(), Model::recorded(recipe, &configs, None, &card().gpu).unwrap())
}

fn card() -> Budget {
    Budget::new(Gpu::with_capacity(2048 * MIB))
}

#[test]
fn a_recording_is_played_as_a_simulation_is_and_made_once() {
    let (recipe, model) = recorded(Value::Null, "{}");
    let got = estimate(&model, &Job::train().batch(3), &card()).unwrap();
    assert_eq!(
        (got.verdict, got.peak_allocated_bytes, got.peak_phase),
        (Verdict::Fits, peak_mib(3) * MIB, Phase::Forward)
    );
    assert_eq!([got.breakdown.weights_bytes, got.breakdown.logits_bytes], [100 * MIB, 18 * MIB]);
    assert_eq!((got.job.seq, got.recorded_with), (Some(512), Some(vec!["toy 1.0".to_owned()])));

    let smaller_card = Budget::new(Gpu::with_capacity(150 * MIB));
    assert_eq!(estimate(&model, &Job::train().batch(3), &smaller_card).unwrap().verdict, Verdict::DoesNotFit);
    assert_eq!(*recipe.batches.lock().unwrap(), [3]);
}

#[test]
fn any_batch_is_forecast_from_two_recordings() {
    let (recipe, model) = recorded(Value::Null, "{}");
    let estimator = Estimator::new(&model);
    let mut forecast = estimator.forecast(&Job::train(), &card()).unwrap();
    for batch in 1..40 {
        assert_eq!(forecast.estimate(batch).unwrap().peak_allocated_bytes, peak_mib(batch) * MIB);
    }
    assert!(forecast.confirm(17).unwrap());
    assert_eq!(*recipe.batches.lock().unwrap(), [1, 2, 17]);
    assert!(Estimator::new(&Model::builtin("gpt2").unwrap()).forecast(&Job::train(), &card()).is_none());
}

#[test]
fn what_the_recipe_cannot_follow_is_no_ground_for_a_yes() {
    let verdict =
        |changes, config, job| estimate(&recorded(changes, config).1, &job, &card()).unwrap().verdict;
    let own_code = r#"{"auto_map": {"AutoModel": "net.Other"}}"#;
    assert_eq!(verdict(json!({"sizes": ["net.py:7"]}), "{}", Job::train()), Verdict::Unknown);
    assert_eq!(verdict(json!({"selections": ["net.py:7"]}), "{}", Job::train()), Verdict::Fits);
    assert_eq!(verdict(Value::Null, own_code, Job::train()), Verdict::Unknown);
    assert_eq!(verdict(Value::Null, "{}", Job::train().parallel(Parallel::Zero2)), Verdict::Unknown);
}

#[test]
fn refusals_name_the_field() {
    let (_, model) = recorded(Value::Null, "{}");
    let refusal = |job: Job| estimate(&model, &job, &card()).unwrap_err();
    assert_says(&refusal(Job::train().lora_rank(8)), "`lora_targets` finds no layer");
    assert_says(&refusal(Job::train().checkpointing(true)), "`checkpointing` is not supported");
    assert_says(&refusal(Job::train().seq(513)), "512 learned positions");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_events_give_an_estimate_or_an_error(events in prop::collection::vec(-4..4, 0..12), start in 0..14) {
        let stretches = json!([{"step": 0, "phase": "load", "start": 0}, {"step": 1, "phase": "forward", "start": start}]);
        let (_, model) = recorded(json!({"events": events, "stretches": stretches}), "{}");
        match estimate(&model, &Job::train(), &card()) {
            Ok(got) => prop_assert!(got.peak_allocated_bytes <= 1200 * MIB),
            Err(error) => assert_says(&error, "no whole recording"),
        }
    }
}
