//! Runs trials under protection, and clears up after each.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use memfit_probe::Gpu;
use memfit_search::{Cause, Diagnoser, Exit};
use memfit_track::supervise::{Heir, Stop};
use memfit_track::{Results, Tracker};

use super::caches::{Caches, Reached, TrialEnd};
use super::confinement::{Confinement, ENTER_COMMAND};
use super::options::{Options, Protection};
use super::scratch::{self, Layout, Scratch};
use super::sift::Sieve;
use super::{enter, remote};
use crate::machine;
use crate::process::cause;
use crate::process::job::{self, Plan, Role, Target, Tracked, Variables, Watch};
use crate::process::warnings::Warnings;

/// A command that is only run to be measured. It has no input, all its output is captured, and none of its
/// processes outlives it.
pub(crate) struct Trial<'a> {
    pub(crate) command: &'a [OsString],
    pub(crate) variables: Variables,
    /// The cards to watch.
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) host_limit: Option<u64>,
    pub(crate) time_limit: Duration,
    /// Whether running until then is a success.
    pub(crate) is_meant_to_time_out: bool,
    pub(crate) shows_output: bool,
    pub(crate) diagnoser: &'a Diagnoser,
    /// The folder for a rehearsal's findings.
    pub(crate) rehearsal: Option<&'a Path>,
}

/// Runs the trials of one command, one after another, each from the same files.
pub(crate) struct Sandbox {
    pub(crate) protection: Protection,
    sieve: Sieve,
    allowed_hosts: String,
    /// The Python hook, which is written out once for all trials.
    hook: PathBuf,
    warnings: Warnings,
    // Fields are dropped in order, and the heir must outlast the folder that it would remove.
    scratch: Scratch,
    heir: Heir,
}

impl Sandbox {
    pub(crate) fn new(options: &Options, command: &[OsString], warnings: &Warnings) -> Result<Self> {
        if options.protection != Some(Protection::None) {
            remote::ensure_local(command)?;
        }
        let caches = Caches::find(&options.kept)?;
        let heir = Heir::for_trials(&job::helper()).context("cannot start a process; check ulimit -u")?;
        let (protection, scratch) = choose_protection(options.protection, &heir)?;
        if protection != Protection::None && scratch.is_all_in_memory() {
            warnings.warn("what the script writes will take RAM; set TMPDIR to a folder on a disk");
        }
        let hook = job::write_hook(&scratch.on_disk().python())
            .context("cannot write a temporary file; check TMPDIR")?;
        Ok(Self {
            protection,
            sieve: Sieve::new(caches),
            allowed_hosts: options.allowed_hosts.join(","),
            hook,
            warnings: warnings.clone(),
            scratch,
            heir,
        })
    }

    /// What the user should know of all trials so far.
    pub(crate) fn notes(&self) -> Vec<String> {
        self.sieve.notes()
    }

    pub(crate) fn run(&self, trial: Trial, heartbeat: impl FnMut(&Results)) -> Result<Tracked> {
        if let Some(folder) = trial.rehearsal {
            self.heir.add_folder(folder);
        }
        self.scratch.begin()?;
        let tracked = self.follow(&trial, heartbeat)?;
        if let Some(reason) = self.scratch.refusal() {
            bail!(reason);
        }

        let computed_at =
            trial.rehearsal.and_then(|folder| folder.join("computed").metadata().ok()?.modified().ok());
        let end = TrialEnd { reached: reached(&tracked, &trial), computed_at };
        for error in self.scratch.layouts().flat_map(|layout| self.sieve.sift(layout, &end, &self.heir)) {
            self.warnings.warn(error);
        }
        self.scratch.clear().context("cannot discard what the script wrote")?;
        Ok(tracked)
    }

    fn follow(&self, trial: &Trial, heartbeat: impl FnMut(&Results)) -> Result<Tracked> {
        let confinement = Confinement {
            rehearsal: trial.rehearsal.map(Path::to_owned),
            caches: self.sieve.caches.folders(),
            command: trial.command.to_vec(),
            ..Confinement::new(self.protection, &self.scratch)
        };
        let mut words = vec![machine::OWN_PROGRAM.into(), ENTER_COMMAND.into()];
        words.extend(confinement.to_arguments());
        let mut variables = trial.variables.clone();
        variables.push(("MEMFIT_ALLOWED_HOSTS", self.allowed_hosts.clone().into()));
        let plan = Plan {
            target: Target::Command(&words),
            role: Role::Trial {
                time_limit: trial.time_limit,
                shows_output: trial.shows_output,
                heir: &self.heir,
                hook: &self.hook,
                shm_folder: self.scratch.in_memory().map(Layout::upper),
            },
            watch: &Watch::for_trial(trial.host_limit),
            gpus: Some(trial.gpus.clone()),
            variables,
            diagnoser: trial.diagnoser,
            warnings: &self.warnings,
        };
        job::follow(&plan, Tracker::builder, heartbeat)
    }
}

fn reached(tracked: &Tracked, trial: &Trial) -> Reached {
    let ending = tracked.results.ending().cloned().unwrap_or_default();
    let cause = || cause::from_output(&tracked.results, trial.diagnoser, Exit::default()).cause;
    match tracked.stop {
        _ if ending.passed_limit_bytes.is_some() => Reached::BrokenOff,
        Some(Stop::TimeUp) if trial.is_meant_to_time_out => Reached::TimeUp,
        Some(Stop::TimeUp) => Reached::BrokenOff,
        Some(Stop::Done) => Reached::Training,
        _ if ending.exit_code == Some(0) || cause() == Cause::GpuOom => Reached::Training,
        _ => Reached::BrokenOff,
    }
}

/// The protection that was asked for, or else the best that works here.
fn choose_protection(asked: Option<Protection>, heir: &Heir) -> Result<(Protection, Scratch)> {
    let prepare = |protection| scratch_that_works(protection, heir).map(|scratch| (protection, scratch));
    if let Some(asked) = asked {
        return prepare(asked).with_context(|| format!("--protect {asked} does not work here"));
    }
    prepare(Protection::Overlay).or_else(|no_overlay| {
        prepare(Protection::Landlock).map_err(|no_landlock| {
            anyhow!(
                "nothing was run, because the script cannot be kept from your files here (overlay: \
                 {no_overlay:#}; landlock: {no_landlock:#}). Use a machine that allows user namespaces or \
                 Landlock, or work in a copy of your project, with output folders of its own, and add \
                 --protect none"
            )
        })
    })
}

/// Not every file system can hold an overlay's changes, so each place is tried.
fn scratch_that_works(protection: Protection, heir: &Heir) -> Result<Scratch> {
    let mut first_failure = None;
    let mut without_overlays = None;
    for place in scratch::places() {
        match Scratch::new(&place, heir).and_then(|scratch| Ok((try_out(protection, &scratch)?, scratch))) {
            // Stand-ins on a disk are better than overlays that fill the RAM.
            Ok((_, scratch)) if scratch.is_all_in_memory() => return Ok(without_overlays.unwrap_or(scratch)),
            Ok((true, scratch)) => return Ok(scratch),
            Ok((false, scratch)) => drop(without_overlays.get_or_insert(scratch)),
            Err(error) => drop(first_failure.get_or_insert(error)),
        }
    }
    without_overlays.ok_or_else(|| first_failure.unwrap_or_else(|| anyhow!("check TMPDIR")))
}

/// A failure halfway cannot be undone, so it is met in a process of its own. Returns false if the files are
/// safe, but the scratch folder could hold no overlay.
fn try_out(protection: Protection, scratch: &Scratch) -> Result<bool> {
    if protection == Protection::None {
        return Ok(true);
    }
    scratch.begin()?;
    let mut command = Command::new(machine::OWN_PROGRAM);
    command.arg(ENTER_COMMAND).args(Confinement::new(protection, scratch).to_arguments());
    command.env_remove("MEMFIT_EVENTS").stdin(Stdio::null());
    let status = command.output().context("cannot start memfit again")?.status;
    let refusal = scratch.refusal();
    scratch.clear()?;
    match status.code() {
        Some(0) => Ok(true),
        Some(code) if code == i32::from(enter::NO_OVERLAYS) => Ok(false),
        _ => bail!(refusal.unwrap_or_else(|| status.to_string())),
    }
}
