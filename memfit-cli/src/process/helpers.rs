//! The helper processes of a job, which are this program again.

use std::ffi::OsString;

use anyhow::Result;
use memfit_track::supervise;

use super::{job, protection};

/// Does a helper's work if the program's `arguments` ask for one, and returns its exit status.
pub(crate) fn run_if_asked(arguments: &[OsString]) -> Option<Result<u8>> {
    match arguments {
        [command, role] if command == job::HELPER_COMMAND => Some(Ok(supervise::run_helper(role.to_str()?))),
        [command, rest @ ..] if command == protection::ENTER_COMMAND => Some(protection::enter(rest)),
        _ => None,
    }
}
