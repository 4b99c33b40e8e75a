//! Reads a job's output on its way through: for the cause of a failure, and to keep its end.

use std::io::{PipeReader, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use memfit_search::{Exit, Scan};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const KEPT_BYTES: usize = 8 << 10;
const KEPT_LINES: usize = 8;
/// No pipe holds more, so whatever comes beyond it is from processes that outlive the job.
const MOST_LEFT_IN_PIPE: usize = 1 << 20;

pub(super) struct Capture {
    is_over: Arc<AtomicBool>,
    thread: JoinHandle<(Vec<u8>, Scan)>,
}

pub(super) struct Captured {
    /// The last lines. A progress bar counts as its last state.
    pub(super) tail: Option<String>,
    /// The line that would explain a failure.
    pub(super) clue: Option<String>,
}

impl Capture {
    pub(super) fn start(pipe: PipeReader, scan: Scan, is_shown: bool) -> std::io::Result<Self> {
        let is_over = Arc::new(AtomicBool::new(false));
        let flag = is_over.clone();
        let thread = std::thread::Builder::new().spawn(move || copy(pipe, scan, is_shown, &flag))?;
        Ok(Self { is_over, thread })
    }

    /// Reads what is left.
    pub(super) fn finish(self) -> Option<Captured> {
        self.is_over.store(true, Ordering::SeqCst);
        let (tail, scan) = self.thread.join().ok()?;
        let text = String::from_utf8_lossy(&tail);
        let states = text.lines().filter_map(|line| line.rsplit('\r').find(|state| !state.trim().is_empty()));
        let lines: Vec<String> = states.map(|line| anstream::adapter::strip_str(line).to_string()).collect();
        let tail =
            Some(lines[lines.len().saturating_sub(KEPT_LINES)..].join("\n")).filter(|tail| !tail.is_empty());
        Some(Captured { tail, clue: scan.finish(Exit::default()).line })
    }
}

fn copy(mut pipe: PipeReader, mut scan: Scan, is_shown: bool, is_over: &AtomicBool) -> (Vec<u8>, Scan) {
    let (mut buffer, mut tail, mut since_over) = (vec![0; 64 << 10], Vec::new(), 0);
    while since_over <= MOST_LEFT_IN_PIPE {
        let was_over = is_over.load(Ordering::SeqCst);
        let patience = Timespec { tv_sec: 0, tv_nsec: if was_over { 0 } else { 200_000_000 } };
        match poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&patience)) {
            Ok(0) if was_over => break,
            Ok(0) | Err(_) => continue,
            Ok(_) => {}
        }
        let Ok(length @ 1..) = pipe.read(&mut buffer) else { break };
        // If our own standard error is gone, the job must still not block on its own.
        let _ = is_shown.then(|| std::io::stderr().write_all(&buffer[..length]));
        scan.feed(&buffer[..length]);
        tail.extend_from_slice(&buffer[..length]);
        tail.drain(..tail.len().saturating_sub(KEPT_BYTES));
        since_over += if was_over { length } else { 0 };
    }
    (tail, scan)
}
