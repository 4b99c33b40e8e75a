//! The lines of a log, as they are stored.

use serde::{Deserialize, Serialize};

use crate::record::{Event, Run};

pub(super) const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) memfit_log: u64,
    #[serde(flatten)]
    pub(super) run: Run,
}

/// Any line but the first: an event if it has one, and otherwise a sample.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Line {
    pub(super) ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) host_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) host_spike_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) host_mapped_file_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) gpu_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) event: Option<Event>,
}
