//! What the Python side reports. Its fields are also those of the command's JSON.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memfit_estimate::{Phase, Verdict};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Measured {
    pub(crate) verdict: Verdict,
    pub(crate) peak_allocated_bytes: u64,
    pub(crate) peak_reserved_bytes: u64,
    /// The least that the allocator must be able to get.
    #[serde(skip_serializing)]
    pub(crate) allocator_bytes: u64,
    pub(crate) failed_request: Option<Request>,
    pub(crate) peak: Origin,
    /// What is live at the peak, the largest first.
    pub(crate) live: Vec<Live>,
    pub(crate) steps: u64,
    pub(crate) ended_by: EndedBy,
    pub(crate) torch: String,
    pub(crate) cuda: String,
    pub(crate) notes: Vec<String>,
    pub(crate) curve: Vec<Stretch>,
    #[serde(skip)]
    pub(super) file: PathBuf,
}

impl Measured {
    /// Whether the script had more to do.
    pub(crate) fn was_stopped(&self) -> bool {
        self.ended_by != EndedBy::Exit
    }
}

/// When and where a tensor was made.
#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) phase: Phase,
    /// From 1, or 0 while loading.
    pub(crate) step: u64,
    pub(crate) place: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) size_bytes: u64,
    #[serde(flatten)]
    pub(crate) origin: Origin,
}

/// The tensors of one kind from one source line.
#[derive(Serialize, Deserialize)]
pub(crate) struct Live {
    pub(crate) place: String,
    pub(crate) kind: String,
    pub(crate) size_bytes: u64,
    pub(crate) tensors: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Stretch {
    pub(crate) phase: Phase,
    pub(crate) allocated_bytes: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EndedBy {
    Steps,
    Exit,
    Length,
}

/// Each process that used the GPU has left a file. The one that needs the most decides.
pub(super) fn largest_in(folder: &Path) -> Result<Option<Measured>> {
    let mut all = Vec::new();
    for entry in std::fs::read_dir(folder).context("the rehearsal's temporary folder is gone")? {
        let file = entry?.path();
        if file.extension().is_some_and(|extension| extension == "json") {
            let measured = serde_json::from_slice(&std::fs::read(&file)?);
            all.push(Measured { file, ..measured.context("the rehearsal's findings cannot be read")? });
        }
    }
    let count = all.len();
    let mut largest = all.into_iter().max_by_key(|measured| measured.allocator_bytes);
    if let Some(largest) = &mut largest
        && count > 1
    {
        largest
            .notes
            .push(format!("{count} processes used the GPU. These are the figures of the largest alone."));
    }
    Ok(largest)
}
