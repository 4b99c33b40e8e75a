//! One GPU, as plain data. The drivers fill it in, and `gpu` merges and numbers what they found.

use serde::{Deserialize, Serialize};

use crate::reading::{Error, Reading};

/// How the name starts for a card whose driver has none for it. Another driver's name replaces it.
pub(crate) const UNNAMED: &str = "Unnamed";

/// A card, a MIG slice of one, or a software adapter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gpu {
    /// The number that a job would know it by, as in `cuda:0`. `None` if a job would not see it.
    pub index: Option<usize>,
    /// Why a job would not see it.
    pub hidden_because: Option<String>,
    /// The driver's name for it.
    pub name: String,
    /// Who made it.
    pub vendor: Vendor,
    /// What sort of device it is.
    pub kind: Kind,
    /// As `CUDA_VISIBLE_DEVICES` takes it: `GPU-…` or `MIG-…`.
    pub uuid: Option<String>,
    /// Such as `0000:01:00.0`. A MIG slice has its card's.
    pub pci_id: Option<String>,
    /// CUDA compute capability: major and minor.
    pub compute_capability: Option<(u8, u8)>,
    /// The version of NVIDIA's driver, such as `580.65.06`.
    pub driver_version: Option<String>,
    /// All of its memory, as `nvidia-smi` counts it.
    pub total: Reading,
    /// What the driver keeps for itself.
    pub reserved: Reading,
    /// What processes hold. NVIDIA drivers before version 510 count the reserve in.
    pub used: Reading,
    /// What a new job could take.
    pub free: Reading,
    /// The processes that hold its memory.
    pub processes: Result<Vec<Process>, Error>,
    /// The drivers that know it, the most exact first.
    pub drivers: Vec<Driver>,
    /// Whether it is hidden because of a fault or a lack of permission, and not because it was not granted.
    pub(crate) is_locked: bool,
    /// How the first of its drivers finds it again.
    pub(crate) address: Address,
    /// Among a vendor's cards, the higher comes first in the runtime's own order.
    pub(crate) priority: Option<u64>,
}

/// A driver's own number for a card, and for a slice of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Address {
    pub(crate) card: u32,
    pub(crate) slice: Option<u32>,
}

impl Gpu {
    /// A discrete card of which nothing is known yet, for this `reason`.
    pub(crate) fn unmeasured(
        driver: Driver,
        card: u32,
        name: String,
        vendor: Vendor,
        reason: &Error,
    ) -> Self {
        Self {
            index: None,
            hidden_because: None,
            name,
            vendor,
            kind: Kind::Discrete,
            uuid: None,
            pci_id: None,
            compute_capability: None,
            driver_version: None,
            total: Reading::absent(reason),
            reserved: Reading::absent(reason),
            used: Reading::absent(reason),
            free: Reading::absent(reason),
            processes: Err(reason.clone()),
            drivers: vec![driver],
            is_locked: false,
            address: Address { card, slice: None },
            priority: None,
        }
    }
}

/// A GPU's memory at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// As [`Gpu::used`].
    pub used_bytes: Option<u64>,
    /// As [`Gpu::free`].
    pub free_bytes: Option<u64>,
}

/// A process's share of a GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Process {
    /// Its id. Inside a container, NVML gives the id that it has on the host.
    pub pid: u32,
    /// What it holds, its CUDA context included.
    pub used: Reading,
}

/// A source of GPU figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Driver {
    /// NVIDIA's management library, with the `cuda` feature.
    Nvml,
    /// Linux's amdgpu driver, through `/sys` and `/proc`.
    Amdgpu,
    /// Vulkan, Metal or DX12, with the `wgpu` feature.
    Wgpu,
}

impl std::fmt::Display for Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Nvml => "NVML",
            Self::Amdgpu => "amdgpu",
            Self::Wgpu => "wgpu",
        })
    }
}

/// A GPU's maker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Vendor {
    /// NVIDIA.
    Nvidia,
    /// AMD.
    Amd,
    /// Intel.
    Intel,
    /// Apple.
    Apple,
    /// Any other.
    Other,
}

/// What sort of device a GPU is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A card with memory of its own, or an APU that works in a part of the RAM that the host never sees.
    Discrete,
    /// One that shares the host's RAM: Apple silicon, an APU, a GB10 or a Jetson. What the host and
    /// this GPU have free is the same memory, and must not be added.
    Unified,
    /// A card that is cut into MIG slices. Jobs see only those.
    MigParent,
    /// A slice of such a card.
    MigSlice,
    /// A card that a hypervisor presents.
    Virtual,
    /// A renderer that runs on the CPU. It is never taken for a GPU.
    Software,
}
