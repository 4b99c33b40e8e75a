//! PyTorch's timeline of a job. It is saved, so that only the estimator runs again after an edit.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::reference::pytorch::PyTorch;
use crate::reference::row::Row;
use crate::reference::trainer;
use crate::workspace::{PYTORCH_REQUIREMENTS, Workspace};

/// What `xtask/python/timeline.py` prints.
#[derive(Deserialize)]
pub(super) struct Recorded {
    pub(super) peak_allocated: u64,
    pub(super) peak_reserved: u64,
    events: Vec<Event>,
}

/// An allocation or a free. A free has the operator and the place of its allocation.
#[derive(Deserialize)]
pub(super) struct Event {
    /// Negative for a free.
    pub(super) bytes: i128,
    pub(super) operator: String,
    /// A Python file's path and a line, as in `/path/file.py:12`. Empty in the backward pass.
    pub(super) place: String,
}

impl Recorded {
    pub(super) fn of(workspace: &Workspace, row: &Row, fresh: bool) -> Result<Self> {
        let saved = saved_path(workspace, row)?;
        if fresh || !saved.exists() {
            fs::create_dir_all(workspace.target.join("timelines"))?;
            let save = |line: &str| Ok(fs::write(&saved, line)?);
            match row.trainer() {
                Some(_) => {
                    save(&serde_json::to_string(&trainer::run(workspace, row, &workspace.root, true)?)?)?
                }
                None => {
                    PyTorch::prepare(workspace)?.run("timeline.py", row.gpu_name(), &row.to_string(), save)?
                }
            }
        }
        serde_json::from_slice(&fs::read(&saved)?)
            .with_context(|| format!("cannot read {}; --fresh makes it again", saved.display()))
    }

    pub(super) fn larger_than(&self, bytes: u64) -> Vec<&Event> {
        self.events.iter().filter(|event| event.bytes.unsigned_abs() > bytes.into()).collect()
    }
}

/// Named after all that the timeline depends on: the row, its config, the scripts and the libraries' versions.
fn saved_path(workspace: &Workspace, row: &Row) -> Result<PathBuf> {
    let mut hash = Sha256::new_with_prefix(row.to_string());
    if row.torchvision_name().is_none() {
        hash.update(serde_json::to_vec(&row.config()?)?);
    }
    let [script, requirements] = match row.trainer() {
        Some(trainer) => ["xtask/python/run_trainer.py".to_owned(), trainer::requirements(trainer)],
        None => ["xtask/python/rows.py", PYTORCH_REQUIREMENTS].map(str::to_owned),
    };
    for file in [&script, "xtask/python/events.py", &requirements] {
        hash.update(fs::read(workspace.root.join(file))?);
    }
    let recipe = fs::read_dir(workspace.root.join("memfit-cli/python/memfit/_recipe"))?.flatten();
    let modules: BTreeSet<PathBuf> = recipe.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    for module in modules {
        hash.update(fs::read(module)?);
    }
    let name: String = hash.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(workspace.target.join("timelines").join(name).with_extension("json"))
}
