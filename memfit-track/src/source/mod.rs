//! Where readings come from.

#[cfg(target_os = "linux")]
mod ledger;
mod level;
#[cfg(target_os = "linux")]
mod maps;
#[cfg(target_os = "linux")]
mod members;
#[cfg(target_os = "linux")]
mod pacer;
#[cfg(target_os = "linux")]
mod procfs;
#[cfg(target_os = "linux")]
mod shm;
#[cfg(target_os = "linux")]
mod spikes;
mod this_process;
#[cfg(target_os = "linux")]
mod tree;

pub use level::{Level, Source};
pub use this_process::ThisProcess;
#[cfg(target_os = "linux")]
pub use tree::ProcessTree;
