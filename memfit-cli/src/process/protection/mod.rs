//! How the kernel keeps a trial or a rehearsal from the user's files.
//!
//! A process can only confine itself. So a trial's first program is memfit again, which does that and then
//! becomes the user's command. What the trial writes lands in a scratch folder, which is sifted afterwards.

mod caches;
mod confinement;
mod enter;
mod hub_cache;
mod landlock;
mod mounts;
mod options;
mod overlay;
mod paths;
mod remote;
mod sandbox;
mod scratch;
mod sift;

pub(crate) use confinement::ENTER_COMMAND;
pub(crate) use enter::enter;
pub(crate) use options::{Options, Protection};
pub(crate) use sandbox::{Sandbox, Trial};
