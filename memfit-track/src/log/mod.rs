//! The log: JSON Lines, only ever appended to. `docs/formats.md` describes it.

mod format;
mod lines;
mod reader;
mod writer;

#[cfg(all(feature = "supervise", target_os = "linux"))]
pub(crate) use lines::Lines;
pub use reader::LogReader;
pub use writer::LogWriter;
