//! The host's memory, as far as this process may use it.

#[cfg(target_os = "linux")]
mod cgroup;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other;
mod slurm;

use std::path::Path;

use serde::{Deserialize, Serialize};
use sysinfo::System;

use crate::reading::{Error, Reading};
#[cfg(target_os = "linux")]
use linux as system;
#[cfg(not(target_os = "linux"))]
use other as system;
pub(crate) use slurm::granted;
pub(crate) use system::{oom_kills, oom_kills_whole_group};

/// The host's memory. `total`, `available` and swap are within every limit on this process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Host {
    /// The RAM that this process may use: the machine's, or the limit if that is lower.
    pub total: Reading,
    /// How much of that it could still take. Cache that the kernel can drop counts as available.
    pub available: Reading,
    /// The tightest cgroup limit on this process or any ancestor, `memory.high` included, or what Slurm has
    /// granted on this node if that is less.
    pub limit: Reading,
    /// The machine's RAM, whatever the limit.
    pub machine_total: Reading,
    /// What is available on the machine, whatever the limit.
    pub machine_available: Reading,
    /// The swap space that this process may use.
    pub swap_total: Reading,
    /// How much of that is free.
    pub swap_free: Reading,
    /// The size of `/dev/shm`, through which DataLoader workers pass batches. Its contents are RAM too.
    pub shm_total: Reading,
    /// How much of that is free.
    pub shm_free: Reading,
}

impl Host {
    pub(crate) fn read(root: &Path, granted: Option<Reading>) -> Self {
        let memory = machine_memory();
        let figure =
            |figure: fn(&System) -> u64| Reading::from_result(memory.as_ref().map(figure), system::SOURCE);
        let linux_only = || Reading::absent("only Linux has this");
        let mut host = Self {
            total: figure(System::total_memory),
            available: figure(System::available_memory),
            limit: linux_only(),
            machine_total: figure(System::total_memory),
            machine_available: figure(System::available_memory),
            swap_total: figure(System::total_swap),
            swap_free: figure(System::free_swap),
            shm_total: linux_only(),
            shm_free: linux_only(),
        };
        system::complete(&mut host, root);
        if let Some(granted) = granted {
            host.limit.fill_from(granted.clone());
            for figure in [&mut host.limit, &mut host.total, &mut host.available] {
                *figure = figure.clone().min(granted.clone());
            }
        }
        host
    }
}

fn machine_memory() -> Result<System, Error> {
    let mut system = System::new().map_err(|error| Error::Unavailable(error.to_string()))?;
    system.refresh_memory();
    // sysinfo leaves a figure at 0 if it cannot read it.
    if system.total_memory() == 0 {
        return Err(Error::Unavailable(format!("{} gave no answer", system::SOURCE)));
    }
    Ok(system)
}

/// Reads the available RAM, in microseconds. On Linux, a poll allocates nothing.
#[derive(Debug)]
pub struct HostMonitor {
    system: system::Monitor,
    granted: u64,
}

impl HostMonitor {
    pub(crate) fn open(root: &Path, granted: Option<Reading>) -> Self {
        Self {
            system: system::Monitor::open(root),
            granted: granted.and_then(|it| it.bytes()).unwrap_or(u64::MAX),
        }
    }

    /// [`Host::available`] as it is now.
    ///
    /// # Errors
    /// If the system's figure or a cgroup's cannot be read.
    pub fn poll(&mut self) -> Result<u64, Error> {
        Ok(self.system.available()?.min(self.granted))
    }
}
