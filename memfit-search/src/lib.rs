#![doc = include_str!("../README.md")]
//!
//! A [`Search`] is a bisection that the trials' peaks guide. The peaks only choose what to try next, so
//! wrong ones cost trials and never give a batch that did not run. An [`Inquiry`] also doubts a trial that
//! ran without doing its work. [`Retry`] halves the batch of real work
//! until it runs, and remembers the outcome in a [`Cache`]. A [`Diagnoser`] reads an error or a log.
//! Nothing here knows how a trial runs.

mod cache;
mod diagnosis;
mod error;
mod retry;
mod search;
mod simulated;
mod wrong_setting;

pub use cache::{Cache, CacheFile, Entry, Key};
pub use diagnosis::{Cause, Diagnoser, Diagnosis, Exit, Remedy, Scan, Signs};
pub use error::Error;
pub use retry::{GaveUp, Retry};
pub use search::{
    Answer, Doubt, Goal, Inquiry, LimitedBy, Memory, Next, Observation, Outcome, Peaks, Report, Search,
    SearchError, Symptoms, Trial, Verdict,
};
pub use simulated::SimulatedSearch;
pub use wrong_setting::WrongSetting;
