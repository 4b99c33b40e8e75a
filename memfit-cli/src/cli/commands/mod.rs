//! One thin module for each command.

pub(crate) mod cache;
#[cfg(target_os = "linux")]
pub(crate) mod calibrate;
pub(crate) mod diagnose;
pub(crate) mod estimate;
#[cfg(target_os = "linux")]
mod exit;
pub(crate) mod list;
pub(crate) mod manual;
pub(crate) mod probe;
#[cfg(target_os = "linux")]
pub(crate) mod rehearse;
pub(crate) mod report;
#[cfg(target_os = "linux")]
pub(crate) mod run;
#[cfg(target_os = "linux")]
pub(crate) mod search;
#[cfg(target_os = "linux")]
pub(crate) mod track;

use std::ffi::OsString;
use std::path::Path;

use memfit_estimate::Verdict;

/// The exit status of an error. It is clap's too, and keeps "broke" apart from "does not fit".
pub(super) const ERROR: u8 = 2;

/// The exit status of an answer: 1 for a no, 3 for an unknown, and otherwise 0.
fn status_of(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::DoesNotFit => 1,
        Verdict::Unknown => 3,
        Verdict::Fits | Verdict::Tight | Verdict::NoCard => 0,
    }
}

/// The Python that a job's command starts with, if it does.
fn python_of(command: &[OsString]) -> Option<&Path> {
    let program = Path::new(command.first()?);
    program.file_name()?.to_str()?.starts_with("python").then_some(program)
}

/// What a command prints, and the status that it exits with.
pub(crate) struct Answer {
    pub(crate) text: String,
    pub(crate) status: u8,
}

impl Answer {
    /// For a command whose standard output belongs to its job.
    pub(crate) fn silent(status: u8) -> Self {
        Self { text: String::new(), status }
    }
}
