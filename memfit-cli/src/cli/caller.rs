//! Who has started this program: a person, or the Python API.
//!
//! The API puts a word in front of an ordinary command line. It then gets one line of JSON on standard output, with
//! an `error`, or with the answer as `json`, `text` and `html`. `python/memfit/_api/program.py` is the other side.

use std::ffi::OsString;

const FROM_PYTHON: &str = "__python";

pub(super) fn is_python() -> bool {
    std::env::args_os().nth(1).is_some_and(|word| word == FROM_PYTHON)
}

/// The command line as a person would have typed it, without the program's name.
pub(super) fn words() -> impl Iterator<Item = OsString> {
    std::env::args_os().skip(if is_python() { 2 } else { 1 })
}

/// A mistake in the flags, without the lines that are only of use in a shell.
pub(super) fn without_usage(error: &clap::Error) -> String {
    const FOR_A_SHELL: [&str; 3] = ["Usage:", "For more information", "tip: to pass"];
    let is_kept = |line: &&str| {
        !line.is_empty() && !FOR_A_SHELL.iter().any(|start| line.trim_start().starts_with(start))
    };
    error.to_string().lines().filter(is_kept).collect::<Vec<_>>().join("\n")
}
