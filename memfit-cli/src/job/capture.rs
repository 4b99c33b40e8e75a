//! Reads a job's output on its way through: for the cause of a failure, and to keep its end.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use memfit_search::{Exit, Scan, Signs};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Heir, conduit};
use crate::secrets::Secrets;

const KEPT_BYTES: usize = 8 << 10;
const KEPT_LINES: usize = 8;
/// No pipe holds more, so whatever comes beyond it is from processes that outlive the job.
const MOST_LEFT_IN_PIPE: usize = 1 << 20;

/// A process that is dying may take this long to let go of its memory and its GPU.
const LONGEST_EXIT: Duration = Duration::from_secs(15);

pub(super) struct Capture {
    state: Arc<State>,
    thread: JoinHandle<Copied>,
}

/// Where the output goes on to.
pub(super) enum Onward {
    Nowhere,
    /// Messages. If nobody takes them any more, the job must still not fail.
    Messages(File),
    /// Results. If they cannot be written, the job must learn of it, so the heir that shares its pipe goes too.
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
    /// Whether it says that memory ran out, and not that the job went on.
    pub(super) tells_of_oom: bool,
}

struct Copied {
    tail: Vec<u8>,
    scan: Scan,
    onward: Onward,
    failure: Option<io::Error>,
}

#[derive(Default)]
pub(crate) struct Captured {
    /// The last lines. A progress bar counts as its last state.
    pub(crate) tail: Option<String>,
    /// The line that would explain a failure, after any that show what the job was doing.
    pub(crate) clue: Option<String>,
    pub(crate) signs: Signs,
    /// How long the job ran on after its last output.
    pub(crate) last_silence: Duration,
    /// Why some of the job's results could not be passed on to a reader that still wanted them.
    pub(crate) lost: Option<io::Error>,
}

impl Captured {
    /// Whether the job said little after its clue or then died, and did not work on in silence.
    pub(crate) fn ends_with_clue(&self) -> bool {
        let is_in_tail = |line: &str| self.tail.as_ref().is_some_and(|tail| tail.contains(line));
        let deciding = self.clue.as_ref().and_then(|clue| clue.lines().last());
        self.last_silence < LONGEST_EXIT
            && deciding.is_some_and(|line| is_in_tail(line) || self.signs.crash.is_some())
    }

    pub(super) fn without(mut self, secrets: &Secrets) -> Self {
        let Signs { crash, cpu_fallback, survived_lack, .. } = &mut self.signs;
        for text in [&mut self.tail, &mut self.clue, crash, cpu_fallback, survived_lack].into_iter().flatten()
        {
            *text = secrets.text(text);
        }
        self
    }

    /// Of two streams, the one that tells why the job ended. Standard output may be about anything, so it
    /// takes the place of standard error only if that has no clue, or its own is its last word.
    pub(super) fn or_output(self, output: Self) -> Self {
        let tells_more = output.clue.is_some() && (self.clue.is_none() || output.ends_with_clue());
        let (mut chosen, other) = if tells_more { (output, self) } else { (self, output) };
        chosen.signs.survived_lack = chosen.signs.survived_lack.or(other.signs.survived_lack);
        // A crash in the other stream says nothing of where this one's clue stands.
        chosen.signs.crash = chosen.signs.crash.or(other.signs.crash.filter(|_| chosen.clue.is_none()));
        Self { lost: chosen.lost.or(other.lost), ..chosen }
    }
}

impl Capture {
    pub(super) fn start(from: File, scan: Scan, onward: Onward) -> io::Result<Self> {
        let latest = Mutex::new(Latest { at: Instant::now(), tells_of_oom: false });
        let state = Arc::new(State { is_over: AtomicBool::new(false), latest });
        let (shared, copied) = (state.clone(), Copied { tail: Vec::new(), scan, onward, failure: None });
        let thread = std::thread::Builder::new().spawn(move || copy(from, copied, &shared))?;
        Ok(Self { state, thread })
    }

    pub(super) fn latest(&self) -> Latest {
        *self.state.latest()
    }

    /// Reads what is left. With `has_survivors`, processes of the job still need a reader after that.
    pub(super) fn finish(self, has_survivors: bool) -> Option<Captured> {
        self.state.is_over.store(true, Ordering::SeqCst);
        let Copied { tail, scan, onward, failure } = self.thread.join().ok()?;
        if let (Onward::Results(_, heir), true) = (onward, has_survivors) {
            heir.leave_in_charge();
        }
        let text = String::from_utf8_lossy(&tail);
        let states = text.lines().filter_map(|line| line.rsplit('\r').find(|state| !state.trim().is_empty()));
        let lines: Vec<String> = states.map(|line| anstream::adapter::strip_str(line).to_string()).collect();
        let tail =
            Some(lines[lines.len().saturating_sub(KEPT_LINES)..].join("\n")).filter(|tail| !tail.is_empty());
        let lost = failure.filter(|error| error.kind() != ErrorKind::BrokenPipe);
        Some(Captured {
            tail,
            last_silence: self.state.latest().silence(),
            signs: scan.signs(),
            clue: scan.excerpt(Exit::default()),
            lost,
        })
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
    let (mut buffer, mut since_over) = (vec![0; 64 << 10], 0);
    while since_over <= MOST_LEFT_IN_PIPE {
        let was_over = state.is_over.load(Ordering::SeqCst);
        let patience = Timespec { tv_sec: 0, tv_nsec: if was_over { 0 } else { 200_000_000 } };
        if let Onward::Messages(to) | Onward::Results(to, _) = &copied.onward {
            conduit::follow_size(&from, to);
        }
        match poll(&mut [PollFd::new(&from, PollFlags::IN)], Some(&patience)) {
            Ok(0) if was_over => break,
            Ok(0) | Err(_) => continue,
            Ok(_) => {}
        }
        let Ok(length @ 1..) = from.read(&mut buffer) else { break };
        let bytes = &buffer[..length];
        // While the reader keeps us waiting, the job is held up by that and not by a lack of memory.
        state.latest().tells_of_oom = false;
        match &copied.onward {
            Onward::Nowhere => {}
            Onward::Messages(to) => drop(write_all(to, bytes)),
            Onward::Results(to, _) => copied.failure = write_all(to, bytes).err(),
        }
        copied.scan.feed(bytes);
        copied.tail.extend_from_slice(bytes);
        copied.tail.drain(..copied.tail.len().saturating_sub(KEPT_BYTES));
        *state.latest() = Latest { at: Instant::now(), tells_of_oom: copied.scan.so_far().is_worth_retrying };
        if copied.failure.is_some() {
            return Copied { onward: Onward::Nowhere, ..copied };
        }
        since_over += if was_over { length } else { 0 };
    }
    copied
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
