//! Reads a job's output on its way through: for the cause of a failure, and to keep its end.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use memfit_search::{Exit, Scan};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Captured, Heir, captured, conduit};
use crate::cause;

const KEPT_BYTES: usize = 8 << 10;
/// No pipe holds more, so whatever comes beyond it is from processes that outlive the job.
const MOST_LEFT_IN_PIPE: usize = 1 << 20;

pub(super) struct Capture {
    state: Arc<State>,
    thread: JoinHandle<Copied>,
}

/// Where the output goes on to.
pub(super) enum Onward {
    Nowhere,
    /// Messages. If nobody takes them any more, the job must still not fail.
    Messages(File),
    /// Results, with or without messages. If they cannot be written, the job must learn of it, so the heir that shares its pipe goes too.
    Results(File, Heir),
}

struct State {
    is_over: AtomicBool,
    latest: Mutex<Latest>,
}

/// How the output stands while the job runs.
#[derive(Clone, Copy)]
pub(super) struct Latest {
    pub(super) at: Instant,
    /// Whether it has paused on an uncaught error that is an OOM.
    pub(super) ends_with_oom: bool,
}

struct Copied {
    tail: Vec<u8>,
    scan: Scan,
    onward: Onward,
    failure: Option<io::Error>,
}

impl Capture {
    pub(super) fn start(from: File, scan: Scan, onward: Onward) -> io::Result<Self> {
        let latest = Mutex::new(Latest { at: Instant::now(), ends_with_oom: false });
        let state = Arc::new(State { is_over: AtomicBool::new(false), latest });
        let (shared, copied) = (state.clone(), Copied { tail: Vec::new(), scan, onward, failure: None });
        let thread = std::thread::Builder::new().spawn(move || copy(from, copied, &shared))?;
        Ok(Self { state, thread })
    }

    pub(super) fn latest(&self) -> Latest {
        *self.state.latest()
    }

    /// Reads what is left. With `has_survivors`, processes of the job still need a reader after that.
    pub(super) fn finish(self, exit: Exit, has_survivors: bool) -> Option<Captured> {
        self.state.is_over.store(true, Ordering::SeqCst);
        let Copied { tail, scan, onward, failure } = self.thread.join().ok()?;
        if let (Onward::Results(_, heir), true) = (onward, has_survivors) {
            heir.leave_in_charge();
        }
        let lost = failure.filter(|error| error.kind() != ErrorKind::BrokenPipe);
        Some(Captured::new(&tail, scan, exit, self.state.latest().silence(), lost))
    }
}

impl State {
    fn latest(&self) -> MutexGuard<'_, Latest> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Latest {
    pub(super) fn silence(self) -> Duration {
        self.at.elapsed()
    }
}

fn copy(mut from: File, mut copied: Copied, state: &State) -> Copied {
    let (mut buffer, mut since_over, mut is_weighed) = (vec![0; 64 << 10], 0, true);
    while since_over <= MOST_LEFT_IN_PIPE {
        let was_over = state.is_over.load(Ordering::SeqCst);
        let patience = Timespec { tv_sec: 0, tv_nsec: if was_over { 0 } else { 200_000_000 } };
        if let Onward::Messages(to) | Onward::Results(to, _) = &copied.onward {
            conduit::follow_size(&from, to);
        }
        match poll(&mut [PollFd::new(&from, PollFlags::IN)], Some(&patience)) {
            Ok(0) if was_over => break,
            Ok(0) if !std::mem::replace(&mut is_weighed, true) => {
                state.latest().ends_with_oom = ends_with_oom(&copied.scan);
                continue;
            }
            Ok(0) | Err(_) => continue,
            Ok(_) => {}
        }
        let Ok(length @ 1..) = from.read(&mut buffer) else { break };
        let bytes = &buffer[..length];
        (*state.latest(), is_weighed) = (Latest { at: Instant::now(), ends_with_oom: false }, false);
        match &copied.onward {
            Onward::Nowhere => {}
            Onward::Messages(to) => drop(write_all(to, bytes)),
            Onward::Results(to, _) => copied.failure = write_all(to, bytes).err(),
        }
        copied.scan.feed(bytes);
        copied.tail.extend_from_slice(bytes);
        copied.tail.drain(..copied.tail.len().saturating_sub(KEPT_BYTES));
        if copied.failure.is_some() {
            return Copied { onward: Onward::Nowhere, ..copied };
        }
        since_over += if was_over { length } else { 0 };
    }
    copied
}

fn ends_with_oom(scan: &Scan) -> bool {
    cause::is_oom(&scan.so_far()) && {
        let signs = scan.signs();
        signs.crash.is_some() && captured::is_last_word(&signs)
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
