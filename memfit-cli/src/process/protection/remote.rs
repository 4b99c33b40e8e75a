//! Commands that have a server start the job, so that nothing that memfit does to their process reaches it.

use std::ffi::OsString;

use anyhow::{Result, bail};

const STARTERS: [&str; 9] =
    ["srun", "sbatch", "salloc", "qsub", "bsub", "ssh", "docker", "podman", "kubectl"];
/// These run the rest of their line.
const WRAPPERS: [&str; 7] = ["env", "exec", "time", "nohup", "nice", "timeout", "sudo"];

/// Refuses a command that begins with one, or whose shell line has a part that does.
pub(super) fn ensure_local(command: &[OsString]) -> Result<()> {
    let words: Vec<&str> = command.iter().filter_map(|word| word.to_str()).collect();
    let is_shell = program(words.iter().copied()).is_some_and(|name| name.ends_with("sh"));
    let line = words.iter().skip_while(|word| !(word.starts_with('-') && word.ends_with('c'))).nth(1);
    let shell_line = if is_shell { line } else { None };
    let parts = shell_line.into_iter().flat_map(|line| line.split([';', '&', '|', '(', '\n']));

    let mut programs =
        parts.map(|part| program(part.split_whitespace())).chain([program(words.iter().copied())]);
    if let Some(starter) = programs.find_map(|name| name.filter(|name| STARTERS.contains(name))) {
        bail!(
            "{starter} starts the job where memfit cannot protect your files. Have {starter} start memfit instead, \
             as in: {starter} … memfit search -- python train.py"
        );
    }
    Ok(())
}

/// The name of the program that words would run, past wrappers and their settings.
fn program<'a>(words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let is_setting =
        |word: &str| word.contains('=') || word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
    let mut names = words.filter(|word| !is_setting(word)).filter_map(|word| word.rsplit('/').next());
    names.find(|name| !WRAPPERS.contains(name))
}
