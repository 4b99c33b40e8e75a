//! How a job is watched.

use std::time::Duration;

use anyhow::{Result, bail};
use memfit_track::Memory;

#[derive(Clone)]
pub(crate) struct Watch {
    /// The time between samples.
    pub(crate) interval: Duration,
    /// The one GPU to watch. Without it, the busiest counts.
    pub(crate) device: Option<usize>,
    /// The host memory at which the job is ended.
    pub(crate) limit: Option<u64>,
    /// The time between SIGTERM and SIGKILL.
    pub(crate) grace: Duration,
    pub(crate) alerts: Vec<Threshold>,
    /// A shell line to run on each alert.
    pub(crate) on_alert: Option<String>,
    /// The levels at which a Python job is asked to free what it can.
    pub(crate) cleanups: Vec<Threshold>,
    pub(crate) captures_stderr: bool,
    pub(crate) hooks_python: bool,
}

/// A level of one memory.
#[derive(Clone, Copy)]
pub(crate) struct Threshold {
    pub(crate) memory: Memory,
    pub(crate) level: Amount,
}

#[derive(Clone, Copy)]
pub(crate) enum Amount {
    Bytes(u64),
    Percent(f64),
}

impl Watch {
    /// A trial is short, so it is sampled often.
    pub(crate) fn for_trial(limit: Option<u64>) -> Self {
        Self {
            interval: Duration::from_millis(50),
            device: None,
            limit,
            grace: Duration::ZERO,
            alerts: Vec::new(),
            on_alert: None,
            cleanups: Vec::new(),
            captures_stderr: true,
            hooks_python: true,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (flag, thresholds) in [("--alert", &self.alerts), ("--cleanup-at", &self.cleanups)] {
            for memory in Memory::BOTH {
                if thresholds.iter().filter(|threshold| threshold.memory == memory).count() > 1 {
                    bail!("{flag} has more than one level for {memory} memory; give one");
                }
            }
        }
        Ok(())
    }
}

impl Threshold {
    pub(super) fn bytes(&self) -> Option<u64> {
        if let Amount::Bytes(bytes) = self.level { Some(bytes) } else { None }
    }

    /// `None` unless it is a percentage of this memory.
    pub(super) fn percent_of(&self, memory: Memory) -> Option<f64> {
        match self.level {
            Amount::Percent(percent) if self.memory == memory => Some(percent),
            _ => None,
        }
    }
}
