//! NVIDIA cards and their MIG slices, through NVML.

mod jetson;
mod versions;

use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::{Answer, Meter, Paths, UNLOADABLE};
use crate::device::{Driver, Gpu, Kind, Process, UNNAMED, Usage, Vendor};
use crate::reading::{Error, Reading};

const SOURCE: &str = "NVML";
/// The compute capabilities of the chips that share the host's memory: each Jetson, and the GB10.
const UNIFIED_CHIPS: [(u8, u8); 6] = [(5, 3), (6, 2), (7, 2), (8, 7), (11, 0), (12, 1)];

pub(super) fn list(paths: &Paths) -> Answer {
    let is_jetson = jetson::is_here(&paths.root);
    let nvml = match load(paths) {
        Err(reason @ Error::Unavailable(_)) if is_jetson => {
            return Ok(vec![jetson::gpu(&paths.root, &reason)]);
        }
        loaded => loaded?,
    };
    let mut gpus = Vec::new();
    for number in 0..nvml.device_count().map_err(explain)? {
        match nvml.device_by_index(number) {
            Ok(device) => gpus.extend(card_and_slices(&device, number, is_jetson)),
            Err(error) => {
                let error = explain(error);
                gpus.push(Gpu {
                    hidden_because: Some(error.to_string()),
                    is_locked: true,
                    ..unmeasured(number, &error)
                });
            }
        }
    }
    Ok(gpus)
}

pub(super) fn open(paths: &Paths, gpu: &Gpu) -> Result<Box<dyn Meter>, Error> {
    let meter = OpenDevice {
        nvml: load(paths)?,
        card: gpu.address.card,
        slice: gpu.address.slice,
        is_unified: gpu.kind == Kind::Unified,
    };
    meter.device()?;
    Ok(Box::new(meter))
}

fn load(paths: &Paths) -> Result<Nvml, Error> {
    let mut builder = Nvml::builder();
    if let Some(library) = &paths.nvml_library {
        builder.lib_path(library.as_os_str());
    }
    builder.init().map_err(|error| match error {
        NvmlError::NoPermission => Error::Failed(explain(error).to_string()),
        _ => explain(error),
    })
}

/// NVML's error in plain words, with the fix for the common ones.
fn explain(error: NvmlError) -> Error {
    let unavailable = |text: &str| Error::Unavailable(text.into());
    let failed = |text: &str| Error::Failed(text.into());
    match error {
        NvmlError::LibloadingError(error) if error.to_string().contains("No such file") || cfg!(windows) => {
            unavailable("no NVIDIA driver is installed")
        }
        NvmlError::LibloadingError(error) => failed(&format!("{UNLOADABLE}: {error}")),
        // The usual state of a login node, or of a CUDA image on a machine without a card.
        NvmlError::DriverNotLoaded => unavailable("the NVIDIA kernel driver is not loaded"),
        NvmlError::LibRmVersionMismatch => {
            failed("the NVIDIA library and kernel driver differ in version; reboot")
        }
        NvmlError::GpuLost => failed("the GPU has fallen off the bus; reboot"),
        NvmlError::NotSupported => unavailable("NVML does not report it for this GPU"),
        NvmlError::NoPermission => unavailable("NVML denies this process access"),
        NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound => {
            unavailable("this NVIDIA driver is too old to report it")
        }
        other => failed(&format!("NVML failed: {other}")),
    }
}

fn unmeasured(number: u32, reason: &Error) -> Gpu {
    Gpu::unmeasured(Driver::Nvml, number, format!("{UNNAMED} NVIDIA GPU {number}"), Vendor::Nvidia, reason)
}

fn card_and_slices(device: &Device, number: u32, is_jetson: bool) -> Vec<Gpu> {
    let mut card = describe(device, number);
    card.pci_id =
        device.pci_info().ok().map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
    let capability = device.cuda_compute_capability().ok();
    card.compute_capability =
        capability.and_then(|it| Some((it.major.try_into().ok()?, it.minor.try_into().ok()?)));
    let speed = device.num_cores().ok().zip(device.max_clock_info(Clock::SM).ok());
    card.priority = speed.map(|(cores, clock)| u64::from(cores) * u64::from(clock));
    // A chip that has failed must not be given the host's figures.
    let healthy = matches!(versions::memory(device), Ok(_) | Err(NvmlError::NotSupported));
    if healthy && card.compute_capability.map_or(is_jetson, |capability| UNIFIED_CHIPS.contains(&capability))
    {
        card.kind = Kind::Unified;
        card.free = Reading::absent("it shares the host's RAM, so see the host's available memory");
    }
    if !device.mig_mode().is_ok_and(|mode| mode.current == 1) {
        return vec![card];
    }

    card.kind = Kind::MigParent;
    // The numbers of slices have gaps.
    let slices = (0..device.mig_device_count().unwrap_or(0)).filter_map(|place| {
        let mut slice = describe(&device.mig_device_by_index(place).ok()?, number);
        slice.address.slice = Some(place);
        Some(Gpu {
            kind: Kind::MigSlice,
            pci_id: card.pci_id.clone(),
            compute_capability: card.compute_capability,
            ..slice
        })
    });
    [card.clone()].into_iter().chain(slices).collect()
}

/// What a card and a slice both answer. A call that fails costs only its own figures.
fn describe(device: &Device, number: u32) -> Gpu {
    let memory = versions::memory(device).map_err(explain).and_then(|memory| match memory.total {
        total if total == 0 || memory.free > total => {
            Err(Error::Failed("NVML's figures contradict each other".into()))
        }
        _ => Ok(memory),
    });
    let too_old = explain(NvmlError::FunctionNotFound);
    let mut gpu = unmeasured(number, memory.as_ref().err().unwrap_or(&too_old));
    if let Ok(memory) = memory {
        [gpu.total, gpu.used, gpu.free] =
            [memory.total, memory.used, memory.free].map(|bytes| Reading::measured(bytes, SOURCE));
        gpu.reserved = Reading::from_result(memory.reserved.ok_or(too_old), SOURCE);
    }
    gpu.name = device.name().unwrap_or(gpu.name);
    gpu.uuid = device.uuid().ok();
    gpu.driver_version = device.nvml().sys_driver_version().ok();
    gpu.processes = processes(device);
    gpu
}

fn processes(device: &Device) -> Result<Vec<Process>, Error> {
    let process = |(pid, bytes): (u32, Option<u64>)| Process {
        pid,
        used: Reading::from_result(
            bytes.ok_or("the driver does not report memory per process, as under WSL and Windows"),
            SOURCE,
        ),
    };
    Ok(versions::processes(device).map_err(explain)?.into_iter().map(process).collect())
}

struct OpenDevice {
    nvml: Nvml,
    card: u32,
    slice: Option<u32>,
    is_unified: bool,
}

impl OpenDevice {
    /// A handle borrows the library, and is as cheap to fetch as to keep.
    fn device(&self) -> Result<Device<'_>, Error> {
        let card = self.nvml.device_by_index(self.card).map_err(explain)?;
        match self.slice {
            Some(slice) => card.mig_device_by_index(slice).map_err(explain),
            None => Ok(card),
        }
    }
}

impl Meter for OpenDevice {
    fn usage(&mut self) -> Result<Usage, Error> {
        match versions::memory(&self.device()?) {
            Ok(memory) => Ok(Usage {
                used_bytes: Some(memory.used),
                free_bytes: (!self.is_unified).then_some(memory.free),
            }),
            Err(NvmlError::NotSupported) => Ok(Usage { used_bytes: None, free_bytes: None }),
            Err(error) => Err(explain(error)),
        }
    }

    fn processes(&mut self) -> Result<Vec<Process>, Error> {
        processes(&self.device()?)
    }
}
