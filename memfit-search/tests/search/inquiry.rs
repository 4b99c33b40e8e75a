//! Searches over jobs that can end well without doing their work.

use memfit_search::{Answer, Doubt, Goal, Inquiry, Memory, Next, Observation, Peaks, Search};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MIB: u64 = 1 << 20;

fn on_gpu(mib: u64, steps: Option<u64>) -> Observation {
    Observation::Ran { peaks: Peaks::new(Some(mib * MIB), None), steps }
}

fn on_host(mib: u64) -> Observation {
    Observation::Ran { peaks: Peaks::new(None, Some(mib * MIB)), steps: None }
}

fn search() -> Search {
    Search::new().budget(Memory::Gpu, 1 << 40)
}

/// The answer, the batches that were tried, and the inquiry.
fn inquire(search: Search, mut job: impl FnMut(u64) -> Observation) -> (Answer, Vec<u64>, Inquiry) {
    let (mut inquiry, mut tried) = (Inquiry::new(search), Vec::new());
    loop {
        match inquiry.next().unwrap() {
            Next::Done(answer) => return (answer, tried, inquiry),
            Next::Try(batch) => {
                assert!(!tried.contains(&batch) && tried.len() < 60, "{tried:?}");
                tried.push(batch);
                inquiry.record(batch, job(batch));
            }
        }
    }
}

#[test]
fn a_job_that_does_nothing_has_no_answer() {
    assert_eq!(inquire(search(), |_| on_host(3)).0, Answer::NoGrounds { is_idle: false });
    assert_eq!(inquire(search(), |batch| on_host(300 + batch % 7)).0, Answer::NoGrounds { is_idle: false });
    assert_eq!(inquire(search().max(64), |_| on_gpu(900, Some(0))).0, Answer::NoGrounds { is_idle: true });
}

#[test]
fn a_maximum_that_was_asked_for_is_an_answer_that_says_so() {
    let flat = inquire(search().max(64), |_| on_gpu(900, Some(3))).0;
    let rising = inquire(search(), |batch| on_gpu(900 + batch, Some(3))).0;
    assert_eq!(flat, Answer::AtMaximum { batch: 64, is_flat: true });
    assert_eq!(rising, Answer::AtMaximum { batch: 65_535, is_flat: false });
}

#[test]
fn a_peak_that_starts_flat_is_not_doubted() {
    let job = |batch: u64| if batch > 700 { Observation::TooLarge } else { on_gpu(batch.max(500), Some(3)) };
    assert_eq!(inquire(search(), job).0, Answer::Found(700));
}

#[test]
fn work_that_only_the_first_trial_does_is_no_grounds_and_no_doubt() {
    let first_then = |later: fn(u64) -> u64| {
        let mut is_first = true;
        inquire(search(), |batch| on_host(if std::mem::take(&mut is_first) { 900 } else { later(batch) })).0
    };
    assert_eq!(first_then(|_| 10), Answer::NoGrounds { is_idle: false });
    assert_eq!(first_then(|batch| 10 + batch / 100), Answer::AtMaximum { batch: 65_535, is_flat: false });
}

#[test]
fn a_job_that_skips_a_large_batch_is_found_out_by_its_peak() {
    let (answer, _, inquiry) =
        inquire(search(), |batch| on_gpu(if batch > 40 { 10 } else { 10 + 4 * batch }, None));
    assert_eq!((answer, inquiry.doubt(41)), (Answer::Found(40), Some(Doubt::PeakFell)));
}

#[test]
fn an_optimizer_that_never_steps_gives_no_grounds_even_below_a_failure() {
    let job = |batch| if batch > 12 { Observation::TooLarge } else { on_gpu(900 + batch, Some(0)) };
    assert_eq!(inquire(search(), job).0, Answer::NoGrounds { is_idle: true });
}

#[test]
fn small_batches_that_are_cut_off_before_a_step_put_no_larger_one_in_doubt() {
    let job =
        |batch| if batch > 200 { Observation::TooLarge } else { on_gpu(900 + batch, Some(batch / 100)) };
    assert_eq!(inquire(search(), job).0, Answer::Found(200));
}

#[test]
fn a_last_batch_of_one_sample_does_not_cap_the_search() {
    let job = |batch| match batch {
        301.. => Observation::TooLarge,
        _ if 1025 % batch == 1 => Observation::TooSmall,
        _ => on_gpu(900 + batch, Some(3)),
    };
    let (answer, tried, _) = inquire(search().start(7).budget(Memory::Gpu, 1156 * MIB), job);
    assert!(answer == Answer::Found(255) && tried.contains(&256), "{answer:?} {tried:?}");
    assert_eq!(inquire(search().start(8), job).0, Answer::Found(300));
}

#[test]
fn a_job_that_calls_every_batch_too_small_is_given_up_soon() {
    let (answer, tried, _) = inquire(search(), |_| Observation::TooSmall);
    assert_eq!((answer, tried.len()), (Answer::AlwaysTooSmall, 4));
    assert_eq!(inquire(search().max(1), |_| Observation::TooSmall).0, Answer::AlwaysTooSmall);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_data_set_caps_the_batch(samples in prop_oneof![2..20u64, 2..3000u64], drops_last: bool, start in 1..100u64) {
        let job = |batch: u64| match drops_last && batch > samples {
            true => on_gpu(900, Some(0)),
            false => on_gpu(900 + 3 * batch.min(samples), Some(3)),
        };
        let (answer, tried, _) = inquire(search().start(start), job);
        let batch = answer.batch().unwrap();
        // A plateau's start is told by its peak, to a hundredth of the rise.
        prop_assert!(tried.contains(&batch) && batch <= samples && batch >= samples - samples / 100, "{answer:?} {tried:?}");
        prop_assert_eq!(matches!(answer, Answer::Plateau(_)), !drops_last);
    }

    #[test]
    fn batches_that_are_too_small_are_passed(least in 2..4u64, most in 1..40u64, start in 1..100u64, decreases: bool) {
        let job = |batch| match batch {
            _ if batch > most => Observation::TooLarge,
            _ if batch < least => Observation::TooSmall,
            _ => on_gpu(900 + batch, Some(3)),
        };
        let goal = if decreases { Goal::Decrease } else { Goal::Largest };
        let largest = if decreases { most.min(start) } else { most };
        let (answer, tried, _) = inquire(search().start(start).goal(goal), job);
        prop_assert_eq!(answer.batch(), Some(largest).filter(|&batch| batch >= least), "{:?}", tried);
    }

    #[test]
    fn whatever_the_trials_say_the_answer_ran_and_is_believed(kinds in prop::collection::vec((0..8u8, 1..2000u64), 64), max in 1..300u64) {
        let job = |batch: u64| match kinds[batch as usize % kinds.len()] {
            (0, _) => Observation::TooLarge,
            (1, _) => Observation::TooSmall,
            (2, mib) => on_gpu(mib, Some(0)),
            (3, mib) => on_gpu(mib, None),
            (_, mib) => on_gpu(mib, Some(3)),
        };
        let (answer, tried, inquiry) = inquire(Search::new().max(max).budget(Memory::Gpu, 1900 * MIB), job);
        if let Some(batch) = answer.batch() {
            prop_assert!(tried.contains(&batch) && inquiry.doubt(batch).is_none());
            let is_within = matches!(job(batch), Observation::Ran { peaks, .. } if peaks.of(Memory::Gpu) <= Some(1900 * MIB));
            prop_assert!(is_within);
        }
    }
}
