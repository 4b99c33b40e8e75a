//! What a job was doing, and in which program, by the lines before a failure.

use super::rules::{Hint, Line};

/// A hint counts for this many bytes, which hold a deep traceback.
const REACH: u64 = 16 << 10;
/// Between one line and the next.
const LINE_BREAK: u64 = 2;

#[derive(Clone, Debug)]
struct Seen {
    hint: Hint,
    line: String,
    end: u64,
}

/// The latest line for each hint, the oldest first.
#[derive(Clone, Debug, Default)]
pub(super) struct Context(Vec<Seen>);

impl Context {
    pub(super) fn note(&mut self, hint: Hint, line: &Line) {
        match hint {
            Hint::Traceback => return self.end_traceback(),
            // A progress bar that has reached its end no longer shows that loading goes on.
            Hint::LoadingNews => self.0.retain(|seen| seen.hint != Hint::LoadingBar),
            _ => {}
        }
        self.0.retain(|seen| seen.hint != hint);
        self.0.push(Seen { hint, line: line.text.trim_end().to_owned(), end: line.end });
    }

    /// One traceback's frames say nothing about the next.
    pub(super) fn end_traceback(&mut self) {
        self.0.retain(|seen| seen.hint == Hint::LoadingBar);
    }

    /// What still holds at this place in the log.
    pub(super) fn at(&self, offset: u64) -> Self {
        let holds = |seen: &&Seen| {
            let reach = if seen.hint == Hint::LoadingNews { LINE_BREAK } else { REACH };
            offset <= seen.end + reach
        };
        Self(self.0.iter().filter(holds).cloned().collect())
    }

    pub(super) fn shows(&self, hint: Hint) -> bool {
        self.0.iter().any(|seen| seen.hint == hint)
    }

    /// Whether it is sure that the weights were being loaded. Offloading moves weights within a step too.
    pub(super) fn is_loading(&self) -> bool {
        [Hint::LoadingBar, Hint::Loading, Hint::LoadFailed].iter().any(|&hint| self.shows(hint))
            && !self.shows(Hint::Batch)
    }

    /// Adds what another log of the same job shows.
    pub(super) fn join(&mut self, other: &Self) {
        let new: Vec<Seen> = other.0.iter().filter(|seen| !self.shows(seen.hint)).cloned().collect();
        self.0.extend(new);
    }

    /// The latest progress bar or message about loading.
    pub(super) fn loading_line(&self) -> Option<&str> {
        let latest = self.0.iter().rfind(|seen| matches!(seen.hint, Hint::LoadingBar | Hint::LoadingNews))?;
        Some(&latest.line)
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|seen| &seen.line[..])
    }
}
