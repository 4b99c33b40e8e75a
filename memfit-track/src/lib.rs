#![doc = include_str!("../README.md")]
//!
//! A [`Tracker`] samples a [`Source`] for the host and one for a GPU. All that it sees is a stream of
//! [`Record`]s, which it folds into [`Results`] and may append to a log. A [`LogReader`] gives the
//! same records back, so a report from a log is the report of the run. A reading that failed is
//! `None`, never 0, and never fails the job.
//!
//! [`Stages`] and [`Watchdog`] also work by themselves. On Linux, `ProcessTree` follows a process
//! with its descendants, and the `supervise` feature adds the module `supervise`, which starts such a tree,
//! holds it to a limit, passes signals on to it, and ends it.

mod alarm;
mod error;
mod log;
mod pool;
mod record;
mod results;
mod source;
mod stages;
#[cfg(all(feature = "supervise", target_os = "linux"))]
pub mod supervise;
mod text;
mod ticker;
mod tracker;
mod watchdog;

pub use error::Error;
pub use log::{LogReader, LogWriter};
pub use record::{Alert, Ending, Event, Marks, Memory, Record, Run, Sample, Work};
pub use results::{Growth, Results, Statistics};
#[cfg(target_os = "linux")]
pub use source::ProcessTree;
pub use source::{Level, Source, ThisProcess};
pub use stages::{Stage, Stages};
pub use text::{Size, printable};
pub use tracker::{Tracker, TrackerBuilder};
pub use watchdog::{Cleanup, Watchdog, WatchdogBuilder};
