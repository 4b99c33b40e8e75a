//! Estimates against the logs that others have published from vLLM and llama.cpp. Each row has its source.

#![expect(clippy::print_stdout, reason = "`cargo xtask accuracy` shows the tables")]

use memfit_estimate::{Budget, Buffers, Gpu, Verdict, estimate};
use serde::Deserialize;

use crate::case::Case;
use crate::measured::error;
use crate::{MIB, unlimited};

#[derive(Deserialize)]
struct VllmLog {
    ran: bool,
    weights: u64,
    pool: u64,
    /// The sequences that the pool holds, to two decimals.
    concurrency: f64,
}

#[test]
fn vllms_pool_is_as_logged() {
    println!(
        "\n| model | release | cards | weights | one sequence | pool, as a share of the card | verdict |"
    );
    let mut errors = Vec::new();
    for line in include_str!("data/published/vllm.jsonl").lines() {
        let (case, log): (Case, VllmLog) =
            (serde_json::from_str(line).unwrap(), serde_json::from_str(line).unwrap());
        let gpu = Gpu::named(case.gpu.as_deref().unwrap()).unwrap();
        let capacity = gpu.capacity_bytes.unwrap() as f64;
        let got = estimate(&case.model(), &case.job, &Budget::new(gpu)).unwrap();
        let serving = got.serving.unwrap();
        let weights = error(serving.weights_bytes, log.weights);
        let sequence = error(got.cache_bytes.unwrap(), (log.pool as f64 / log.concurrency) as u64);
        let pool = (serving.pool_bytes.unwrap() as f64 - log.pool as f64) / capacity;
        let percents = [weights, sequence, pool].map(|it| format!("{:+.2}%", 100.0 * it)).join(" | ");
        let release = case.job.engine_version.unwrap();
        println!("| {} | {release} | {} | {percents} | {:?} |", case.model, case.job.gpus, got.verdict);

        assert!(weights.abs() < 0.015 && sequence.abs() < 0.005 && pool.abs() < 0.02, "{percents}: {line}");
        // One that has next to nothing to spare may be left open.
        let allowed = !log.ran || log.concurrency < 1.1;
        assert!(
            (got.verdict == Verdict::Fits) == log.ran || allowed && got.verdict == Verdict::Unknown,
            "{line}"
        );
        errors.push(pool.abs());
    }
    errors.sort_by(f64::total_cmp);
    assert!(errors[errors.len() / 2] < 0.001, "{errors:?}");
}

#[derive(Deserialize)]
struct LlamaCppLog {
    /// These three are for all cards together.
    weights: u64,
    cache: u64,
    compute: u64,
    /// Why the logged weights do not follow from the config and the type's name.
    other_weights: Option<String>,
}

#[test]
fn llama_cpps_buffers_are_as_logged() {
    println!("\n| model | weights | cache | compute buffer | all |");
    for line in include_str!("data/published/llama_cpp.jsonl").lines() {
        let (case, log): (Case, LlamaCppLog) =
            (serde_json::from_str(line).unwrap(), serde_json::from_str(line).unwrap());
        let cards = unlimited(&case.model(), &case.job).unwrap().serving.unwrap().llama_cpp.unwrap().cards;
        let all = |bytes: fn(&Buffers) -> u64| cards.iter().map(bytes).sum::<u64>();
        let [weights, cache, compute] =
            [all(|it| it.weights_bytes), all(|it| it.cache_bytes), all(|it| it.compute_bytes)];
        // With the file itself, the weights are read and not worked out.
        let counted = if log.other_weights.is_some() { log.weights } else { weights };
        let whole = error(counted + cache + compute, log.weights + log.cache + log.compute);
        let percent = |got: u64, want: u64| 100.0 * error(got.max(1), want.max(1));
        println!(
            "| {} | {:+.2}% {} | {:+.2}% | {:+} MiB | {:+.1}% |",
            case.model,
            percent(weights, log.weights),
            log.other_weights.unwrap_or_default(),
            percent(cache, log.cache),
            (compute / MIB) as i64 - (log.compute / MIB) as i64,
            100.0 * whole,
        );
        assert!(percent(counted, log.weights).abs() < 1.0 && percent(cache, log.cache).abs() < 0.3, "{line}");
        assert!(whole.abs() < 0.05, "{whole}: {line}");
    }
}
