//! Where to look, and how long to wait.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::device::{Driver, Gpu};
use crate::drivers::{self, Helper, Paths};
use crate::gpu::{GpuMonitor, Gpus};
use crate::host::{self, Host, HostMonitor};
use crate::reading::Error;

/// Asks this machine about its memory. Making one costs nothing, and loads no driver.
#[derive(Clone, Debug)]
pub struct Probe {
    paths: Paths,
    timeout: Duration,
    helper: Option<Helper>,
    skipped: Vec<Driver>,
    variables: BTreeMap<String, String>,
}

impl Default for Probe {
    fn default() -> Self {
        Self::new()
    }
}

impl Probe {
    /// A probe of this machine, as this process's environment shows it.
    pub fn new() -> Self {
        let text = |text: OsString| text.to_string_lossy().into_owned();
        Self {
            paths: Paths { root: PathBuf::from("/"), nvml_library: None },
            timeout: Duration::from_secs(10),
            helper: None,
            skipped: Vec::new(),
            variables: std::env::vars_os()
                .map(|(name, value)| (text(name), text(value)))
                .filter(|(name, _)| {
                    name.ends_with("_VISIBLE_DEVICES")
                        || name == "CUDA_DEVICE_ORDER"
                        || name.starts_with("SLURM_")
                })
                .collect(),
        }
    }

    /// How long to wait for the GPU drivers. The default, 10 s, lets NVML wake eight idle cards.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Skips a driver.
    #[must_use]
    pub fn without(mut self, driver: Driver) -> Self {
        self.skipped.push(driver);
        self
    }

    /// Answers as for a process with these variables, such as `CUDA_VISIBLE_DEVICES` and
    /// `SLURM_MEM_PER_NODE`, in place of this process's.
    #[must_use]
    pub fn environment(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.variables = variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        self
    }

    /// Looks for cgroups, devices and `/dev/shm` under this folder instead of `/`.
    #[must_use]
    pub fn root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.paths.root = folder.into();
        self
    }

    /// Loads NVML from this file instead of from the system's library path.
    #[must_use]
    pub fn nvml_library(mut self, file: impl Into<PathBuf>) -> Self {
        self.paths.nvml_library = Some(file.into());
        self
    }

    /// Asks each driver that loads native code in a process of its own, so that one which crashes
    /// costs only its own answer. Without this, a hang or a panic is survived, but a crash is not.
    ///
    /// The process is `program`, with `arguments` and then one more. It must pass that last one to
    /// [`answer_as_helper`](crate::answer_as_helper) and print the result as a line.
    #[must_use]
    pub fn helper(
        mut self,
        program: impl Into<PathBuf>,
        arguments: impl IntoIterator<Item: Into<OsString>>,
    ) -> Self {
        self.helper = Some(Helper {
            program: program.into(),
            arguments: arguments.into_iter().map(Into::into).collect(),
        });
        self
    }

    /// The host's memory, within this process's limits.
    pub fn host(&self) -> Host {
        Host::read(&self.paths.root, host::granted(&self.variables))
    }

    /// How many processes the kernel has killed for lack of memory in this process's cgroup, or else on the
    /// machine. A rise while a job ran tells the kernel's SIGKILL from a person's.
    pub fn oom_kills(&self) -> Option<u64> {
        host::oom_kills(&self.paths.root)
    }

    /// Whether the kernel, when it kills one process of this cgroup for lack of memory, kills them all. That is
    /// `memory.oom.group`, which Kubernetes has set since 1.28.
    pub fn oom_kills_whole_group(&self) -> bool {
        host::oom_kills_whole_group(&self.paths.root)
    }

    /// Every GPU, once. The drivers are asked side by side.
    pub fn gpus(&self) -> Gpus {
        let answers = drivers::ask_all(&self.paths, &self.skipped, self.helper.as_ref(), self.timeout);
        Gpus::from_answers(answers, &self.host(), &self.paths.root, &self.variables)
    }

    /// The same, for a caller that has no use for software adapters. Where there can be no other kind,
    /// it skips loading them, which takes some 30 ms and 60 MiB.
    pub fn hardware_gpus(&self) -> Gpus {
        if drivers::may_have_hardware(&self.paths) {
            self.gpus()
        } else {
            self.clone().without(Driver::Wgpu).gpus()
        }
    }

    /// A handle for reading the available RAM again and again.
    pub fn host_monitor(&self) -> HostMonitor {
        HostMonitor::open(&self.paths.root, host::granted(&self.variables))
    }

    /// A handle for reading a GPU's memory again and again. This loads its driver into this process.
    ///
    /// # Errors
    /// If the driver fails, or does not answer in time.
    pub fn gpu_monitor(&self, gpu: &Gpu) -> Result<GpuMonitor, Error> {
        let meter = drivers::open_meter(&self.paths, gpu, self.timeout)?;
        Ok(GpuMonitor::new(meter, gpu, || self.host_monitor()))
    }
}
