//! The crate's tests, through its public interface.

mod cache;
mod diagnosis;
mod inquiry;
mod remedies;
mod remembered;
mod retry;
mod search;
mod signs;
mod simulated;
mod verdicts;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { cases: 512, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}
