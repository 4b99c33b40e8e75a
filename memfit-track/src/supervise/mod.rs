//! Starts a job, follows its whole process tree, and ends it. Linux only.
//!
//! A [`Supervisor`] runs a command in one of two ways. A **real job** does all that it would do alone: it gets each
//! signal once, and outlives this process. A **trial** runs only to be measured, and none of its processes outlives
//! it. Either can be held to a limit on its memory.
//!
//! ```
//! use std::process::Command;
//! use std::time::Duration;
//! use memfit_track::supervise::{Stop, Supervisor};
//!
//! let mut command = Command::new("sleep");
//! command.arg("60");
//! let trial = Supervisor::for_trial(Some(1 << 30), Duration::from_millis(50))?.spawn(command, None)?;
//! assert_eq!(trial.wait(|| None, |_| {}).stop, Some(Stop::TimeUp));
//! # Ok::<(), memfit_track::supervise::StartError>(())
//! ```
//!
//! The first `Supervisor` takes over this process's signals for good. [`Child`] and [`Guard`] are the parts beneath
//! it, and leave signals alone. [`Streams`] reads a job's output on its way through, [`Input`] repeats its input
//! for a retry, [`Inbox`] takes its events, and an [`Heir`] cleans up if this process is killed.

mod child;
mod conduit;
mod control;
mod descriptors;
mod end;
mod folder;
mod guard;
mod heir;
mod helper;
mod inbox;
mod input;
mod keeper;
mod relay;
mod roles;
mod signal_mask;
mod signals;
mod streams;
mod supervisor;
mod threads;
mod witness;

pub use child::Child;
pub use control::{Finished, Notice, Stop};
pub use descriptors::release_writable_files;
pub use folder::{PrivateFolder, remove_tree};
pub use guard::Guard;
pub use heir::Heir;
pub use helper::Helper;
pub use inbox::Inbox;
pub use input::Input;
pub use relay::{Activity, Recording, Scanner};
pub use roles::run_helper;
pub use signal_mask::with_signals_blocked;
pub use signals::{die_as, interruption};
pub use streams::{Capture, Streams};
pub use supervisor::{StartError, Supervised, Supervisor};
