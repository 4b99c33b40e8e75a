//! The log: JSON Lines, only ever appended to. `docs/formats.md` describes it.

mod lines;
mod reader;
mod writer;

use serde::{Deserialize, Serialize};

#[cfg(all(feature = "supervise", target_os = "linux"))]
pub(crate) use lines::Lines;
pub use reader::LogReader;
pub use writer::LogWriter;

use crate::{Event, Run};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    memfit_log: u64,
    #[serde(flatten)]
    run: Run,
}

/// Any line but the first: an event if it has one, and otherwise a sample.
#[derive(Default, Serialize, Deserialize)]
struct Line {
    ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_spike_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_mapped_file_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<Event>,
}
