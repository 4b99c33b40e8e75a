//! How the kernel keeps a trial or a rehearsal from the user's files.
//!
//! A process can only confine itself. So a trial's first program is memfit again, which does that and then
//! becomes the user's command. What the trial writes lands in a scratch folder, which is sifted afterwards.

mod caches;
mod enter;
mod hub_cache;
mod landlock;
mod mounts;
mod overlay;
mod remote;
mod scratch;
mod sift;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use memfit_track::{Results, Tracker};
use serde::Serialize;

use caches::{Caches, Finish, Progress};
pub(crate) use enter::Entry;
use scratch::{Layout, Scratch};
use sift::Sieve;

use crate::job::{self, Heir, Plan, Stop, Target, Tracked};
use crate::{cause, machine, render};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protection {
    /// Every mount is read-only, under an overlay that vanishes
    Overlay,
    /// The kernel refuses every change, and the script gets stand-ins for its files
    Landlock,
    /// The script really changes and removes files; use a copy of your project
    None,
}

impl std::fmt::Display for Protection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What the user has said about the protection.
pub(crate) struct Wishes<'a> {
    pub(crate) protection: Option<Protection>,
    /// Folders that are to be treated as caches.
    pub(crate) kept: &'a [PathBuf],
    /// Servers that a trial may change.
    pub(crate) allowed_hosts: &'a [String],
}

/// Runs the trials of one command, one after another, each from the same files.
pub(crate) struct Shelter {
    pub(crate) protection: Protection,
    sieve: Sieve,
    allowed_hosts: String,
    /// The Python hook, which is written out once for all trials.
    hook: PathBuf,
    // Fields are dropped in order, and the heir must outlast the folder that it stands in for.
    scratch: Scratch,
    heir: Heir,
}

impl Shelter {
    /// Takes the protection that was asked for, or else the best that works here. It is never `None` unasked.
    pub(crate) fn new(wishes: &Wishes, command: &[OsString]) -> Result<Self> {
        if wishes.protection != Some(Protection::None) {
            remote::ensure_local(command)?;
        }
        let caches = Caches::find(wishes.kept)?;
        let heir = Heir::of_trials().context("cannot start a process; check ulimit -u")?;
        let try_out = |protection| Ok((protection, scratch_that_works(protection, &heir)?));
        let (protection, scratch) = match wishes.protection {
            Some(asked) => try_out(asked).with_context(|| format!("--protect {asked} does not work here"))?,
            None => try_out(Protection::Overlay).or_else(|no_overlay: anyhow::Error| {
                try_out(Protection::Landlock).map_err(|no_landlock| {
                    anyhow::anyhow!(
                        "nothing was run, because the script cannot be kept from your files here (overlay: \
                         {no_overlay:#}; landlock: {no_landlock:#}). Use a machine that allows user namespaces or \
                         Landlock, or work in a copy of your project, with output folders of its own, and add \
                         --protect none"
                    )
                })
            })?,
        };
        if protection != Protection::None && scratch.is_all_in_memory() {
            render::progress(
                "memfit: what the script writes will take RAM; set TMPDIR to a folder on a disk",
            );
        }
        let hook = job::write_hook(&scratch.on_disk().python())
            .context("cannot write a temporary file; check TMPDIR")?;
        Ok(Self {
            hook,
            protection,
            sieve: Sieve::new(caches),
            allowed_hosts: wishes.allowed_hosts.join(","),
            scratch,
            heir,
        })
    }

    /// What the user should know of all trials so far.
    pub(crate) fn notes(&self) -> Vec<String> {
        self.sieve.notes()
    }

    /// Runs a trial and clears up after it. A rehearsal names the folder for its findings.
    pub(crate) fn track(
        &self,
        plan: &Plan,
        rehearsal: Option<&Path>,
        heartbeat: impl FnMut(&Results),
    ) -> Result<Tracked> {
        let Target::Command(command) = plan.target else { bail!("a running process cannot be protected") };
        rehearsal.into_iter().for_each(|folder| self.heir.leave_folder(folder));
        self.scratch.begin()?;
        let entry = Entry {
            rehearsal: rehearsal.map(Path::to_owned),
            caches: self.sieve.caches.folders(),
            command: command.to_vec(),
            ..Entry::new(self.protection, &self.scratch)
        };
        let words = entry.words();
        let mut variables = plan.variables.clone();
        variables.push(("MEMFIT_ALLOWED_HOSTS", self.allowed_hosts.clone().into()));
        let files_in_memory = self.scratch.in_memory().map(Layout::upper);
        let (target, heir) = (Target::Command(&words), Some(&self.heir));
        let sheltered =
            Plan { target, variables, heir, files_in_memory, hook: Some(&self.hook), ..plan.clone() };
        let tracked = job::track(&sheltered, Tracker::builder, heartbeat)?;
        if let Some(reason) = self.scratch.refusal() {
            bail!(reason);
        }

        let finish = Finish {
            progress: progress(&tracked, plan),
            computed_at: rehearsal
                .and_then(|folder| folder.join("computed").metadata().ok()?.modified().ok()),
        };
        for error in self.scratch.layouts().flat_map(|it| self.sieve.sift(it, &finish, &self.heir)) {
            render::progress(&format!("memfit: {error:#}"));
        }
        self.scratch.clear().context("cannot discard what the script wrote")?;
        Ok(tracked)
    }
}

fn progress(tracked: &Tracked, plan: &Plan) -> Progress {
    let ending = tracked.results.ending().cloned().unwrap_or_default();
    let cause = || cause::from_words(&tracked.results, &plan.diagnoser, Default::default()).cause;
    match tracked.stop {
        _ if ending.passed_limit_bytes.is_some() => Progress::BrokenOff,
        Some(Stop::TimeUp) if plan.trial.is_some_and(|trial| trial.is_meant_to_time_out) => Progress::TimeUp,
        Some(Stop::TimeUp) => Progress::BrokenOff,
        Some(Stop::Done) => Progress::AtWork,
        _ if ending.exit_code == Some(0) || cause() == memfit_search::Cause::GpuOom => Progress::AtWork,
        _ => Progress::BrokenOff,
    }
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
    without_overlays.ok_or_else(|| first_failure.unwrap_or_else(|| anyhow::anyhow!("check TMPDIR")))
}

/// A failure halfway cannot be undone, so it is met in a process of its own. Returns false if the files are
/// safe, but the scratch folder could hold no overlay.
fn try_out(protection: Protection, scratch: &Scratch) -> Result<bool> {
    if protection == Protection::None {
        return Ok(true);
    }
    scratch.begin()?;
    let entry = Entry::new(protection, scratch);
    let mut command = machine::memfit_again();
    command.args(&entry.words()[1..]).env_remove("MEMFIT_EVENTS").stdin(Stdio::null());
    let status = command.output().context("cannot start memfit again")?.status;
    let refusal = scratch.refusal();
    scratch.clear()?;
    match status.code() {
        Some(0) => Ok(true),
        Some(code) if code == i32::from(enter::NO_OVERLAYS) => Ok(false),
        _ => bail!(refusal.unwrap_or_else(|| status.to_string())),
    }
}
