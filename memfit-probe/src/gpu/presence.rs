//! Tells a machine with no GPU for this process from one whose GPU cannot be read.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::Gpus;
use crate::device::{Driver, Gpu, Kind, Vendor};
use crate::drivers::UNLOADABLE;
use crate::kernel_file::entries;
use crate::reading::Error;

/// Files by which Docker, Podman, Apptainer and Kubernetes mark a container.
const CONTAINER_MARKS: [&str; 4] =
    [".dockerenv", "run/.containerenv", ".singularity.d", "var/run/secrets/kubernetes.io"];

/// Why the GPU that a job would use cannot be read, if there is one and it cannot.
pub(super) fn unreadable(gpus: &Gpus, root: &Path, variables: &BTreeMap<String, String>) -> Option<String> {
    let first = gpus.visible().first();
    if let Some(gpu) = first.filter(|gpu| gpu.total.bytes().or(gpu.free.bytes()).is_none()) {
        return Some(format!("the memory of {} cannot be read: {}", gpu.name, gpu.free.origin()));
    }
    // Integrated graphics are no substitute for a card that has failed beside them.
    if first.is_some_and(|gpu| gpu.kind != Kind::Unified || gpu.vendor == Vendor::Nvidia) {
        return None;
    }
    let wants = |names: &[&str]| {
        let names_a_device = |list: &String| {
            list.trim().starts_with(|c: char| c.is_ascii_digit())
                || list.contains("GPU-")
                || list.contains("MIG-")
        };
        names.iter().filter_map(|name| variables.get(*name)).all(names_a_device)
    };
    let nvidia = || if wants(&["CUDA_VISIBLE_DEVICES"]) { nvidia(gpus, root) } else { None };
    let amd = || {
        let card = gpus.all.iter().find(|gpu| gpu.vendor == Vendor::Amd && gpu.is_locked)?;
        let is_wanted = wants(&["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]);
        is_wanted.then(|| format!("{}; add your user to the render group", locked_out(card)))
    };
    // On Linux a graphics driver may well fail on a server's display chip. Elsewhere it is the only driver.
    let other = || match outcome(gpus, Driver::Wgpu)? {
        Err(Error::Failed(reason)) if first.is_none() && !cfg!(target_os = "linux") => Some(reason.clone()),
        _ => None,
    };
    nvidia().or_else(amd).or_else(other)
}

fn outcome(gpus: &Gpus, driver: Driver) -> Option<&Result<usize, Error>> {
    gpus.drivers.iter().find(|report| report.driver == driver).map(|report| &report.devices)
}

fn locked_out(gpu: &Gpu) -> String {
    format!("{} cannot be used: {}", gpu.name, gpu.hidden_because.as_deref().unwrap_or_default())
}

fn nvidia(gpus: &Gpus, root: &Path) -> Option<String> {
    let is_card =
        |name: &str| name.strip_prefix("nvidia").is_some_and(|number| number.parse::<u32>().is_ok());
    let mut nodes: Vec<_> = entries(&root.join("dev")).filter(|(name, _)| is_card(name)).collect();
    nodes.sort();
    let granted = nodes.iter().find(|(_, path)| !is_withheld(path));
    if granted.is_none() && !nodes.is_empty() {
        return None;
    }
    match outcome(gpus, Driver::Nvml)? {
        Ok(_) => gpus.all.iter().find(|gpu| gpu.vendor == Vendor::Nvidia && gpu.is_locked).map(locked_out),
        // NVML fails like this only once it has reached the kernel's driver, which loads only for a card.
        Err(Error::Failed(reason)) if !reason.starts_with(UNLOADABLE) => {
            Some(format!("NVML failed: {reason}"))
        }
        Err(reason) => {
            let location =
                granted.map(|(name, _)| format!("/dev/{name}")).or_else(|| card_without_driver(root))?;
            Some(format!("there is an NVIDIA GPU at {location}, but NVML is not available: {reason}"))
        }
    }
}

/// Whether a cgroup keeps a device from this process, as Slurm does with the cards of other jobs. A file's
/// mode gives another error. The device is not opened, since that wakes the card.
#[cfg(target_os = "linux")]
fn is_withheld(device: &Path) -> bool {
    rustix::fs::access(device, rustix::fs::Access::READ_OK) == Err(rustix::io::Errno::PERM)
}

#[cfg(not(target_os = "linux"))]
fn is_withheld(_: &Path) -> bool {
    false
}

/// The address of an NVIDIA card that waits for its driver. A container sees its host's whole bus, and a card
/// that has NVIDIA's driver but no device file here, or has VFIO's, is somebody else's.
fn card_without_driver(root: &Path) -> Option<String> {
    const NVIDIA: &str = "0x10de";
    const DISPLAY_CLASS: &str = "0x03";
    if CONTAINER_MARKS.iter().any(|mark| root.join(mark).exists()) {
        return None;
    }
    let is_waiting = |device: &Path| {
        let starts_with =
            |file, start| fs::read_to_string(device.join(file)).is_ok_and(|it| it.starts_with(start));
        starts_with("vendor", NVIDIA)
            && starts_with("class", DISPLAY_CLASS)
            && fs::read_link(device.join("driver")).ok().is_none_or(|driver| driver.ends_with("nouveau"))
    };
    let cards = entries(&root.join("sys/bus/pci/devices")).filter(|(_, device)| is_waiting(device));
    cards.map(|(address, _)| format!("PCI address {address}")).min()
}
