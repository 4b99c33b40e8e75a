//! The process that takes over when memfit is gone, whether it has exited or was killed.
//!
//! It reads a pipe from memfit, and acts when that closes. A trial's heir ends the trial. A real job's heir
//! keeps copying the job's captured output, which would otherwise break. Both then remove memfit's folders.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use memchr::memmem;
use memfit_track::ProcessTree;
use serde::{Deserialize, Serialize};

use super::remove_tree;
use crate::{descriptors, machine, signal_mask};

const PAUSE: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
enum Bequest {
    Folder(OsString),
    /// The id of a keeper, whose job takes the place of any earlier one.
    Job(u32),
}

/// Dropping this dismisses the heir, unless it has been [left in charge](Self::leave_in_charge).
pub(crate) struct Heir(Option<Child>);

impl Heir {
    pub(crate) fn of_trials() -> io::Result<Self> {
        Self::start(&["--ends-job"], Stdio::null(), Stdio::null())
    }

    /// `relayed` is our end of a stream of the job's, and where that leads.
    pub(super) fn of_job(relayed: Option<(&File, &File)>) -> io::Result<Self> {
        match relayed {
            Some((from, to)) => Self::start(&[], from.try_clone()?.into(), to.try_clone()?.into()),
            None => Self::start(&[], Stdio::null(), Stdio::null()),
        }
    }

    /// A child gets only three streams, so the pipe to copy from travels as its standard error.
    fn start(flags: &[&str], from: Stdio, to: Stdio) -> io::Result<Self> {
        let mut command = machine::memfit_again();
        command.arg(Inheritance::NAME).args(flags).stdin(Stdio::piped()).stdout(to).stderr(from);
        // Whatever is sent to end memfit must not end its heir too.
        signal_mask::with_all_blocked(|| command.process_group(0).spawn()).map(|child| Self(Some(child)))
    }

    pub(crate) fn leave_folder(&self, folder: &Path) {
        self.send(&Bequest::Folder(folder.into()));
    }

    pub(super) fn leave_job(&self, job: &memfit_track::Child) {
        self.send(&Bequest::Job(job.keeper_pid()));
    }

    /// For a job that has left processes behind.
    pub(super) fn leave_in_charge(mut self) {
        self.0.take();
    }

    fn send(&self, bequest: &Bequest) {
        if let Some(mut pipe) = self.0.as_ref().and_then(|child| child.stdin.as_ref()) {
            let _ = pipe.write_all(&serde_json::to_vec(bequest).unwrap_or_default());
        }
    }
}

impl Drop for Heir {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// The heir's own side.
#[derive(clap::Args)]
pub(crate) struct Inheritance {
    #[arg(long)]
    ends_job: bool,
}

impl Inheritance {
    /// The hidden command.
    pub(crate) const NAME: &str = "__heir";

    pub(crate) fn run(&self) -> io::Result<()> {
        let _ = rustix::thread::set_name(c"job-heir");
        let _ = descriptors::let_go_of_all();
        let (mut folders, mut job) = (Vec::<OsString>::new(), None);
        for bequest in
            serde_json::Deserializer::from_reader(io::stdin().lock()).into_iter().map_while(Result::ok)
        {
            match bequest {
                Bequest::Folder(folder) => folders.push(folder),
                Bequest::Job(keeper) => job = Some(ProcessTree::kept_by(keeper)),
            }
        }

        if self.ends_job {
            job.iter().for_each(|job| _ = job.end(Duration::ZERO));
            end_strays(&folders);
        } else {
            relay()?;
            while job.as_ref().is_some_and(|job| !job.pids().is_empty()) {
                std::thread::sleep(PAUSE);
            }
        }
        folders.iter().for_each(|folder| _ = remove_tree(folder.as_ref()));
        Ok(())
    }
}

/// If the keeper was killed too, a trial's processes are known only by our folders in their environment.
fn end_strays(folders: &[OsString]) {
    let is_ours =
        |environment: Vec<u8>| folders.iter().any(|it| memmem::find(&environment, it.as_bytes()).is_some());
    let stray = |process: std::fs::DirEntry| {
        let pid = process.file_name().to_str()?.parse().ok()?;
        std::fs::read(process.path().join("environ")).is_ok_and(is_ours).then(|| ProcessTree::of(pid).ok())?
    };
    for tree in std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(stray) {
        tree.end(Duration::ZERO);
    }
}

/// Copies until the job closes its stream, and then lets go of ours, for whose end somebody may wait.
fn relay() -> io::Result<()> {
    let mut from = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let _ = io::stdout().write_all(&buffer[..length]).and_then(|()| io::stdout().flush());
    }
    Ok(rustix::stdio::dup2_stdout(File::create("/dev/null")?)?)
}
