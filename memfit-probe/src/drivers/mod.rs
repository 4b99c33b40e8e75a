//! The sources of GPU figures. Each lists its devices, and opens a meter for one.

mod amd;
mod isolation;
#[cfg(feature = "cuda")]
mod nvml;
#[cfg(feature = "wgpu")]
mod wgpu;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub(crate) use isolation::Helper;
use isolation::Pending;
pub use isolation::answer_as_helper;

use crate::{Error, Gpu, Process, Usage};

/// How the name starts for a card whose driver has none for it. Another driver's name replaces it.
pub(crate) const UNNAMED: &str = "Unnamed";
/// How the reason starts for a library that is there but is of no use. That says nothing of any card.
pub(crate) const UNLOADABLE: &str = "cannot load it";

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

/// Where drivers are looked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Places {
    pub(crate) root: PathBuf,
    pub(crate) nvml_library: Option<PathBuf>,
}

/// A driver's devices.
pub(crate) type Answer = Result<Vec<Gpu>, Error>;

/// An open driver, for one device.
pub(crate) trait Meter: Send {
    fn usage(&mut self) -> Result<Usage, Error>;

    fn processes(&mut self) -> Result<Vec<Process>, Error>;
}

type Opened = Result<Box<dyn Meter>, Error>;

struct Functions {
    list: fn(&Places) -> Answer,
    open: fn(&Places, &Gpu) -> Opened,
}

impl Driver {
    /// The most exact first.
    const ALL: [Self; 3] = [Self::Nvml, Self::Amdgpu, Self::Wgpu];

    fn functions(self) -> Result<Functions, Error> {
        match self {
            Self::Amdgpu => Ok(Functions { list: amd::list, open: amd::open }),
            #[cfg(feature = "cuda")]
            Self::Nvml => Ok(Functions { list: nvml::list, open: nvml::open }),
            #[cfg(not(feature = "cuda"))]
            Self::Nvml => Err(Error::Unavailable("built without the cuda feature".to_owned())),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => Ok(Functions { list: wgpu::list, open: wgpu::open }),
            #[cfg(not(feature = "wgpu"))]
            Self::Wgpu => Err(Error::Unavailable("built without the wgpu feature".to_owned())),
        }
    }
}

/// The names and paths in a folder. One that cannot be read has none.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

/// Whether a graphics driver could find any hardware. On Linux it reaches each GPU through a device file.
pub(crate) fn may_have_hardware(places: &Places) -> bool {
    let files = ["dri", "nvidiactl", "dxg", "nvmap", "kgsl-3d0", "mali0"];
    !cfg!(target_os = "linux") || files.iter().any(|file| places.root.join("dev").join(file).exists())
}

/// Asks every driver at once, and waits `timeout` for all of them together.
pub(crate) fn ask_all(
    places: &Places,
    skipped: &[Driver],
    helper: Option<&Helper>,
    timeout: Duration,
) -> Vec<(Driver, Answer)> {
    let start = Instant::now();
    let ask = |driver: Driver| {
        if skipped.contains(&driver) {
            return Err(Error::Unavailable("not asked".to_owned()));
        }
        let (list, places) = (driver.functions()?.list, places.clone());
        match helper {
            // amdgpu is only files, which cannot crash a reader.
            Some(helper) if driver != Driver::Amdgpu => helper.ask(driver, places, timeout),
            _ => Pending::on_thread(move || list(&places)),
        }
    };
    let pending = Driver::ALL.map(|driver| (driver, ask(driver)));
    pending.map(|(driver, pending)| (driver, pending.and_then(|pending| pending.wait(start, timeout)))).into()
}

pub(crate) fn open_meter(places: &Places, gpu: &Gpu, timeout: Duration) -> Opened {
    let driver =
        gpu.drivers.first().ok_or_else(|| Error::Unavailable(format!("{} has no driver", gpu.name)))?;
    let (open, places, gpu) = (driver.functions()?.open, places.clone(), gpu.clone());
    Pending::on_thread(move || open(&places, &gpu))?.wait(Instant::now(), timeout)
}
