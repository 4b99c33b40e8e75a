//! Times, signals and a job's own text, as a reader gets them.

use std::time::Duration;

use memfit_track::printable;

const LONGEST_TEXT: usize = 600;

/// A time to two units, such as 3.2 s or 2 h 05 min.
pub(crate) fn time(time: Duration) -> String {
    match time.as_secs() {
        ..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ ..3600 => format!("{} min {:02} s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{} h {:02} min", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{} days {} h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// A job's own text, safe for a terminal and of a length to read.
pub(crate) fn cut(text: &str) -> String {
    printable(text, LONGEST_TEXT)
}

/// Text of any length and any number of lines, with nothing that a terminal would act on.
pub(crate) fn harmless(text: &str) -> String {
    text.split('\n').map(|line| printable(line, line.len())).collect::<Vec<_>>().join("\n")
}

/// As [`cut`], for several lines.
pub(crate) fn lines(text: &str) -> String {
    text.lines().map(|line| printable(line, 200)).collect::<Vec<_>>().join("\n")
}

/// By Linux's numbers, since only Linux writes these logs.
pub(crate) fn signal_name(number: i32) -> String {
    let names = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE",
        "ALRM", "TERM",
    ];
    (1..)
        .zip(names)
        .find(|&(own, _)| own == number)
        .map_or(format!("signal {number}"), |(_, name)| format!("SIG{name}"))
}
