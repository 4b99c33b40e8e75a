//! The file of a calibration. People share it, so it has no path, host name or id of a card.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::folders;

pub(super) const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Calibration {
    pub(super) memfit_calibration: u64,
    /// The release that made the estimates.
    pub(super) memfit: String,
    /// The driver's name for the card.
    pub(crate) gpu: String,
    pub(super) compute_capability: Option<(u8, u8)>,
    /// As PyTorch reports it.
    pub(super) capacity_bytes: u64,
    pub(crate) driver_version: Option<String>,
    pub(crate) torch: String,
    pub(crate) transformers: String,
    /// The highest of the rows'.
    pub(crate) overhead_bytes: u64,
    pub(crate) rows: Vec<Row>,
}

/// It has the fields of the estimator's reference rows, so that the tests can take it as it is.
#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    pub(crate) model: String,
    pub(crate) job: Value,
    pub(crate) peak_allocated: u64,
    pub(crate) peak_reserved: u64,
    pub(crate) estimated_allocated: u64,
    pub(crate) estimated_reserved: u64,
    pub(crate) overhead_bytes: u64,
}

impl Calibration {
    /// Where the calibration of the cards of this name is kept.
    pub(crate) fn path(gpu: &str) -> Option<PathBuf> {
        let words = gpu.split(|sign: char| !sign.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let name = words.collect::<Vec<_>>().join("-").to_lowercase();
        Some(folders::own_cache()?.join(format!("calibration-{name}.json")))
    }

    /// `None` if there is none for this card.
    pub(super) fn load(gpu: &str) -> Result<Option<Self>> {
        let Some(path) = Self::path(gpu) else { return Ok(None) };
        let bytes = match std::fs::read(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            read => read,
        };
        let parse = || {
            let fields: Value = serde_json::from_slice(&bytes?)?;
            let version = fields["memfit_calibration"].as_u64();
            ensure!(version <= Some(VERSION), "it is from a later memfit");
            Ok(Some(serde_json::from_value(fields)?))
        };
        parse()
            .with_context(|| format!("run memfit calibrate again, since {} cannot be read", path.display()))
    }
}
