//! The flags that say how a job is watched.

use std::time::Duration;

use memfit_track::Memory;

use super::units;
use crate::process::job::{Amount, Threshold, Watch};

#[derive(clap::Args)]
#[command(next_help_heading = "Watching")]
pub(crate) struct WatchFlags {
    /// The time between samples
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,

    /// Watch only this GPU of "memfit probe" [default: the busiest of all]
    #[arg(long, value_name = "N")]
    device: Option<usize>,

    /// End and fail the whole job if its host memory passes this size. Mapped files do not count
    #[arg(long, value_name = "SIZE", value_parser = units::limit)]
    limit: Option<u64>,

    /// The time between SIGTERM and SIGKILL when --limit ends a job. A job that gets 10% over the limit is killed at once
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = units::time, requires = "limit")]
    grace: Duration,

    /// Print an alert each time memory rises above a level, such as host=80% or gpu=20GiB
    #[arg(long, value_name = "MEMORY=LEVEL", value_delimiter = ',', value_parser = threshold)]
    alert: Vec<Threshold>,

    /// Run this shell line on each alert, with the message in $MEMFIT_ALERT
    #[arg(long, value_name = "CMD", requires = "alert")]
    on_alert: Option<String>,

    /// Ask a Python job to free cached memory when it rises above a level, such as gpu=90%
    #[arg(long, value_name = "MEMORY=LEVEL", value_delimiter = ',', value_parser = threshold)]
    cleanup_at: Vec<Threshold>,

    /// Read the job's standard error as it passes, to find the cause if the job fails
    #[arg(long)]
    capture: bool,

    /// Do not load memfit's hook into Python. memfit then sees no framework peaks or exceptions
    #[arg(long, conflicts_with = "cleanup_at")]
    no_hook: bool,
}

impl WatchFlags {
    pub(crate) fn watch(&self) -> Watch {
        Watch {
            interval: self.interval,
            device: self.device,
            limit: self.limit,
            grace: self.grace,
            alerts: self.alert.clone(),
            on_alert: self.on_alert.clone(),
            cleanups: self.cleanup_at.clone(),
            captures_stderr: self.capture,
            hooks_python: !self.no_hook,
        }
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
