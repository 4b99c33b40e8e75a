//! The entry point of the helper processes.

use super::helper::{FEEDER, JOB_HEIR, TRIAL_HEIR};
use super::{heir, input};

/// Does the work of a [`Helper`](super::Helper), and returns the status to exit with. The caller must print nothing,
/// since a helper's streams belong to the job.
pub fn run_helper(role: &str) -> u8 {
    let has_succeeded = match role {
        JOB_HEIR => heir::serve_job().is_ok(),
        TRIAL_HEIR => {
            heir::serve_trials();
            true
        }
        FEEDER => input::feed().unwrap_or(false),
        _ => false,
    };
    u8::from(!has_succeeded)
}
