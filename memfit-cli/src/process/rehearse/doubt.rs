//! What could overturn a rehearsal's verdict.

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Doubt {
    /// The script made an optimizer, and ended before its first step.
    NoStep,
    /// One of its optimizers never stepped.
    IdleOptimizer,
    /// It broke off later in its run.
    Failed { error: Option<String> },
    /// Time ran out before its steps repeated.
    TimedOut,
    /// It was ended with more to come, for the reason in `not_reached`.
    Stopped,
    /// It does not fit if these selections keep everything, and may if they keep little.
    Selection { places: Vec<String>, least_required_bytes: Option<u64> },
    /// A computed value became a size.
    Size { places: Vec<String> },
    /// An input that was not looked at could well be too long.
    ThinMargin(Sample),
    /// A loop with no known end keeps more in each round.
    EndlessGrowth { line: String, round_bytes: u64, rounds_until_full: u64 },
}

/// The part of a data set that was looked through, where samples vary in length and have no evident limit.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sample {
    /// Samples, batches or rounds.
    pub(crate) unit: String,
    pub(crate) seen: u64,
    pub(crate) total: Option<u64>,
    pub(crate) longest: Option<u64>,
    /// How many times as long an input could be, and still fit.
    pub(crate) margin: Option<f64>,
}
