//! AMD cards and APUs, through the files of Linux's amdgpu driver.

mod fdinfo;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Answer, Meter, Paths};
use crate::device::{Driver, Gpu, Kind, Process, UNNAMED, Usage, Vendor};
use crate::kernel_file::{KernelFile, bytes_field, entries, field};
use crate::reading::{Error, Reading};

const SOURCE: &str = "amdgpu sysfs";
/// The error for a file's mode. A cgroup that withholds a device gives another.
const EACCES: i32 = 13;

pub(super) fn list(paths: &Paths) -> Answer {
    let number = |name: &str| name.strip_prefix("card")?.parse().ok();
    let mut numbers: Vec<u32> =
        entries(&paths.root.join("sys/class/drm")).filter_map(|(name, _)| number(&name)).collect();
    numbers.sort_unstable();
    let cards: Vec<Gpu> = numbers
        .into_iter()
        .filter_map(|number| Some(Card::open(&paths.root, number)?.describe(number)))
        .collect();
    if cards.is_empty() { Err(Error::Unavailable("no card uses it".to_owned())) } else { Ok(cards) }
}

pub(super) fn open(paths: &Paths, gpu: &Gpu) -> Result<Box<dyn Meter>, Error> {
    let card = Card::open(&paths.root, gpu.address.card);
    Ok(Box::new(card.ok_or_else(|| Error::Failed(format!("{} is gone", gpu.name)))?))
}

/// The card's own memory (VRAM), or the host's RAM as the card may map it (GTT).
struct Pool {
    total: KernelFile,
    used: KernelFile,
}

struct Figures {
    total: u64,
    used: u64,
    free: u64,
}

struct Card {
    root: PathBuf,
    folder: PathBuf,
    pci_id: Option<String>,
    /// The one that a job's allocations come from.
    pool: Pool,
    /// Whether that is GTT. On an APU, VRAM is what the firmware set aside, and ROCm uses the larger of the two.
    shares_host_memory: bool,
}

impl Card {
    fn open(root: &Path, number: u32) -> Option<Self> {
        let folder = root.join(format!("sys/class/drm/card{number}/device"));
        let pool = |name: &str| {
            let [total, used] = ["total", "used"]
                .map(|figure| KernelFile::open(folder.join(format!("mem_info_{name}_{figure}"))));
            Pool { total, used }
        };
        let mut vram = pool("vram");
        let mut gtt = pool("gtt");
        let uevent = fs::read_to_string(folder.join("uevent")).unwrap_or_default();
        if !uevent.lines().any(|line| line == "DRIVER=amdgpu") {
            return None;
        }
        let pci_id =
            uevent.lines().find_map(|line| line.strip_prefix("PCI_SLOT_NAME=")).map(str::to_lowercase);
        let shares_host_memory = vram.total.number().ok() < gtt.total.number().ok() && is_apu(&folder);
        let pool = if shares_host_memory { gtt } else { vram };
        Some(Self { root: root.to_owned(), folder, pci_id, pool, shares_host_memory })
    }

    fn describe(mut self, number: u32) -> Gpu {
        let text = |file: &str| {
            Some(fs::read_to_string(self.folder.join(file)).ok()?.trim().to_owned())
                .filter(|text| !text.is_empty())
        };
        let name = text("product_name")
            .unwrap_or_else(|| format!("{UNNAMED} AMD GPU {}", text("device").unwrap_or_default()));
        let mut gpu = Gpu::unmeasured(
            Driver::Amdgpu,
            number,
            name,
            Vendor::Amd,
            &Error::Unavailable("amdgpu does not report it".to_owned()),
        );
        gpu.uuid = text("unique_id").map(|id| format!("GPU-{id}"));
        gpu.pci_id = self.pci_id.clone();
        gpu.priority = self.rocm_node().map(|node| u64::MAX - node);
        if let Some((node, error)) = self.denied_node() {
            gpu.hidden_because = Some(format!("/dev/dri/{node} cannot be opened ({})", error.kind()));
            gpu.is_locked = error.raw_os_error() == Some(EACCES);
        }
        gpu.kind = if self.shares_host_memory { Kind::Unified } else { Kind::Discrete };

        let figures = self.figures();
        gpu.total = Reading::from_result(figures.as_ref().map(|figures| figures.total), SOURCE);
        gpu.used = Reading::from_result(figures.as_ref().map(|figures| figures.used), SOURCE);
        gpu.free = Reading::from_result(figures.as_ref().map(|figures| figures.free), SOURCE);
        gpu.processes = self.processes();
        gpu
    }

    fn figures(&mut self) -> Result<Figures, Error> {
        let total = self.pool.total.number()?;
        let used = self.pool.used.number()?;
        Ok(Figures { total, used, free: total.saturating_sub(used) })
    }

    /// `/sys` shows all of the host's cards, even where a container or Slurm grants only some.
    fn denied_node(&self) -> Option<(String, std::io::Error)> {
        let (node, _) = entries(&self.folder.join("drm")).find(|(name, _)| name.starts_with("renderD"))?;
        let error = fs::File::open(self.root.join("dev/dri").join(&node)).err()?;
        Some((node, error))
    }

    /// The card's place in the topology by which ROCm numbers its devices.
    fn rocm_node(&self) -> Option<u64> {
        entries(&self.root.join("sys/class/kfd/kfd/topology/nodes")).find_map(|(node, path)| {
            let properties = fs::read_to_string(path.join("properties")).ok()?;
            let domain = bytes_field(&properties, "domain").unwrap_or(0);
            let location = bytes_field(&properties, "location_id")?;
            let pci_id =
                format!("{domain:04x}:{:02x}:{:02x}.{}", location >> 8, (location >> 3) & 31, location & 7);
            let is_gpu = field(&properties, "simd_count") != Some("0");
            if is_gpu && self.pci_id == Some(pci_id) { node.parse().ok() } else { None }
        })
    }
}

/// No file says so outright. The table of metrics has a format of its own on APUs, from 2 up. Where
/// there is no table, an APU is known by lacking the two files that describe memory chips.
fn is_apu(folder: &Path) -> bool {
    let mut header = [0; 4];
    match fs::File::open(folder.join("gpu_metrics")).and_then(|mut file| file.read_exact(&mut header)) {
        Ok(()) => header[2] >= 2,
        Err(_) => !["mem_busy_percent", "mem_info_vram_vendor"].iter().any(|file| folder.join(file).exists()),
    }
}

impl Meter for Card {
    fn usage(&mut self) -> Result<Usage, Error> {
        let Figures { used, free, .. } = self.figures()?;
        Ok(Usage { used_bytes: Some(used), free_bytes: Some(free) })
    }

    fn processes(&mut self) -> Result<Vec<Process>, Error> {
        let pci_id =
            self.pci_id.as_ref().ok_or_else(|| Error::Unavailable("the card has no PCI id".to_owned()))?;
        Ok(fdinfo::processes(&self.root, pci_id, if self.shares_host_memory { "gtt" } else { "vram" }))
    }
}
