//! A job's log: it has one writer, and a disk that hangs holds up neither the sampling nor the limit.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use memfit_track::{LogWriter, Run};

use crate::process::warnings::Warnings;

/// So many lines wait for a slow disk: an hour's, at the usual interval.
const BACKLOG: usize = 4096;
/// How long the last lines get, once the job is over.
const PATIENCE: Duration = Duration::from_secs(10);

/// A log's file, claimed before its job starts. If the job never does, all is as it was.
pub(super) struct NewLog {
    file: File,
    /// The path, while the file is one that we made and have not used.
    unused: Option<PathBuf>,
}

impl NewLog {
    pub(super) fn open(path: PathBuf, overwrite: bool) -> Result<Self> {
        const FIX: &str = "give another name, or one with {host} and {rank} in it";
        let shown = path.display();
        let opened = match File::create_new(&path) {
            Ok(file) => Ok(Self { file, unused: Some(path.clone()) }),
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            Err(_) if overwrite || !path.is_file() => {
                let file = File::options().write(true).create(true).truncate(false).open(&path);
                file.map(|file| Self { file, unused: None })
            }
            Err(_) => bail!("--log {shown}: that file exists; {FIX}, or add --overwrite"),
        };
        let mut log = opened.with_context(|| {
            format!("--log {shown}: cannot write there; check that its folder exists and is writable")
        })?;
        if log.is_file() && !log.claim() {
            log.unused = None;
            bail!("--log {shown}: another memfit is writing that log; {FIX}");
        }
        Ok(log)
    }

    fn is_file(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.is_file())
    }

    /// `report --follow` holds the lock for a moment, to see whether it is free. Some file systems have no locks.
    fn claim(&self) -> bool {
        (0..5).any(|tries| {
            std::thread::sleep(Duration::from_millis(10) * tries);
            !matches!(self.file.try_lock(), Err(TryLockError::WouldBlock))
        })
    }

    /// The second value waits for the last lines when it is dropped.
    pub(super) fn begin(mut self, run: Run, warnings: &Warnings) -> Result<(LogWriter, impl Drop + use<>)> {
        self.unused = None;
        let begin = || {
            if self.is_file() {
                self.file.set_len(0)?;
            }
            let (queue, lines) = sync_channel(BACKLOG);
            let file = self.file.try_clone()?;
            let failure = Arc::new(OnceLock::new());
            let last_lines = LastLines { queue: queue.clone(), warnings: warnings.clone() };
            let writer = LogWriter::new(Queue { queue, failure: failure.clone() }, run)?;
            let warnings = warnings.clone();
            std::thread::Builder::new().spawn(move || write_lines(lines, file, &failure, &warnings))?;
            anyhow::Ok((writer, last_lines))
        };
        begin().context("--log: cannot write, so the job runs without a log")
    }
}

impl Drop for NewLog {
    fn drop(&mut self) {
        self.unused.iter().for_each(|path| drop(std::fs::remove_file(path)));
    }
}

enum Task {
    Write(Vec<u8>),
    /// Dropping this tells that all earlier lines are written.
    Confirm(#[expect(dead_code)] std::sync::mpsc::Sender<()>),
}

struct Queue {
    queue: SyncSender<Task>,
    /// Why the log is incomplete, once it is.
    failure: Arc<OnceLock<String>>,
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.queue.try_send(Task::Write(line.to_vec())).is_err() {
            self.failure.get_or_init(|| "its reader or its disk is not keeping up".to_owned());
        }
        Ok(line.len())
    }

    /// This is how the tracker learns of it, for its summary.
    fn flush(&mut self) -> io::Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(io::Error::other(failure.clone())))
    }
}

fn write_lines(tasks: Receiver<Task>, mut file: File, failure: &OnceLock<String>, warnings: &Warnings) {
    let mut is_torn = false;
    let mut has_warned = false;
    for task in tasks {
        let Task::Write(line) = task else { continue };
        // A failed write may have left part of a line, which the next must not join.
        let start: &[u8] = if is_torn { b"\n" } else { b"" };
        let written = file.write_all(&[start, line.trim_ascii_start()].concat());
        is_torn = written.map_err(|error| failure.get_or_init(|| error.to_string())).is_err();
        if !has_warned && let Some(failure) = failure.get() {
            has_warned = true;
            warnings.warn(format!("the log is incomplete, because writing to it failed: {failure}"));
        }
    }
}

struct LastLines {
    queue: SyncSender<Task>,
    warnings: Warnings,
}

impl Drop for LastLines {
    fn drop(&mut self) {
        let (confirmation, confirmed) = channel();
        let is_queued = self.queue.try_send(Task::Confirm(confirmation)).is_ok();
        if !is_queued || confirmed.recv_timeout(PATIENCE) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
            self.warnings.warn("the log is incomplete, because its reader or its disk is not keeping up");
        }
    }
}
