//! The files of reference rows.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::row::Row;
use crate::workspace::Workspace;

pub(super) fn folder(workspace: &Workspace) -> PathBuf {
    workspace.root.join("memfit-estimate/tests/estimate/data")
}

/// Those in subfolders are left out: others measured them, on real cards.
pub(super) fn all(workspace: &Workspace) -> Result<Vec<PathBuf>> {
    let mut files: Vec<PathBuf> =
        fs::read_dir(folder(workspace))?.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    Ok(files)
}

pub(super) fn read(file: &Path) -> Result<Vec<Row>> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let parse = |(index, line)| Row::parse(line).with_context(|| format!("{}:{}", file.display(), index + 1));
    text.lines().enumerate().map(parse).collect()
}

/// Replaces the file at once, so that an interruption loses no row.
pub(super) fn write(file: &Path, rows: &[Row]) -> Result<()> {
    let draft = file.with_extension("draft");
    fs::write(&draft, rows.iter().map(|row| format!("{row}\n")).collect::<String>())?;
    Ok(fs::rename(draft, file)?)
}
