//! The flag that adds a user's own rules to the diagnosis.

use anyhow::{Context, Result};
use memfit_search::{Cause, Diagnoser};

#[derive(clap::Args)]
pub(crate) struct PatternFlags {
    /// Treat output lines that match as this cause, as in gpu_oom='arena is full'. With not_oom they are ignored. May be repeated
    #[arg(long, value_name = "CAUSE=REGEX", value_parser = pattern)]
    pattern: Vec<(Cause, String)>,
}

impl PatternFlags {
    pub(crate) fn diagnoser(&self) -> Result<Diagnoser> {
        let add = |diagnoser: Diagnoser, (cause, text): &(Cause, String)| diagnoser.pattern(*cause, text);
        self.pattern.iter().try_fold(Diagnoser::new(), add).context("--pattern")
    }
}

fn pattern(text: &str) -> Result<(Cause, String), &'static str> {
    const FORM: &str =
        "give gpu_oom, host_oom, shm_exhausted, maybe_oom or not_oom, then = and a regular expression";
    let (cause, regex) = text.split_once('=').filter(|(_, regex)| !regex.is_empty()).ok_or(FORM)?;
    let cause =
        serde_json::from_value(cause.trim().to_lowercase().replace('-', "_").into()).map_err(|_| FORM)?;
    Ok((cause, regex.to_owned()))
}
