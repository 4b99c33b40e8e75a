//! What to run, and how.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use memfit_probe::Gpu;
use memfit_search::Diagnoser;
use memfit_track::Run;
use memfit_track::supervise::{Heir, Input};

use super::watch::Watch;
use crate::process::secrets::Secrets;
use crate::process::warnings::Warnings;

/// The variables in which torchrun, Open MPI, MPICH, PMIx and Slurm give a process its rank. Slurm's comes
/// last, because all that a batch script launches inherits it.
const RANK_VARIABLES: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];

/// Additions to a command's environment.
pub(crate) type Variables = Vec<(&'static str, OsString)>;

/// What to track.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Command(&'a [OsString]),
    Process(u32),
    /// A stretch of the process that has started us. It sends events, as a command does.
    Block {
        pid: u32,
        /// Gets the variables that it must set, once it is being watched.
        on_ready: &'a dyn Fn(&Variables),
        /// Waits for the stretch to end, and returns its status.
        wait: fn() -> Option<i32>,
    },
}

impl Target<'_> {
    pub(super) fn secrets(&self) -> Secrets {
        Secrets::of(if let Self::Command(words) = self { words } else { &[] })
    }
}

pub(crate) struct Plan<'a> {
    pub(crate) target: Target<'a>,
    pub(crate) role: Role<'a>,
    pub(crate) watch: &'a Watch,
    /// The cards to watch, if they are known already. Otherwise `watch` decides.
    pub(crate) gpus: Option<Vec<Gpu>>,
    pub(crate) variables: Variables,
    /// What reads the captured output.
    pub(crate) diagnoser: &'a Diagnoser,
    pub(crate) warnings: &'a Warnings,
}

/// Why the job is run.
pub(crate) enum Role<'a> {
    /// It is the user's real job, and runs to its own end.
    Real,
    /// It is a real job that may be started again. Both its streams are read, and it is ended if it hangs after an OOM.
    Retryable {
        input: &'a RefCell<Input>,
        /// After this time it is left alone.
        window: Duration,
    },
    /// It is only run to be measured.
    Trial {
        time_limit: Duration,
        shows_output: bool,
        /// What ends it if memfit is killed.
        heir: &'a Heir,
        /// The Python hook, which trials share. A real job gets one of its own.
        hook: &'a Path,
        /// A folder in /dev/shm that only this trial writes to.
        shm_folder: Option<PathBuf>,
    },
}

impl Plan<'_> {
    pub(super) fn is_trial(&self) -> bool {
        matches!(self.role, Role::Trial { .. })
    }
}

/// The head of a log for a job that starts now, without the command's secrets.
pub(crate) fn describe(target: Target) -> Run {
    let mut run = Run::default();
    run.command = match target {
        Target::Process(pid) | Target::Block { pid, .. } => vec!["process".to_owned(), pid.to_string()],
        Target::Command(words) => words.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
    };
    run.hostname = Some(hostname());
    run.rank = rank();
    run.started_unix_ms = SystemTime::UNIX_EPOCH.elapsed().ok().map(|time| time.as_millis() as u64);
    target.secrets().run(run)
}

pub(crate) fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The rank that a launcher has given this process.
pub(crate) fn rank() -> Option<u32> {
    RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}
