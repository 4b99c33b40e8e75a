//! Runs the user's commands, and reads what they left.
//!
//! `track`, `rehearse`, `search`, `run` and `diagnose` each have one function of that name. It takes plain options and
//! returns a result, and neither prints nor exits. The first four need Linux, and run their jobs through `job`.
//! `record` runs memfit's own recipe for `estimate`, and `calibrate` runs it on a real card.

pub(crate) mod cache;
#[cfg(target_os = "linux")]
mod cached_batch;
pub(crate) mod calibrate;
pub(crate) mod cause;
pub(crate) mod comparison;
pub(crate) mod diagnose;
#[cfg(target_os = "linux")]
mod extent;
#[cfg(target_os = "linux")]
pub(crate) mod helpers;
#[cfg(target_os = "linux")]
pub(crate) mod job;
#[cfg(target_os = "linux")]
pub(crate) mod notebook;
#[cfg(target_os = "linux")]
pub(crate) mod protection;
pub(crate) mod record;
#[cfg(target_os = "linux")]
pub(crate) mod rehearse;
#[cfg(target_os = "linux")]
pub(crate) mod run;
pub(crate) mod run_log;
#[cfg(target_os = "linux")]
pub(crate) mod search;
mod secrets;
#[cfg(target_os = "linux")]
mod template;
#[cfg(target_os = "linux")]
pub(crate) mod track;
pub(crate) mod warnings;
