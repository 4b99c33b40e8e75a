#![doc = include_str!("../README.md")]
//!
//! Every figure is a [`Reading`]: bytes with their source, or the reason that there are none. Nothing
//! unknown is ever 0. For a quick answer there are [`available_ram`] and [`gpu_totals`]; to watch a
//! figure, [`Probe::host_monitor`] and [`Probe::gpu_monitor`].
//!
//! AMD cards on Linux need no feature. `cuda` adds NVIDIA's NVML, and `wgpu` adds Vulkan, Metal and
//! DX12. Both load their driver at run time, so one binary runs with or without it.

mod device;
mod drivers;
mod gpu;
mod host;
mod kernel_file;
mod probe;
mod reading;

pub use device::{Driver, Gpu, Kind, Process, Usage, Vendor};
pub use drivers::answer_as_helper;
pub use gpu::{DriverReport, GpuMonitor, GpuTotals, Gpus};
pub use host::{Host, HostMonitor};
pub use probe::Probe;
pub use reading::{Error, Reading};

/// The RAM that this process could still take, within any container limit. Page cache counts as free.
pub fn available_ram() -> Option<u64> {
    Probe::new().host().available.bytes()
}

/// How many GPUs this process may use, with their used and free memory. `None` without any.
pub fn gpu_totals() -> Option<GpuTotals> {
    Probe::new().hardware_gpus().totals()
}
