//! This process as a source.

use super::level::{Level, Source};
#[cfg(target_os = "linux")]
use super::procfs::{self, own_resident_bytes};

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

    let mut system = System::new().ok()?;
    let pid = sysinfo::get_current_pid().ok()?;
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing().with_memory(),
    );
    system.process(pid).map(|process| process.memory()).filter(|&bytes| bytes > 0)
}
