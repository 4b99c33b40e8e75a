//! What would make a job fit.

use std::sync::Arc;

use memfit_estimate::{
    Advice, Budget, Change, Estimate, Estimator, Gpu, Job, Mode, Model, Optimizer, Parallel, Precision,
    Quantization, Verdict, advise, estimate, required_bytes,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::properties::{job, shallow_config};
use crate::{model_from, unlimited};

fn changes(name: &str, job: &Job, card: &str) -> Vec<Vec<Change>> {
    let (model, budget) = (Model::builtin(name).unwrap(), Budget::new(Gpu::named(card).unwrap()));
    advice(&model, &estimate(&model, job, &budget).unwrap(), &budget)
        .into_iter()
        .map(|it| it.changes)
        .collect()
}

fn advice(model: &Model, known: &Estimate, budget: &Budget) -> Vec<Advice> {
    let fits = |job: &Job, batch| {
        estimate(model, &job.clone().batch(batch), budget).unwrap().verdict == Verdict::Fits
    };
    advise(model, known, budget, |job| {
        (1..known.job.batch).take_while(|&batch| fits(job, batch)).count() as u64
    })
    .unwrap()
}

#[test]
fn changes_are_combined_where_one_is_not_enough() {
    let all = changes("llama-3.1-8b", &Job::train().seq(2048).precision(Precision::Bf16), "rtx-4090");
    assert_eq!(all[0], [Change::Lora(16), Change::Checkpointing]);
    assert!(
        matches!([&all[1][0], &all[2][0], &all[3][0]], [Change::Offload, Change::Cards(_), Change::Card(_)]),
        "{all:?}"
    );
}

#[test]
fn the_cards_at_hand_are_used_before_more_are_bought() {
    let all = changes("llama-3.1-8b", &Job::train().precision(Precision::Bf16).gpus(8), "a100-40gb");
    assert_eq!(all[0], [Change::Sharding(Parallel::Fsdp)]);
}

#[test]
fn the_free_change_comes_first() {
    let all = changes("qwen2.5-1.5b", &Job::train().seq(128).precision(Precision::Bf16), "rtx-4080");
    assert_eq!(all[0], [Change::Optimizer(Optimizer::AdamWFused)]);
}

#[test]
fn a_batch_that_cannot_accumulate_is_the_largest_that_fits() {
    let (model, budget) = (Model::builtin("qwen3-8b").unwrap(), Budget::new(Gpu::named("rtx-4090").unwrap()));
    let job = |batch| Job::new(Mode::Serve).precision(Precision::Bf16).seq(4096).batch(batch);
    let fits = |&batch: &u64| estimate(&model, &job(batch), &budget).unwrap().verdict == Verdict::Fits;
    let largest = (1..).take_while(fits).last().unwrap();
    for batch in [largest + 1, 100] {
        assert_eq!(changes("qwen3-8b", &job(batch), "rtx-4090")[0], [Change::Batch(largest)]);
    }
}

#[test]
fn adapters_are_offered_where_they_need_fewer_cards() {
    let all = changes("llama-3.1-70b", &Job::train().precision(Precision::Bf16), "rtx-4090");
    let ([Change::Lora(_), Change::Cards(few), ..], [Change::Cards(many), ..]) = (&all[0][..], &all[1][..])
    else {
        panic!("{all:?}")
    };
    assert!(few < many);
}

#[test]
fn packing_is_offered_only_where_it_saves() {
    let packs = |name| {
        changes(name, &Job::train(), "h100-80gb").concat().contains(&Change::Quantize(Quantization::Nf4))
    };
    assert_eq!([packs("gpt2"), packs("qwen2.5-1.5b")], [false, true]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn all_advice_fits_and_keeps_the_batch_of_a_step(
        config in shallow_config(), job in job(32, 900), mut gpu in select(Gpu::builtins()), percent in 30..120u64,
    ) {
        let model = model_from(&config).unwrap();
        let Ok(free) = unlimited(&model, &job) else { return Err(TestCaseError::reject("settings clash")) };
        gpu.capacity_bytes = Some(free.peak_allocated_bytes * percent / 100 + free.overhead_bytes);
        let budget = Budget::new(gpu);
        let Ok(known) = estimate(&model, &job, &budget) else { return Err(TestCaseError::reject("too old a card")) };
        let all = advice(&model, &known, &budget);
        let h200 = Budget::new(Gpu::named("h200").unwrap());
        if known.verdict == Verdict::DoesNotFit && estimate(&model, &job, &h200).unwrap().verdict == Verdict::Fits {
            prop_assert!(!all.is_empty(), "a larger card would do, at the least");
        }
        for advice in all {
            let after = estimate(&model, &advice.job, &Budget::new(advice.gpu)).unwrap();
            prop_assert_eq!((after.verdict, after.peak_allocated_bytes), (advice.verdict, advice.peak_allocated_bytes));
            prop_assert!(after.verdict == Verdict::Fits || after.verdict == Verdict::Unknown && after.lower_bound);
            prop_assert!(after.job.optimizer.is_none() || after.job.batch * after.job.accumulate >= job.batch * job.accumulate);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    /// Advice rules some changes out without simulating them. That must never lose one that fits.
    #[test]
    fn a_change_is_offered_on_a_card_that_just_fits_it(
        config in shallow_config(),
        seq in select(&[1, 64, 500][..]),
        precision in select(Precision::ALL),
        optimizer in select(Optimizer::ALL),
        is_qlora in any::<bool>(),
        change in select(vec![Change::Checkpointing, Change::ChunkedLoss, Change::Lora(16)]),
    ) {
        let mut job = Job::train().seq(seq).precision(precision).optimizer(optimizer).keep_outputs(false);
        if is_qlora && change != Change::Lora(16) {
            job = job.lora_rank(8).quantize(Quantization::Nf4);
        }
        let changed = job.clone().with(&change.settings(&job).into_iter().collect());
        let model = model_from(&config).unwrap();
        let Ok(need) = required_bytes(&model, &changed, &Budget::new(Gpu::unlimited())) else {
            return Err(TestCaseError::reject("settings clash"));
        };
        let budget = Budget::new(Gpu::with_capacity(need)).headroom_percent(0.0);
        let known = estimate(&model, &job, &budget).unwrap();
        prop_assume!(known.verdict == Verdict::DoesNotFit);
        prop_assume!(estimate(&model, &changed, &budget).unwrap().verdict == Verdict::Fits);

        let all = advice(&model, &known, &budget);
        let offered: Vec<_> = all.into_iter().map(|advice| advice.changes).collect();
        prop_assert!(offered.contains(&vec![change]), "{offered:?}");
    }
}

#[test]
fn an_estimator_remembers_a_job_with_and_without_its_defaults() {
    let model = Model::builtin("gpt2").unwrap();
    let estimator = Estimator::new(&model);
    let budget = Budget::new(Gpu::named("t4").unwrap());
    let first = estimator.estimate(&Job::train(), &budget).unwrap();
    for job in [&Job::train(), &first.job] {
        assert!(Arc::ptr_eq(&first, &estimator.estimate(job, &budget).unwrap()));
    }
    let smaller = Budget::new(Gpu::with_capacity(1 << 30));
    assert_eq!(estimator.estimate(&Job::train(), &smaller).unwrap().verdict, Verdict::DoesNotFit);
}
