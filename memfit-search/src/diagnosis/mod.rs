//! Tells from an error or a log whether memory ran out.

mod advice;
mod clues;
mod context;
mod crash;
mod ending;
mod evidence;
mod findings;
mod names;
mod remedy;
mod rules;
mod scan;
mod sizes;
mod table;
mod tracebacks;
mod verdict;

use std::collections::TryReserveError;
use std::io::{self, ErrorKind};

use regex::bytes::{Regex, RegexBuilder};

pub use remedy::Remedy;
pub use scan::Scan;
pub use verdict::{Cause, Diagnosis, Exit, Signs};

use crate::error::Error;

/// Reads errors and logs by the built-in rules, which know the common frameworks, runtimes and schedulers.
///
/// ```
/// use memfit_search::{Cause, Diagnoser, Exit};
///
/// let log = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.";
/// let found = Diagnoser::new().text(log, Exit::new(Some(1), None));
/// assert_eq!((found.cause, found.requested_bytes), (Cause::GpuOom, Some(2 << 30)));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Diagnoser {
    patterns: Vec<(Cause, Regex)>,
    /// Matches where any of the caller's patterns does.
    any_pattern: Option<Regex>,
}

impl Diagnoser {
    /// One with only the built-in rules.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a rule that comes before the built-in ones: a line that matches this regular expression, in
    /// any case, means `cause`. With [`Cause::NotOom`], such a line is ignored.
    ///
    /// # Errors
    /// If `pattern` is not a regular expression.
    pub fn pattern(mut self, cause: Cause, pattern: &str) -> Result<Self, Error> {
        let compile = |text: &str| {
            let built = RegexBuilder::new(text)
                .unicode(false)
                .case_insensitive(true)
                .multi_line(true)
                .crlf(true)
                .build();
            built.map_err(|error| Error::Pattern { pattern: pattern.to_owned(), problem: error.to_string() })
        };
        self.patterns.push((cause, compile(pattern)?));
        let all: Vec<String> = self.patterns.iter().map(|(_, regex)| format!("(?:{regex})")).collect();
        self.any_pattern = Some(compile(&all.join("|"))?);
        Ok(self)
    }

    /// Begins to read a log that comes in pieces.
    pub fn scan(&self) -> Scan {
        Scan::new(self.clone())
    }

    /// Reads a log that is in memory.
    pub fn text(&self, log: &str, exit: Exit) -> Diagnosis {
        let mut scan = self.scan();
        scan.feed(log.as_bytes());
        scan.finish(exit)
    }

    /// Reads an error with all its sources.
    pub fn error(&self, error: &(dyn std::error::Error + 'static)) -> Diagnosis {
        let line = |error: &(dyn std::error::Error + 'static)| {
            let is_host = error.is::<TryReserveError>()
                || error
                    .downcast_ref::<io::Error>()
                    .is_some_and(|error| error.kind() == ErrorKind::OutOfMemory);
            // These two are known by their type, whatever their text is on this system.
            format!("{}{error}\n", if is_host { "MemoryError: " } else { "" })
        };
        let text: String = std::iter::successors(Some(error), |error| error.source()).map(line).collect();
        self.text(&text, Exit::default())
    }

    fn cause_by_pattern(&self, line: &str) -> Option<Cause> {
        self.patterns.iter().find(|(_, regex)| regex.is_match(line.as_bytes())).map(|&(cause, _)| cause)
    }
}
