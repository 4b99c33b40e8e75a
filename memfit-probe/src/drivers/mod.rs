//! The sources of GPU figures. Each lists its devices, and opens a meter for one.

mod amd;
mod isolation;
#[cfg(feature = "cuda")]
mod nvml;
#[cfg(feature = "wgpu")]
mod wgpu;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub(crate) use isolation::Helper;
use isolation::Pending;
pub use isolation::answer_as_helper;

use crate::device::{Driver, Gpu, Process, Usage};
use crate::reading::Error;

/// How the reason starts for a library that is there but is of no use. That says nothing of any card.
pub(crate) const UNLOADABLE: &str = "cannot load it";

/// Where drivers are looked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Paths {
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
    list: fn(&Paths) -> Answer,
    open: fn(&Paths, &Gpu) -> Opened,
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

/// Whether a graphics driver could find any hardware. On Linux it reaches each GPU through a device file.
pub(crate) fn may_have_hardware(paths: &Paths) -> bool {
    let files = ["dri", "nvidiactl", "dxg", "nvmap", "kgsl-3d0", "mali0"];
    !cfg!(target_os = "linux") || files.iter().any(|file| paths.root.join("dev").join(file).exists())
}

/// Asks every driver at once, and waits `timeout` for all of them together.
pub(crate) fn ask_all(
    paths: &Paths,
    skipped: &[Driver],
    helper: Option<&Helper>,
    timeout: Duration,
) -> Vec<(Driver, Answer)> {
    let start = Instant::now();
    let ask = |driver: Driver| {
        if skipped.contains(&driver) {
            return Err(Error::Unavailable("not asked".to_owned()));
        }
        let list = driver.functions()?.list;
        let paths = paths.clone();
        match helper {
            // amdgpu is only files, which cannot crash a reader.
            Some(helper) if driver != Driver::Amdgpu => helper.ask(driver, paths, timeout),
            _ => Pending::on_thread(move || list(&paths)),
        }
    };
    let pending = Driver::ALL.map(|driver| (driver, ask(driver)));
    pending.map(|(driver, pending)| (driver, pending.and_then(|pending| pending.wait(start, timeout)))).into()
}

pub(crate) fn open_meter(paths: &Paths, gpu: &Gpu, timeout: Duration) -> Opened {
    let driver =
        gpu.drivers.first().ok_or_else(|| Error::Unavailable(format!("{} has no driver", gpu.name)))?;
    let open = driver.functions()?.open;
    let paths = paths.clone();
    let gpu = gpu.clone();
    Pending::on_thread(move || open(&paths, &gpu))?.wait(Instant::now(), timeout)
}
