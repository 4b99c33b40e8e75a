//! Runs or watches the user's real job, and records what it uses.

mod log;

use std::path::{Path, PathBuf};

use anyhow::Result;
use memfit_search::Diagnoser;
use memfit_track::{Results, Tracker};

use super::job::{self, CannotTrack, Plan, Role, Target, Watch};
use super::warnings::Warnings;
use log::NewLog;

pub(crate) struct Options<'a> {
    pub(crate) target: Target<'a>,
    pub(crate) watch: Watch,
    /// A file for every sample and event.
    pub(crate) log: Option<PathBuf>,
    pub(crate) overwrites_log: bool,
}

/// `heartbeat` gets the results so far every two seconds. A job that fails is no error.
pub(crate) fn track(
    options: Options,
    warnings: &Warnings,
    heartbeat: impl FnMut(&Results),
) -> Result<Results> {
    options.watch.check()?;
    let log = options.log.map(|path| NewLog::open(path, options.overwrites_log)).transpose()?;
    let plan = Plan {
        target: options.target,
        role: Role::Real,
        watch: &options.watch,
        gpus: None,
        variables: Vec::new(),
        diagnoser: &Diagnoser::new(),
        warnings,
    };
    let run = job::describe(plan.target);
    let mut last_lines = None;
    let tracker = || {
        let builder = Tracker::builder().run(run.clone());
        match log.and_then(|log| warnings.or_warn(log.begin(run, warnings))) {
            Some((writer, guard)) => {
                last_lines = Some(guard);
                builder.log(writer)
            }
            None => builder,
        }
    };
    let tracked = job::follow(&plan, tracker, heartbeat);
    drop(last_lines);
    match (tracked, plan.target) {
        (Ok(tracked), _) => Ok(tracked.results),
        (Err(error), Target::Command(words)) => Err(CannotTrack::if_no_room(error, words, Vec::new())),
        (Err(error), Target::Process(_) | Target::Block { .. }) => Err(error),
    }
}

/// Fills in `{host}` and `{rank}`. Outside a launcher, a job is its own rank 0.
pub(crate) fn file_name(pattern: &Path) -> PathBuf {
    let Some(text) = pattern.to_str() else { return pattern.to_owned() };
    text.replace("{host}", &job::hostname()).replace("{rank}", &job::rank().unwrap_or(0).to_string()).into()
}
