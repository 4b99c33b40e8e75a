//! A Jetson's GPU, where there is no NVML to list it: before JetPack 6, and in many containers.

use std::fs;
use std::path::Path;

use crate::device::{Driver, Gpu, Kind, Vendor};
use crate::reading::Error;

/// Each chip's name in the device tree, with its compute capability.
const CHIPS: [(&str, (u8, u8)); 4] =
    [("tegra210", (5, 3)), ("tegra186", (6, 2)), ("tegra194", (7, 2)), ("tegra234", (8, 7))];

/// Whether this machine has the device files of a Jetson's own GPU driver.
pub(super) fn is_here(root: &Path) -> bool {
    ["dev/nvhost-gpu", "dev/nvgpu"].iter().any(|file| root.join(file).exists())
}

/// Its memory is the host's, so it needs no figure of its own. A container may hide the device tree.
pub(super) fn gpu(root: &Path, why_no_nvml: &Error) -> Gpu {
    let property = |name: &str| fs::read_to_string(root.join("proc/device-tree").join(name)).ok();
    let name = property("model")
        .map_or("NVIDIA Jetson".to_owned(), |name| name.trim_end_matches(['\0', '\n']).to_owned());
    let compatible = property("compatible").unwrap_or_default();
    Gpu {
        kind: Kind::Unified,
        compute_capability: CHIPS.iter().find(|(chip, _)| compatible.contains(chip)).map(|&(_, it)| it),
        ..Gpu::unmeasured(Driver::Nvml, 0, name, Vendor::Nvidia, why_no_nvml)
    }
}
