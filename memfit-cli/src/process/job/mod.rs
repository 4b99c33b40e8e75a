//! A tracked job: the one way in which commands run or watch a process tree.
//!
//! `memfit_track::supervise` starts, signals and ends the job. This module adds what that cannot know: the Python hook,
//! the GPUs, the diagnosis of the output, and the words for the user.

mod alerts;
mod captured;
mod channel;
mod errors;
mod follow;
mod gpu;
mod group_kill;
mod plan;
mod python;
mod stall;
mod start;
mod threads;
mod watch;
mod work;

pub(crate) use errors::{CannotRun, CannotTrack, Interrupted};
pub(crate) use follow::{CANNOT_END, Tracked, follow, notes};
pub(crate) use plan::{Plan, Role, Target, Variables, describe, hostname, rank};
pub(crate) use python::{python_sources, write_hook};
pub(crate) use start::{HELPER_COMMAND, helper};
pub(crate) use watch::{Amount, Threshold, Watch};
