//! What to run or watch, and when to stop it.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use memfit_probe::Gpu;
use memfit_search::Diagnoser;
use memfit_track::Run;

use super::{Heir, Input};
use crate::flags::WatchFlags;
use crate::secrets::Secrets;

/// The variables in which torchrun, Open MPI, MPICH, PMIx and Slurm give a process its rank. Slurm's comes
/// last, because all that a batch script launches inherits it.
const RANK_VARIABLES: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];

/// What to track.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Command(&'a [OsString]),
    Process(u32),
}

impl Target<'_> {
    pub(super) fn secrets(&self) -> Secrets {
        Secrets::of(if let Self::Command(words) = self { words } else { &[] })
    }
}

#[derive(Clone)]
pub(crate) struct Plan<'a> {
    pub(crate) target: Target<'a>,
    pub(crate) watch: &'a WatchFlags,
    /// The cards to watch, if they are known already. Otherwise `watch` decides.
    pub(crate) gpus: Option<Vec<Gpu>>,
    /// Added to the command's environment.
    pub(crate) variables: Vec<(&'static str, OsString)>,
    /// What reads the captured output.
    pub(crate) diagnoser: Diagnoser,
    /// Without one, the job is the user's real one, and runs to its own end.
    pub(crate) trial: Option<Trial>,
    /// What ends a trial if memfit is killed.
    pub(crate) heir: Option<&'a Heir>,
    /// A trial's Python hook. A real job gets one of its own.
    pub(crate) hook: Option<&'a Path>,
    /// A folder in /dev/shm that only this job writes to, so that all its files are known to be the job's.
    pub(crate) files_in_memory: Option<PathBuf>,
    pub(crate) retry: Option<Retry<'a>>,
}

/// A real job that may be started again. Both its streams are read, and it is ended if it hangs after an OOM.
#[derive(Clone, Copy)]
pub(crate) struct Retry<'a> {
    pub(crate) input: &'a RefCell<Input>,
    /// After this time it is left alone.
    pub(crate) window: Duration,
}

/// A job that is only run to be measured. It has no input, all its output is captured, and none of its
/// processes outlives it. Each is ended by SIGKILL, since many a job saves a checkpoint on SIGTERM.
#[derive(Clone, Copy)]
pub(crate) struct Trial {
    pub(crate) time_limit: Duration,
    /// Whether running until then is a success.
    pub(crate) is_meant_to_time_out: bool,
    pub(crate) shows_output: bool,
}

/// Why memfit ended a trial, or a job that it will start again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// It said that it had run enough.
    Done,
    /// One of its processes ran out of memory, and the others might wait for that one for ever.
    OutOfMemory,
    TimeUp,
    Interrupted,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(target: Target<'a>, watch: &'a WatchFlags) -> Self {
        Self {
            target,
            watch,
            gpus: None,
            variables: Vec::new(),
            diagnoser: Diagnoser::new(),
            trial: None,
            heir: None,
            hook: None,
            files_in_memory: None,
            retry: None,
        }
    }
}

/// The head of a log for a job that starts now, without the command's secrets.
pub(crate) fn describe(target: &Target) -> Run {
    let mut run = Run::default();
    run.command = match target {
        Target::Process(pid) => vec!["process".to_owned(), pid.to_string()],
        Target::Command(words) => words.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
    };
    run.hostname = Some(rustix::system::uname().nodename().to_string_lossy().into_owned());
    run.rank = RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
    run.started_unix_ms = SystemTime::UNIX_EPOCH.elapsed().ok().map(|time| time.as_millis() as u64);
    target.secrets().run(run)
}
