//! Any adapter that wgpu finds. wgpu itself knows no memory sizes, so each backend is asked directly.

#[cfg(windows)]
mod dx12;
#[cfg(target_vendor = "apple")]
mod metal;
#[cfg(not(target_vendor = "apple"))]
mod vulkan;

use wgpu::{
    Adapter, AdapterInfo, Backend, Backends, DeviceType, Instance, InstanceDescriptor, InstanceFlags,
};

use super::{Answer, Meter, Paths};
use crate::device::{Driver, Gpu, Kind, Process, Usage, Vendor};
use crate::reading::{Error, Reading};

/// An adapter's device-local memory.
#[derive(Clone, Copy)]
struct Memory {
    total: u64,
    /// What this process could still take, or why the backend cannot tell.
    free: Result<u64, &'static str>,
}

/// One backend's view of an adapter.
trait Native: Send {
    /// What the total and the free bytes are called.
    fn sources(&self) -> [&'static str; 2];

    fn memory(&self) -> Option<Memory>;

    fn uuid(&self) -> Option<[u8; 16]> {
        None
    }
}

pub(super) fn list(_: &Paths) -> Answer {
    let gpus: Vec<Gpu> =
        (0..).zip(adapters()).map(|(number, (info, native))| describe(number, &info, &*native)).collect();
    if gpus.is_empty() {
        Err(Error::Unavailable("no Vulkan, Metal or DX12 adapter".to_owned()))
    } else {
        Ok(gpus)
    }
}

pub(super) fn open(_: &Paths, gpu: &Gpu) -> Result<Box<dyn Meter>, Error> {
    match adapters().into_iter().nth(gpu.address.card as usize) {
        Some((info, native)) if info.name == gpu.name => Ok(Box::new(native)),
        _ => Err(Error::Failed(format!("{} is gone", gpu.name))),
    }
}

fn adapters() -> Vec<(AdapterInfo, Box<dyn Native>)> {
    let descriptor = InstanceDescriptor {
        backends: Backends::PRIMARY,
        // Nothing is drawn, so validation is not wanted and conformance is not needed.
        flags: InstanceFlags::ALLOW_UNDERLYING_NONCOMPLIANT_ADAPTER,
        ..InstanceDescriptor::new_without_display_handle()
    };
    let adapters = pollster::block_on(Instance::new(descriptor).enumerate_adapters(Backends::PRIMARY));
    let infos: Vec<AdapterInfo> = adapters.iter().map(Adapter::get_info).collect();
    // Windows shows a card through both of its backends, and only Vulkan's has an id of its own.
    let is_duplicate = |info: &AdapterInfo| {
        let same_chip = |other: &AdapterInfo| (other.vendor, other.device) == (info.vendor, info.device);
        info.backend == Backend::Dx12
            && infos.iter().any(|other| other.backend == Backend::Vulkan && same_chip(other))
    };
    let singles = infos.iter().zip(adapters).filter(|(info, _)| !is_duplicate(info));
    singles.filter_map(|(info, adapter)| Some((info.clone(), native(adapter, info.backend)?))).collect()
}

fn native(adapter: Adapter, backend: Backend) -> Option<Box<dyn Native>> {
    match backend {
        #[cfg(not(target_vendor = "apple"))]
        Backend::Vulkan => Some(Box::new(vulkan::Vulkan::new(adapter)?)),
        #[cfg(target_vendor = "apple")]
        Backend::Metal => Some(Box::new(metal::Metal(adapter))),
        #[cfg(windows)]
        Backend::Dx12 => Some(Box::new(dx12::Dx12(adapter))),
        _ => None,
    }
}

fn own_use_only() -> Error {
    Error::Unavailable("graphics APIs report only the caller's own use".to_owned())
}

fn describe(number: u32, info: &AdapterInfo, native: &dyn Native) -> Gpu {
    let vendor = match info.vendor {
        0x10de => Vendor::Nvidia,
        0x1002 => Vendor::Amd,
        0x8086 => Vendor::Intel,
        _ if info.vendor == 0x106b || info.name.starts_with("Apple") => Vendor::Apple,
        _ => Vendor::Other,
    };
    let mut gpu = Gpu::unmeasured(Driver::Wgpu, number, info.name.clone(), vendor, &own_use_only());
    gpu.kind = match info.device_type {
        DeviceType::DiscreteGpu => Kind::Discrete,
        DeviceType::IntegratedGpu => Kind::Unified,
        DeviceType::VirtualGpu | DeviceType::Other => Kind::Virtual,
        DeviceType::Cpu => Kind::Software,
    };
    gpu.uuid = native.uuid().filter(|uuid| *uuid != [0; 16]).map(|uuid| {
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    });
    // For DX12, wgpu looks this up by the chip's type, so that twin cards get the same one.
    if info.backend == Backend::Vulkan && !info.device_pci_bus_id.is_empty() {
        gpu.pci_id = Some(info.device_pci_bus_id.clone());
    }

    let [total_source, free_source] = native.sources();
    let memory = native.memory().ok_or("the adapter reports no memory of its own");
    gpu.total = Reading::from_result(memory.map(|memory| memory.total), total_source);
    gpu.free = Reading::from_result(memory.and_then(|memory| memory.free), free_source);
    gpu
}

impl Meter for Box<dyn Native> {
    fn usage(&mut self) -> Result<Usage, Error> {
        Ok(Usage { used_bytes: None, free_bytes: self.memory().and_then(|memory| memory.free.ok()) })
    }

    fn processes(&mut self) -> Result<Vec<Process>, Error> {
        Err(own_use_only())
    }
}
