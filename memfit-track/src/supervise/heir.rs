//! The process that takes over when the supervising process is gone, whether that has exited or was killed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{self, Stdio};
use std::time::Duration;

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::child::Child;
use super::descriptors;
use super::folder::remove_tree;
use super::helper::{Helper, JOB_HEIR, TRIAL_HEIR};
use crate::source::ProcessTree;

const POLL: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
enum Instruction {
    Folder(OsString),
    /// The id of a keeper, whose job takes the place of any earlier one.
    Job(u32),
}

/// A helper process that cleans up if this one dies. Dropping this dismisses it.
///
/// It reads a pipe from this process, and acts when that closes. The heir of trials ends the running trial. A real
/// job's heir keeps copying the job's captured output, which would otherwise break. Both then remove their folders.
#[derive(Debug)]
pub struct Heir(Option<process::Child>);

impl Heir {
    /// One for any number of trials that run one after another.
    ///
    /// # Errors
    /// If the helper cannot be started.
    pub fn for_trials(helper: &Helper) -> io::Result<Self> {
        Ok(Self(Some(helper.spawn(TRIAL_HEIR, Stdio::piped(), Stdio::null(), Stdio::null())?)))
    }

    /// `relayed` is our end of a stream of the job's, and where that leads.
    pub(super) fn for_job(helper: &Helper, relayed: Option<(&File, &File)>) -> io::Result<Self> {
        let (from, to) = match relayed {
            Some((from, to)) => (from.try_clone()?.into(), to.try_clone()?.into()),
            None => (Stdio::null(), Stdio::null()),
        };
        // A child gets only three streams, so the pipe to copy from travels as its standard error.
        Ok(Self(Some(helper.spawn(JOB_HEIR, Stdio::piped(), to, from)?)))
    }

    /// Adds a temporary folder that it is to remove. The heir of trials also ends any process that has this path in
    /// its environment.
    pub fn add_folder(&self, folder: &Path) {
        self.send(&Instruction::Folder(folder.into()));
    }

    pub(super) fn set_job(&self, job: &Child) {
        self.send(&Instruction::Job(job.keeper_pid()));
    }

    /// Has it take over now, for a job that has left processes behind.
    pub(super) fn detach(mut self) {
        self.0.take();
    }

    fn send(&self, instruction: &Instruction) {
        if let Some(mut pipe) = self.0.as_ref().and_then(|child| child.stdin.as_ref()) {
            let _ = pipe.write_all(&serde_json::to_vec(instruction).unwrap_or_default());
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

/// What the heir's own process has been told.
#[derive(Default)]
struct Duties {
    job: Option<ProcessTree>,
    folders: Vec<OsString>,
}

impl Duties {
    /// Returns when the supervising process has closed the pipe.
    fn receive() -> Self {
        let _ = rustix::thread::set_name(c"job-heir");
        let _ = descriptors::release_all();
        let mut duties = Self::default();
        let instructions = serde_json::Deserializer::from_reader(io::stdin().lock()).into_iter();
        for instruction in instructions.map_while(Result::ok) {
            match instruction {
                Instruction::Folder(folder) => duties.folders.push(folder),
                Instruction::Job(keeper) => duties.job = Some(ProcessTree::kept_by(keeper)),
            }
        }
        duties
    }

    fn remove_folders(&self) {
        for folder in &self.folders {
            let _ = remove_tree(folder.as_ref());
        }
    }
}

pub(super) fn serve_trials() {
    let duties = Duties::receive();
    if let Some(trial) = &duties.job {
        trial.end(Duration::ZERO);
    }
    end_strays(&duties.folders);
    duties.remove_folders();
}

pub(super) fn serve_job() -> io::Result<()> {
    let duties = Duties::receive();
    relay()?;
    while duties.job.as_ref().is_some_and(|job| !job.pids().is_empty()) {
        std::thread::sleep(POLL);
    }
    duties.remove_folders();
    Ok(())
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
