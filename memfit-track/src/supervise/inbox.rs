//! The file through which a job in any language talks to its supervisor.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::Error;
use crate::log::Lines;
use crate::record::{Event, Marks, Work};

const LONGEST_LINE: usize = 64 << 10;
/// Longer names are cut, so that a table of them stays small.
const LONGEST_NAME: usize = 200;
/// How often the file is looked at where the system will not say when it changes.
const FALLBACK_PAUSE: Duration = Duration::from_millis(50);

/// Reads the JSON lines that a job appends to a file: `{"stage": "validate"}`, `{"gpu_peak_bytes": 123}`
/// and the other fields of [`Marks`], `{"exception": "…"}`, `{"note": "…"}` and `{"done": true}`.
///
/// `{"phase": "validate"}` is a stage that the job did not ask for. It counts until the job names a stage of its own.
#[derive(Debug)]
pub struct Inbox {
    lines: Lines<Appended>,
    changes: Option<OwnedFd>,
    skipped: u64,
    has_own_stages: bool,
}

/// What one line says.
struct Line {
    events: Vec<Event>,
    phase: Option<String>,
}

impl Inbox {
    /// Makes the file, which must not exist.
    ///
    /// # Errors
    /// If it cannot be made.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let file = Appended::create(path)?;
        let changes = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK).ok();
        let changes =
            changes.filter(|changes| inotify::add_watch(changes, path, inotify::WatchFlags::MODIFY).is_ok());
        Ok(Self { lines: Lines::new(file, LONGEST_LINE), changes, skipped: 0, has_own_stages: false })
    }

    /// Returns when the file may have grown.
    pub fn wait(&self) {
        let Some(changes) = &self.changes else { return std::thread::sleep(FALLBACK_PAUSE) };
        // A change made on another machine is not announced.
        let _ = poll(&mut [PollFd::new(changes, PollFlags::IN)], Some(&Timespec { tv_sec: 2, tv_nsec: 0 }));
        let _ = rustix::io::read(changes, &mut [0; 4096]);
    }

    /// Hands over the events of all new lines. With `is_last`, a line need not have its newline.
    pub fn drain(&mut self, is_last: bool, mut take: impl FnMut(Event)) {
        while let Some(line) =
            self.lines.next(parse).ok().flatten().or_else(|| is_last.then(|| self.lines.rest(parse))?)
        {
            let Some(Line { events, phase }) = line else {
                self.skipped += 1;
                continue;
            };
            self.has_own_stages |= events.iter().any(|event| matches!(event, Event::Stage(_)));
            let phase = phase.filter(|_| !self.has_own_stages).map(Event::Stage);
            events.into_iter().chain(phase).for_each(&mut take);
        }
    }

    /// Whether the job has written the file anew, where it should append. Events may then have been lost.
    pub fn was_overwritten(&self) -> bool {
        self.lines.source().was_overwritten
    }

    /// How many lines were malformed, or longer than 64 KiB.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }
}

/// Reads a growing file, and starts again from the top if what it last read is no longer there.
#[derive(Debug)]
struct Appended {
    file: File,
    position: u64,
    /// The bytes just before that position.
    last: Vec<u8>,
    was_overwritten: bool,
}

impl Appended {
    const REMEMBERED: usize = 512;

    /// It starts with a blank line, so that even the first overwriting shows.
    fn create(path: &Path) -> io::Result<Self> {
        let file = File::create_new(path)?;
        let last = b"\n".to_vec();
        file.write_all_at(&last, 0)?;
        Ok(Self { file, position: last.len() as u64, last, was_overwritten: false })
    }
}

impl Read for Appended {
    /// The old bytes and the new are read in one call, so that no overwriting can come between them.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut both = vec![0; self.last.len() + buffer.len()];
        let length = self.file.read_at(&mut both, self.position - self.last.len() as u64)?;
        let Some(new) = both[..length].strip_prefix(&self.last[..]) else {
            self.position = 0;
            self.was_overwritten = true;
            self.last.clear();
            // This ends any line that was cut off.
            return b"\n".as_slice().read(buffer);
        };
        buffer[..new.len()].copy_from_slice(new);
        self.position += new.len() as u64;
        self.last = both[length.saturating_sub(Self::REMEMBERED)..length].to_vec();
        Ok(new.len())
    }
}

/// Marks on a line with a stage are from before that stage began. Unknown fields are passed over, but a
/// line needs one that is known.
fn parse(line: &[u8]) -> Option<Line> {
    let fields: Map<String, Value> = serde_json::from_str(&String::from_utf8_lossy(line)).ok()?;
    fn field<T>(
        fields: &Map<String, Value>,
        name: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Option<Option<T>> {
        fields.get(name).filter(|value| !value.is_null()).map_or(Some(None), |value| convert(value).map(Some))
    }
    // Many languages write every number as a float.
    let whole = |value: &Value| {
        value
            .as_u64()
            .or_else(|| value.as_f64().filter(|bytes| (0.0..1e18).contains(bytes)).map(|bytes| bytes as u64))
    };
    let bytes = |name| field(&fields, name, whole);
    let text = |name| field(&fields, name, |value| value.as_str().map(str::to_owned));

    let short = |name: String| name.chars().take(LONGEST_NAME).collect();

    let marks = Marks {
        gpu_peak_bytes: bytes("gpu_peak_bytes")?,
        gpu_reserved_peak_bytes: bytes("gpu_reserved_peak_bytes")?,
        gpu_reserved_bytes: bytes("gpu_reserved_bytes")?,
        gpus: field(&fields, "gpus", whole)?,
    };
    let events = [
        (marks != Marks::default()).then_some(Event::Marks(marks)),
        fields.get("work").and_then(|work| Work::deserialize(work).ok()).map(Event::Work),
        text("exception")?.map(Event::Exception),
        text("note")?.map(Event::Note),
        text("stage")?.map(short).map(Event::Stage),
        field(&fields, "done", Value::as_bool)?.filter(|&done| done).map(|_| Event::Done),
    ];
    let line = Line { events: events.into_iter().flatten().collect(), phase: text("phase")?.map(short) };
    (!line.events.is_empty() || line.phase.is_some()).then_some(line)
}
