//! Finds the lines that matter in a stream of any length.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::{memchr2, memmem, memrchr2};
use regex::bytes::Regex;

use super::evidence::Evidence;
use super::findings::Findings;
use super::rules::{self, Line};
use super::verdict::{Cause, Diagnosis, Exit, Signs};
use super::{Diagnoser, advice, crash, ending, table};

/// Input is taken in pieces of this size, which stay in the processor's cache.
const PIECE: usize = 64 << 10;
/// Of a longer line, so much is read on each side of a clue.
const REACH: usize = 2 << 10;
/// So much of a log's end is searched for a crash.
const TAIL: usize = 32 << 10;
/// Text that was copied from a web page has these.
const NO_BREAK_SPACE: &[u8] = "\u{a0}".as_bytes();

/// A log that is being read, in constant memory. Write the log to it, and then [`finish`](Self::finish).
#[derive(Clone, Debug)]
pub struct Scan {
    diagnoser: Diagnoser,
    /// What has come since the last whole line.
    pending: Vec<u8>,
    /// A buffer for the same in lower case.
    lower: Vec<u8>,
    /// Where `pending` starts in the log.
    offset: u64,
    /// At least the last [`TAIL`] bytes before `pending`.
    tail: Vec<u8>,
    evidence: Evidence,
}

impl Scan {
    pub(super) fn new(diagnoser: Diagnoser) -> Self {
        Self {
            diagnoser,
            pending: Vec::new(),
            lower: Vec::new(),
            offset: 0,
            tail: Vec::new(),
            evidence: Evidence::default(),
        }
    }

    /// Takes the next bytes, which may end anywhere and need not be UTF-8.
    pub fn feed(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(PIECE) {
            // Without its zero bytes, UTF-16 is readable enough.
            match memchr::memchr(0, piece) {
                None => self.pending.extend_from_slice(piece),
                Some(_) => self.pending.extend(piece.iter().filter(|&&byte| byte != 0)),
            }
            let length = self.pending.len();
            match memrchr2(b'\n', b'\r', &self.pending) {
                Some(end) => self.read(end + 1, end + 1),
                // An endless line is read in overlapping parts.
                None if length > PIECE => self.read(length, length - REACH),
                None => {}
            }
        }
    }

    /// The diagnosis of the whole lines so far, for a job that may still be running. A lack of memory that the
    /// job said it would survive is no cause here. This is cheap enough to ask after every piece.
    pub fn so_far(&self) -> Diagnosis {
        advice::diagnose(&self.findings(0), Exit::default())
    }

    /// What the output shows, whatever the job's exit status. An unfinished last line counts.
    pub fn signs(&self) -> Signs {
        let whole = self.with_last_line();
        let tail = without_colour(&whole.tail[whole.tail.len().saturating_sub(TAIL)..]);
        let tail = String::from_utf8_lossy(&tail);
        // A progress bar counts as its last state.
        let lines = tail.lines().filter_map(|line| line.rsplit('\r').find(|state| !state.is_empty()));
        let lines = lines.filter(|line| self.diagnoser.cause_by_pattern(line) != Some(Cause::NotOom));
        let found = whole.so_far();
        let is_sure = matches!(found.cause, Cause::GpuOom | Cause::HostOom | Cause::ShmExhausted);
        let reported_lack = found.line.filter(|line| is_sure && crash::is_a_report(line));
        let (crash, lines_after_error) = crash::find(lines, reported_lack.as_deref());
        Signs {
            crash: crash.map(str::to_owned),
            reported_lack,
            lines_after_error,
            cpu_fallback: whole.evidence.cpu_fallback,
            survived_lack: whole.evidence.survived_lack,
        }
    }

    /// A few lines to keep in place of the whole log: the one that decides with this `exit`, after those that
    /// show what the job was doing. Reading them gives the same cause and remedies. Where no line decides,
    /// there is at most one, which says that a model was loading.
    pub fn excerpt(&self, exit: Exit) -> Option<String> {
        let found = self.with_last_line().findings(0);
        let lines = found.excerpt(ending::classify(&found, exit).1);
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    /// The diagnosis of the log, given the way that its job ended.
    pub fn finish(self, exit: Exit) -> Diagnosis {
        Self::finish_all([self], exit)
    }

    /// The same for several logs of one job, such as its output, its errors and its scheduler's account.
    /// [`Diagnosis::log`] tells which of them decided.
    pub fn finish_all(scans: impl IntoIterator<Item = Self>, exit: Exit) -> Diagnosis {
        let findings = scans.into_iter().enumerate().map(|(log, mut scan)| {
            scan.read_last_line();
            scan.findings(log)
        });
        advice::diagnose(&findings.fold(Findings::default(), Findings::join), exit)
    }

    fn findings(&self, log: usize) -> Findings {
        self.evidence.findings(self.offset, log)
    }

    fn with_last_line(&self) -> Self {
        let mut whole = self.clone();
        whole.read_last_line();
        whole
    }

    fn read_last_line(&mut self) {
        self.read(self.pending.len(), self.pending.len());
    }

    /// Reads the first `length` pending bytes, and lets go of the first `done`.
    fn read(&mut self, length: usize, done: usize) {
        if length == 0 {
            return;
        }
        let removed = replace_no_break_spaces(&mut self.pending, length);
        let length = length - removed;
        let done = done.saturating_sub(removed);
        let text = &self.pending[..length];
        self.lower.clear();
        self.lower.extend(text.iter().map(u8::to_ascii_lowercase));
        let next_clue = |from: usize| Some(from + rules::find_clue(&self.lower[from..])?);
        let next_match =
            |from: usize| Some(self.diagnoser.any_pattern.as_ref()?.find_at(text, from)?.start());
        let mut clue = next_clue(0);
        let mut pattern_match = next_match(0);
        while let Some(place) = clue.into_iter().chain(pattern_match).min() {
            let near = place.saturating_sub(REACH);
            let far = length.min(place + REACH);
            let start = memrchr2(b'\n', b'\r', &text[near..place]).map_or(near, |end| near + end + 1);
            let end = memchr2(b'\n', b'\r', &text[place..far]).map_or(far, |end| place + end);
            let line = without_colour(&text[start..end]);
            let line = String::from_utf8_lossy(&line);
            let line = Line::new(&line, self.offset + start as u64, self.offset + end as u64);
            match self.diagnoser.cause_by_pattern(line.text) {
                Some(Cause::NotOom) => {}
                Some(cause) => self.evidence.add_fatal(cause, &line),
                None => self.evidence.add(&line),
            }
            let from = if end == place + REACH { end - REACH / 2 } else { length.min(end + 1) };
            if from == length {
                break;
            }
            // A place that was found before and is still ahead is not looked for again.
            if clue.is_some_and(|place| place < from) {
                clue = next_clue(from);
            }
            if pattern_match.is_some_and(|place| place < from) {
                pattern_match = next_match(from);
            }
        }
        self.evidence.continue_message(text, self.offset);
        if self.tail.len() > 2 * TAIL {
            self.tail.drain(..self.tail.len() - TAIL);
        }
        self.tail.extend_from_slice(&text[done.saturating_sub(TAIL)..done]);
        self.pending.drain(..done);
        self.offset += done as u64;
    }
}

/// Within the first `length` bytes. Returns how many fewer those are now.
fn replace_no_break_spaces(text: &mut Vec<u8>, length: usize) -> usize {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| table::compile(r"\xc2\xa0"));
    if memmem::find(&text[..length], NO_BREAK_SPACE).is_none() {
        return 0;
    }
    let plain = PATTERN.replace_all(&text[..length], b" ").into_owned();
    let removed = length - plain.len();
    text.splice(..length, plain);
    removed
}

fn without_colour(line: &[u8]) -> Cow<'_, [u8]> {
    static CODES: LazyLock<Regex> = LazyLock::new(|| table::compile(r"\x1b\[[0-9;?]*[A-Za-z]"));
    if line.contains(&0x1b) { CODES.replace_all(line, b"") } else { line.into() }
}

impl std::io::Write for Scan {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
