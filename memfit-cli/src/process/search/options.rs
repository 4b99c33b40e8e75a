//! What a search is asked.

use std::ffi::OsString;
use std::time::Duration;

use memfit_estimate::Budget;
use memfit_search::{Diagnoser, Search};

use crate::card::Card;
use crate::process::protection;

pub(crate) struct Options<'a> {
    /// It has `{batch}` in it, or reads `$MEMFIT_BATCH`.
    pub(crate) command: &'a [OsString],
    /// The goal and the batches that are allowed. The budgets are added to it.
    pub(crate) search: Search,
    pub(crate) card: Card,
    pub(crate) budget: Budget,
    /// The host memory that the job may have. Without it, what is available now.
    pub(crate) limit: Option<u64>,
    /// With a number, each trial is a rehearsal of a job on so many cards.
    pub(crate) rehearsed_gpus: Option<u16>,
    /// A PyTorch trial is ended after so many optimizer steps. Without it, it skips ahead through its run.
    pub(crate) steps: Option<u64>,
    /// A trial that runs for this long counts as fitting.
    pub(crate) trial_time: Option<Duration>,
    /// Without a `trial_time`, a trial that runs for this long is given up.
    pub(crate) timeout: Duration,
    pub(crate) shows_output: bool,
    pub(crate) uses_cache: bool,
    pub(crate) diagnoser: Diagnoser,
    pub(crate) protection: protection::Options,
}
