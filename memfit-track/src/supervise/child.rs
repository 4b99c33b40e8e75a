//! A job's first process, started under a keeper.

use std::io::{PipeReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStderr, Command, ExitStatus};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::keeper::{self, Report};
use crate::error::Error;
use crate::record::Ending;
use crate::source::{ProcessTree, ThisProcess};

/// A running job. Its streams, terminal and process group are as the [`Command`] sets them.
///
/// The job's parent is a small fork of this process, which adopts the job's orphans and reports each
/// exit. So the tree is exactly the job's, however many others this process runs. The job outlives this
/// handle and this process, unless it is [ended](ProcessTree::end).
#[derive(Debug)]
pub struct Child {
    pid: u32,
    keeper_pid: u32,
    tree: ProcessTree,
    status: Arc<OnceLock<Option<ExitStatus>>>,
    /// The job's standard error, if the command piped it.
    pub stderr: Option<ChildStderr>,
}

impl Child {
    /// Starts `command`. Do this early: a process's peak as the system reports it starts at its parent's size.
    ///
    /// # Errors
    /// If it cannot be started.
    pub fn spawn(mut command: Command) -> Result<Self, Error> {
        let inherited = ThisProcess::resident_bytes().unwrap_or(0);
        // The thread comes first, so that an error never leaves a job running.
        let (hand_over, job) = std::sync::mpsc::channel();
        std::thread::Builder::new()
            .name("memfit-reap".to_owned())
            .spawn(move || job.recv().map(Reaper::run).is_ok())?;

        let (tree, (mut reports, mut keeper)) =
            ProcessTree::starting(|| Ok(keeper::spawn(&mut command)?), |(_, keeper)| keeper.id())?;
        let pid =
            next_report(&mut reports).ok_or_else(|| std::io::Error::other("the job's keeper died"))?.pid;
        let stderr = keeper.stderr.take();
        let child = Self { pid, keeper_pid: keeper.id(), tree, status: Arc::default(), stderr };
        let status = child.status.clone();
        let _ = hand_over.send(Reaper { reports, keeper, pid, inherited, tree: child.tree(), status });
        Ok(child)
    }

    /// The id of the job's parent, which lives as long as any of the job's processes.
    pub fn keeper_pid(&self) -> u32 {
        self.keeper_pid
    }

    /// The id of the job's first process.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The job with all that it starts, as a source, and for its [peak](ProcessTree::peak).
    pub fn tree(&self) -> ProcessTree {
        self.tree.clone()
    }

    /// Waits for the job's first process. Others may live on, as they would without supervision.
    pub fn wait(&self) -> Ending {
        let status = *self.status.wait();
        // Somebody killed the keeper. The job's status is lost, but not the job.
        while status.is_none() && self.tree.pids().contains(&self.pid) {
            std::thread::sleep(Duration::from_millis(200));
        }
        Ending {
            exit_code: status.and_then(|it| it.code()),
            signal: status.and_then(|it| it.signal()),
            ..Ending::default()
        }
    }

    /// Sends a signal to the job's first process, if that is still running.
    pub fn signal(&self, number: i32) {
        if self.tree.pids().contains(&self.pid) {
            keeper::signal(self.pid, number);
        }
    }
}

/// Reads a keeper's reports until all of its job is gone.
struct Reaper {
    reports: PipeReader,
    keeper: std::process::Child,
    pid: u32,
    /// A peak up to this may be no more than the size of the process that forked.
    inherited: u64,
    tree: ProcessTree,
    status: Arc<OnceLock<Option<ExitStatus>>>,
}

impl Reaper {
    fn run(mut self) {
        while let Some(report) = next_report(&mut self.reports) {
            if report.peak_bytes > self.inherited {
                self.tree.record_exit(report.peak_bytes, report.faults);
            }
            if report.pid == self.pid {
                self.status.get_or_init(|| Some(ExitStatus::from_raw(report.status)));
            }
        }
        self.status.get_or_init(|| None);
        let _ = self.keeper.wait();
    }
}

fn next_report(reports: &mut PipeReader) -> Option<Report> {
    let mut bytes = [0; Report::SIZE];
    reports.read_exact(&mut bytes).ok().map(|()| Report::from_bytes(bytes))
}
