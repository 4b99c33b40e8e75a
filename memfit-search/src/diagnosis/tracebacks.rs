//! Tells a process that died of an error from one that logged it and lived on.
//!
//! The traceback of a caught exception starts at the function that caught it. Only one that nothing
//! caught, or that the script's top level did, has a frame in `<module>`.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::rules::Line;
use super::table::compile;

/// A traceback is at most this long, in bytes, and so is what a command writes before it finds its input missing.
const REACH: u64 = 16 << 10;

/// The outermost frame of a traceback.
#[derive(Clone, Debug)]
struct TopFrame {
    /// The script, with its rank if the line has one.
    program: Vec<u8>,
    line_number: Vec<u8>,
    end: u64,
}

impl TopFrame {
    fn read(line: &Line) -> Option<Self> {
        static FRAME: LazyLock<Regex> =
            LazyLock::new(|| compile(r#"^(\[\w+\])?.*file ("[^"]*"), line (\d+), in <module>"#));
        let found = FRAME.captures(line.lower.as_bytes())?;
        let rank = found.get(1).map_or(&[][..], |rank| rank.as_bytes());
        Some(Self { program: [rank, &found[2]].concat(), line_number: found[3].to_vec(), end: line.end })
    }
}

/// Follows a log's tracebacks, to know whether the process that met an OOM is gone.
#[derive(Clone, Debug, Default)]
pub(super) struct Tracebacks {
    /// Where the traceback that is being read began.
    traceback: Option<u64>,
    top: Option<TopFrame>,
    /// The top frame of the traceback that ended in the OOM.
    oom_top: Option<TopFrame>,
    is_surely_gone: bool,
}

impl Tracebacks {
    pub(super) fn start_traceback(&mut self, line: &Line) {
        self.traceback = Some(line.end);
        self.top = None;
    }

    /// An import has a frame in `<module>` too, so only the first counts.
    pub(super) fn note_frame(&mut self, line: &Line) {
        if self.top.is_none() && self.traceback.is_some_and(|start| line.start <= start + REACH) {
            self.top = TopFrame::read(line);
        }
    }

    pub(super) fn end_traceback(&mut self) {
        self.traceback = None;
        self.top = None;
    }

    /// The line is the OOM, or an exception that was raised because of it.
    pub(super) fn note_failure(&mut self, line: &Line) {
        if let Some(top) = self.top.take().filter(|top| line.start <= top.end + REACH) {
            self.oom_top = Some(top);
        }
    }

    /// The kernel, a scheduler or a runtime says that it ended the process.
    pub(super) fn note_end(&mut self) {
        self.is_surely_gone = true;
    }

    /// The OOM is no cause after all.
    pub(super) fn forget(&mut self) {
        self.oom_top = None;
        self.is_surely_gone = false;
    }

    /// Whether the error on this line is from another process, after one that died of the OOM.
    pub(super) fn has_died_before(&self, line: &Line) -> bool {
        // The same script got to another statement, or worked for long: it caught the OOM, or was run again.
        let went_on = |before: &TopFrame| {
            self.top.as_ref().is_some_and(|now| {
                now.program == before.program
                    && (now.line_number != before.line_number || line.start > before.end + 2 * REACH)
            })
        };
        self.is_surely_gone || self.oom_top.as_ref().is_some_and(|before| !went_on(before))
    }
}
