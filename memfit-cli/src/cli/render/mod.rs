//! Text for a terminal. Colour is always written, and `anstream` drops it where there is no terminal.

#[cfg(target_os = "linux")]
mod calibration;
mod chart;
#[cfg(target_os = "linux")]
mod conclusion;
mod context;
mod diagnosis;
mod estimate;
mod estimate_json;
mod facts;
mod files;
mod follow;
#[cfg(target_os = "linux")]
mod growth;
mod launch;
mod limits;
#[cfg(target_os = "linux")]
mod live;
mod options;
mod paragraphs;
pub(crate) mod peak;
mod probe;
pub(crate) mod reference;
#[cfg(target_os = "linux")]
pub(crate) mod rehearse;
#[cfg(target_os = "linux")]
mod retries;
mod run;
mod sbatch;
#[cfg(target_os = "linux")]
mod search;
mod serve;
mod settle;
pub(crate) mod summary;
mod table;
mod trainer;
mod unknown;
pub(crate) mod words;

use std::fmt::Display;
use std::io::Write;

use anstyle::{AnsiColor, Style};

#[cfg(target_os = "linux")]
pub(crate) use calibration::calibration;
#[cfg(target_os = "linux")]
pub(crate) use conclusion::conclusion;
pub(crate) use context::{Context, TrainerContext};
pub(crate) use diagnosis::diagnosis;
pub(crate) use estimate::{estimate, estimate_figures};
pub(crate) use estimate_json::{comparison_json, estimate_json};
pub(crate) use files::comparison;
pub(crate) use follow::follow;
#[cfg(target_os = "linux")]
pub(crate) use growth::GrowthWarnings;
pub(crate) use probe::probe;
#[cfg(target_os = "linux")]
pub(crate) use retries::retries;
pub(crate) use run::{run, run_with, runs};
pub(crate) use sbatch::sbatch;
#[cfg(target_os = "linux")]
pub(crate) use search::{TrialTable, trial_outcome, trial_table};
pub(crate) use settle::open_question;
pub(crate) use table::{Align, table};

use crate::cli::caller;
use crate::cli::naming::error_text;
use crate::process::warnings::Warnings;

/// Everything fits a terminal of the classic width.
const WIDTH: usize = 80;
const LABEL_WIDTH: usize = 9;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GOOD: Style = AnsiColor::Green.on_default();
const WARNING: Style = AnsiColor::Yellow.on_default();
const BAD: Style = AnsiColor::Red.on_default();
const DATA: Style = AnsiColor::Cyan.on_default();

fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// A paragraph that hangs from its label, and breaks only between `items`. Those may quote a user's file.
fn labelled<'a>(
    label: &str,
    style: Style,
    items: impl Iterator<Item = &'a str>,
    separator: &str,
) -> Vec<String> {
    let lines = wrap(items, separator, WIDTH - LABEL_WIDTH);
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels
        .zip(lines)
        .map(|(label, line)| paint(style, format!("{label:LABEL_WIDTH$}")) + &words::harmless(&line))
        .collect()
}

fn wrap<'a>(items: impl Iterator<Item = &'a str>, separator: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for item in items {
        match lines.last_mut() {
            Some(line) if line.chars().count() + separator.len() + item.chars().count() < width => {
                *line += &[separator, item].concat()
            }
            Some(line) => {
                *line += separator.trim_end();
                lines.push(item.to_owned());
            }
            None => lines.push(item.to_owned()),
        }
    }
    lines
}

/// Prints an error, with its causes, on standard error.
pub(crate) fn error(error: &anyhow::Error) {
    progress(&error_line(error));
}

pub(crate) fn error_line(error: &anyhow::Error) -> String {
    format!("{} {}", paint(BAD.bold(), "error:"), words::harmless(&error_text(error)))
}

/// Whether the reader of standard error redraws a line, as a terminal and the Python API do.
fn can_redraw() -> bool {
    std::io::IsTerminal::is_terminal(&std::io::stderr()) || caller::is_python()
}

/// Prints a line on standard error. If that fails, there is nowhere left to say so.
pub(crate) fn progress(line: &str) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

/// Says what is going on. On a terminal the line replaces the one before it, and an empty one clears it.
pub(crate) fn status(line: &str) {
    if can_redraw() {
        let _ = write!(std::io::stderr(), "\r\x1b[K{}", memfit_track::printable(line, WIDTH - 4));
    } else if !line.is_empty() {
        progress(line);
    }
}

/// Prints a line of memfit's own, where a job's lines may be around it.
pub(crate) fn warn(text: &str) {
    progress(&format!("memfit: {text}"));
}

pub(crate) fn warnings() -> Warnings {
    Warnings::new(warn)
}

/// Bytes in binary units, to the precision that an estimate has.
pub(crate) fn size(bytes: u64) -> String {
    memfit_track::Size(Some(bytes)).to_string()
}

/// A number of parameters, such as 8.03B or 124M.
pub(crate) fn count(count: u64) -> String {
    // Round first, so that 999.9M becomes 1.00B.
    let unit = 10u64.pow(count.max(1).ilog10().saturating_sub(2));
    let count = count.saturating_add(unit / 2) / unit * unit;
    let power = (count.max(1).ilog10() / 3).min(4);
    let value = count as f64 / 1000f64.powi(power as i32);
    let decimals = if power == 0 { 0 } else { 2 - (value.log10() as usize).min(2) };
    format!("{value:.decimals$}{}", ["", "k", "M", "B", "T"][power as usize])
}
