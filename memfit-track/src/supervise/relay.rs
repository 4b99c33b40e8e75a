//! Copies one stream of a job on a thread, shows it to a scanner, and keeps its end.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::conduit;
use super::heir::Heir;
use crate::ticker::lock;

const TAIL_BYTES: usize = 8 << 10;
/// No pipe holds more, so whatever comes beyond it is from processes that outlive the job.
const MOST_LEFT_IN_PIPE: usize = 1 << 20;
/// A stream that is silent for this long has paused.
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
const NO_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// Reads a stream as it goes by.
pub trait Scanner: Send + 'static {
    /// Takes the next bytes, which may end in the middle of a line.
    fn feed(&mut self, bytes: &[u8]);

    /// Whether the stream so far ends with an error that a process has died of. It is asked when the stream pauses.
    fn ends_with_fatal_error(&self) -> bool;
}

/// How a stream stands while its job runs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Activity {
    /// The time since its last output.
    pub silence: Duration,
    /// What its [`Scanner`] said when that silence began.
    pub ends_with_fatal_error: bool,
}

/// What is kept of a stream once its job has ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Recording<S> {
    /// It has been fed the whole stream.
    pub scanner: S,
    /// The last 8 KiB.
    pub tail: Vec<u8>,
    /// How long the job ran on after its last output.
    pub last_silence: Duration,
    /// Why some of the job's results could not be passed on to a reader that still wanted them.
    pub write_error: Option<io::Error>,
}

/// Where a stream goes on to.
pub(super) enum Destination {
    Nowhere,
    /// If nobody takes messages any more, the job must still not fail.
    Messages(File),
    /// If results cannot be written, the job must learn of it. So its pipe is closed, and the heir that shares it goes.
    Results(File, Heir),
}

pub(super) struct Relay<S> {
    shared: Arc<Shared>,
    thread: JoinHandle<Copier<S>>,
}

struct Shared {
    is_job_over: AtomicBool,
    last_output: Mutex<LastOutput>,
}

struct LastOutput {
    at: Instant,
    is_fatal_error: bool,
}

impl LastOutput {
    fn now() -> Self {
        Self { at: Instant::now(), is_fatal_error: false }
    }
}

impl<S: Scanner> Relay<S> {
    pub(super) fn start(from: File, scanner: S, destination: Destination) -> io::Result<Self> {
        let last_output = Mutex::new(LastOutput::now());
        let shared = Arc::new(Shared { is_job_over: AtomicBool::new(false), last_output });
        let copier =
            Copier { shared: shared.clone(), scanner, destination, tail: Vec::new(), write_error: None };
        let thread = std::thread::Builder::new().spawn(move || copier.run(from))?;
        Ok(Self { shared, thread })
    }

    pub(super) fn activity(&self) -> Activity {
        let last = lock(&self.shared.last_output);
        Activity { silence: last.at.elapsed(), ends_with_fatal_error: last.is_fatal_error }
    }

    /// Reads what is left. With `has_survivors`, processes of the job still need a reader after that.
    pub(super) fn finish(self, has_survivors: bool) -> Option<Recording<S>> {
        self.shared.is_job_over.store(true, Ordering::SeqCst);
        let copier = self.thread.join().ok()?;
        if let Destination::Results(_, heir) = copier.destination
            && has_survivors
        {
            heir.detach();
        }
        let last_silence = lock(&self.shared.last_output).at.elapsed();
        let write_error = copier.write_error.filter(|error| error.kind() != ErrorKind::BrokenPipe);
        Some(Recording { scanner: copier.scanner, tail: copier.tail, last_silence, write_error })
    }
}

/// The thread's side.
struct Copier<S> {
    shared: Arc<Shared>,
    scanner: S,
    destination: Destination,
    tail: Vec<u8>,
    write_error: Option<io::Error>,
}

impl<S: Scanner> Copier<S> {
    fn run(mut self, mut from: File) -> Self {
        let mut buffer = vec![0; 64 << 10];
        let mut bytes_since_end = 0;
        let mut has_new_output = false;
        while bytes_since_end <= MOST_LEFT_IN_PIPE {
            let is_job_over = self.shared.is_job_over.load(Ordering::SeqCst);
            if let Destination::Messages(to) | Destination::Results(to, _) = &self.destination {
                conduit::follow_size(&from, to);
            }
            let timeout = if is_job_over { NO_WAIT } else { PAUSE };
            match poll(&mut [PollFd::new(&from, PollFlags::IN)], Some(&timeout)) {
                Ok(0) if is_job_over => break,
                Ok(0) if has_new_output => {
                    has_new_output = false;
                    let is_fatal_error = self.scanner.ends_with_fatal_error();
                    lock(&self.shared.last_output).is_fatal_error = is_fatal_error;
                    continue;
                }
                Ok(0) | Err(_) => continue,
                Ok(_) => {}
            }
            let Ok(length @ 1..) = from.read(&mut buffer) else { break };
            has_new_output = true;
            self.copy(&buffer[..length]);
            if self.write_error.is_some() {
                self.destination = Destination::Nowhere;
                break;
            }
            if is_job_over {
                bytes_since_end += length;
            }
        }
        self
    }

    fn copy(&mut self, bytes: &[u8]) {
        *lock(&self.shared.last_output) = LastOutput::now();
        match &self.destination {
            Destination::Nowhere => {}
            Destination::Messages(to) => drop(write_all(to, bytes)),
            Destination::Results(to, _) => self.write_error = write_all(to, bytes).err(),
        }
        self.scanner.feed(bytes);
        self.tail.extend_from_slice(bytes);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }
}

/// Whoever shares the stream may have made it non-blocking.
fn write_all(mut to: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match to.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(length) => bytes = &bytes[length..],
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(to, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
