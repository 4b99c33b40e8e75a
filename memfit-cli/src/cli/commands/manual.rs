//! `memfit completions`, `man`, `reference` and `python-flags`: the flags, for shells, `man`, the docs and mypy.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use super::Answer;
use crate::cli::files::Output;
use crate::cli::{export, render};

pub(crate) fn completions(mut command: Command, shell: Shell) -> Answer {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "memfit", &mut script);
    Answer { text: String::from_utf8_lossy(&script).into_owned(), status: 0 }
}

pub(crate) fn pages(command: Command, folder: &Path) -> Result<Answer> {
    let failure =
        || format!("{}: cannot write there; give a folder that exists and is writable", folder.display());
    clap_mangen::generate_to(command, folder).with_context(failure)?;
    Ok(Answer::silent(0))
}

pub(crate) fn reference(command: Command, file: PathBuf) -> Result<Answer> {
    Output::new("reference", file)?.write_text(&render::reference::reference(command))?;
    Ok(Answer::silent(0))
}

pub(crate) fn python_flags(command: Command, file: PathBuf) -> Result<Answer> {
    Output::new("python-flags", file)?.write_text(&export::python_flags(command))?;
    Ok(Answer::silent(0))
}
