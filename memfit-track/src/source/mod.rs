//! Where readings come from.

#[cfg(target_os = "linux")]
mod ledger;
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
#[cfg(target_os = "linux")]
mod tree;

#[cfg(target_os = "linux")]
use procfs::own_resident_bytes;
#[cfg(target_os = "linux")]
pub use tree::ProcessTree;

/// One reading of a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Level {
    /// The level now. `None` if what was measured is gone.
    pub bytes: Option<u64>,
    /// A higher level that was reached since the reading before.
    pub spike: Option<u64>,
    /// Pages of mapped files, which are no part of the level, since the system drops them when it needs room.
    pub mapped_files: Option<u64>,
}

impl Level {
    /// A level, and the `highest` since the reading before. That counts as a spike only if it is higher.
    pub fn new(bytes: Option<u64>, highest: Option<u64>) -> Self {
        Self { bytes, spike: highest.filter(|_| highest > bytes), mapped_files: None }
    }
}

/// Anything whose memory can be read. A closure that returns `Option<u64>` is one.
pub trait Source: Send {
    /// `None` if the reading failed.
    fn read(&mut self) -> Option<Level>;
}

impl<F: FnMut() -> Option<u64> + Send> Source for F {
    fn read(&mut self) -> Option<Level> {
        self().map(|bytes| Level::new(Some(bytes), None))
    }
}

/// The resident memory of this process, without its children. On Linux, mapped files are counted apart.
#[derive(Clone, Copy, Debug, Default)]
pub struct ThisProcess;

impl ThisProcess {
    /// Its resident set size now.
    pub fn resident_bytes() -> Option<u64> {
        own_resident_bytes()
    }
}

impl Source for ThisProcess {
    fn read(&mut self) -> Option<Level> {
        #[cfg(target_os = "linux")]
        if let Some(own) = procfs::resident(std::process::id()) {
            return Some(Level { bytes: Some(own.held.total()), spike: None, mapped_files: Some(own.files) });
        }
        Self::resident_bytes.read()
    }
}

#[cfg(not(target_os = "linux"))]
fn own_resident_bytes() -> Option<u64> {
    use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing().with_memory(),
    );
    system.process(pid).map(|process| process.memory()).filter(|&bytes| bytes > 0)
}
