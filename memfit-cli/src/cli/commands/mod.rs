//! One thin module for each command.

mod answer;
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
mod sbatch;
#[cfg(target_os = "linux")]
pub(crate) mod search;
#[cfg(target_os = "linux")]
pub(crate) mod track;

use std::ffi::OsString;
use std::path::Path;

pub(super) use answer::Answer;
use answer::{ERROR, Report, status_of};

/// The Python that a job's command starts with, if it does.
fn python_of(command: &[OsString]) -> Option<&Path> {
    let program = Path::new(command.first()?);
    program.file_name()?.to_str()?.starts_with("python").then_some(program)
}

/// The tip for a job whose first `word` has been read as memfit's own.
pub(super) fn forgotten_dashes(word: &str) -> String {
    let python = if word.ends_with(".py") { "python " } else { "" };
    format!("put -- before the job's command, as in: -- {python}{word} …")
}
