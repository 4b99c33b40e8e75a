//! A handle for reading one GPU again and again.

use crate::device::{Gpu, Kind, Process, Usage};
use crate::drivers::Meter;
use crate::host::HostMonitor;
use crate::reading::Error;

/// Reads one GPU's memory, with its driver kept open. Calls wait for as long as the driver takes.
pub struct GpuMonitor {
    meter: Box<dyn Meter>,
    /// For a GPU that shares the host's memory, with its total.
    host: Option<(HostMonitor, Option<u64>)>,
}

impl std::fmt::Debug for GpuMonitor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("GpuMonitor").finish_non_exhaustive()
    }
}

impl GpuMonitor {
    pub(crate) fn new(meter: Box<dyn Meter>, gpu: &Gpu, host: impl FnOnce() -> HostMonitor) -> Self {
        Self { meter, host: (gpu.kind == Kind::Unified).then(|| (host(), gpu.total.bytes())) }
    }

    /// The GPU's memory now. A poll that succeeds allocates nothing.
    ///
    /// # Errors
    /// If the driver fails. A figure that it merely does not report is `None`.
    pub fn poll(&mut self) -> Result<Usage, Error> {
        let mut usage = self.meter.usage()?;
        if let Some((host, total)) = &mut self.host {
            usage.free_bytes = Some(host.poll()?).min(usage.free_bytes.or(*total));
        }
        Ok(usage)
    }

    /// [`Gpu::processes`] as they are now.
    ///
    /// # Errors
    /// If the driver fails, or does not tell processes apart.
    pub fn processes(&mut self) -> Result<Vec<Process>, Error> {
        self.meter.processes()
    }
}
