//! The flags that say how a job is watched.

use std::time::Duration;

use anyhow::{Result, bail};
use memfit_track::Memory;

use super::units;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Watching")]
pub(crate) struct WatchFlags {
    /// The time between samples
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    pub(crate) interval: Duration,

    /// Watch only this GPU of "memfit probe" [default: the busiest of all]
    #[arg(long, value_name = "N")]
    pub(crate) device: Option<usize>,

    /// End and fail the whole job if its host memory passes this size. Mapped files do not count
    #[arg(long, value_name = "SIZE", value_parser = units::limit)]
    pub(crate) limit: Option<u64>,

    /// The time between SIGTERM and SIGKILL when the limit ends a job, unless it grows a tenth past that
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = units::time, requires = "limit")]
    pub(crate) grace: Duration,

    /// Say so each time a memory rises above a level, such as host=80% or gpu=20GiB
    #[arg(long, value_name = "MEMORY=LEVEL", value_delimiter = ',', value_parser = threshold)]
    pub(crate) alert: Vec<Threshold>,

    /// Run this shell line on each alert, with the message in $MEMFIT_ALERT
    #[arg(long, value_name = "CMD", requires = "alert")]
    pub(crate) on_alert: Option<String>,

    /// Ask a Python job to free what it can above a level, given as for --alert
    #[arg(long, value_name = "MEMORY=LEVEL", value_delimiter = ',', value_parser = threshold)]
    pub(crate) cleanup_at: Vec<Threshold>,

    /// Read standard error on its way through, to find the cause if the job fails. It is then no terminal
    #[arg(long)]
    pub(crate) capture: bool,

    /// Leave Python processes alone: no framework figures, exceptions or cleanups
    #[arg(long, conflicts_with = "cleanup_at")]
    pub(crate) no_hook: bool,
}

impl WatchFlags {
    /// A trial is sampled often, since it is short, and gets no grace.
    pub(crate) fn for_trials(limit: Option<u64>) -> Self {
        Self { interval: Duration::from_millis(50), limit, ..Self::default() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (flag, thresholds) in [("--alert", &self.alert), ("--cleanup-at", &self.cleanup_at)] {
            for memory in Memory::BOTH {
                if thresholds.iter().filter(|threshold| threshold.memory == memory).count() > 1 {
                    bail!("{flag} has more than one level for {memory} memory; give one");
                }
            }
        }
        Ok(())
    }
}

/// A level of one memory.
#[derive(Clone, Copy)]
pub(crate) struct Threshold {
    pub(crate) memory: Memory,
    level: Amount,
}

#[derive(Clone, Copy)]
enum Amount {
    Bytes(u64),
    Percent(f64),
}

impl Threshold {
    pub(crate) fn bytes(&self) -> Option<u64> {
        if let Amount::Bytes(bytes) = self.level { Some(bytes) } else { None }
    }

    pub(crate) fn percent(&self) -> Option<f64> {
        if let Amount::Percent(percent) = self.level { Some(percent) } else { None }
    }
}

fn threshold(text: &str) -> Result<Threshold, String> {
    const FORM: &str = "give host= or gpu= with a size or a percentage, such as host=80% or gpu=20GiB";
    let (name, level) = text.split_once('=').ok_or(FORM)?;
    let memory = Memory::BOTH
        .into_iter()
        .find(|memory| name.trim().eq_ignore_ascii_case(&memory.to_string()))
        .ok_or(FORM)?;
    let level = match level.trim().ends_with('%') {
        true => Amount::Percent(
            units::percent(level)
                .ok()
                .filter(|percent| (0.0..=100.0).contains(percent))
                .ok_or("give 0% to 100%")?,
        ),
        false => Amount::Bytes(units::size(level).map_err(|_| FORM)?),
    };
    Ok(Threshold { memory, level })
}

fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
    Some(units::time(text)?)
        .filter(|time| allowed.contains(time))
        .ok_or_else(|| "give a time from 1ms to 24h".to_owned())
}
