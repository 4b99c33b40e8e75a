//! Threads that a real job can do without, since under `ulimit -u` there may be none to have.

use std::thread::{Builder, JoinHandle};

use crate::process::warnings::Warnings;

pub(super) fn spawn_or_warn(
    warnings: &Warnings,
    work: impl FnOnce() + Send + 'static,
) -> Option<JoinHandle<()>> {
    warnings.or_warn(Builder::new().spawn(work).map_err(|error| format!("cannot start a thread: {error}")))
}
