//! The null CUDA runtime, which is compiled in, and the environment that puts a program on it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memfit_estimate::{Budget, Gpu};

use crate::folders::first_in;

pub(crate) const NULL_RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so.1"));
const NAME: &str = "libcuda.so.1";
/// Whoever looks for the driver or NVML by these names finds the null runtime first.
const OTHER_NAMES: [&str; 3] = ["libcuda.so", "libnvidia-ml.so", "libnvidia-ml.so.1"];

/// Cards that compute nothing.
pub(crate) struct NullGpu<'a> {
    pub(crate) budget: &'a Budget,
    pub(crate) count: u16,
    /// Whether they run out of memory.
    pub(crate) is_limited: bool,
}

impl NullGpu<'_> {
    /// Writes the library into `folder`, and returns the variables that make a program use it.
    pub(crate) fn install(&self, folder: &Path) -> Result<Vec<(&'static str, OsString)>> {
        ensure!(
            !NULL_RUNTIME.is_empty(),
            "this build of memfit cannot rehearse; install one for 64-bit Linux with glibc"
        );
        ensure!(
            !folder.as_os_str().as_bytes().iter().any(|byte| b" :;".contains(byte)),
            "a library cannot be preloaded from {}; set TMPDIR to a path with no space, colon or semicolon",
            folder.display()
        );
        write(folder).with_context(|| format!("cannot write to {}; check TMPDIR", folder.display()))?;

        let gpu = &self.budget.gpu;
        let card = [
            ("MEMFIT_NULL_NAME", gpu.name.as_ref().map(|name| format!("NVIDIA {}", name.to_uppercase()))),
            ("MEMFIT_NULL_BYTES", gpu.capacity_bytes.map(|bytes| bytes.to_string())),
            ("MEMFIT_NULL_OVERHEAD", Some(self.budget.overhead().to_string())),
            ("MEMFIT_NULL_LIMITED", Some(self.is_limited.to_string())),
            ("MEMFIT_NULL_COUNT", Some(self.count.to_string())),
            (
                "CUDA_VISIBLE_DEVICES",
                Some((0..self.count).map(|index| index.to_string()).collect::<Vec<_>>().join(",")),
            ),
            // Kernels from the hub would be downloaded only to do nothing.
            ("USE_HUB_KERNELS", Some("NO".to_owned())),
            // PyTorch would compile Triton's driver, fail to load it, and take its prebuilt kernels anyway.
            ("TORCH_DISABLE_NATIVE_JIT", Some("1".to_owned())),
            // accelerate imports DeepSpeed wherever it is installed, and it would look for a CUDA toolkit.
            ("DS_IGNORE_CUDA_DETECTION", Some("1".to_owned())),
        ];
        let mut variables =
            vec![first_in("LD_PRELOAD", &folder.join(NAME)), first_in("LD_LIBRARY_PATH", folder)];
        variables.extend(
            card.into_iter()
                .chain(chip_variables(gpu))
                .filter_map(|(name, value)| Some((name, value?.into()))),
        );
        Ok(variables)
    }
}

/// What kernels ask of a card.
pub(crate) fn chip_variables(gpu: &Gpu) -> impl Iterator<Item = (&'static str, Option<String>)> {
    let (major, minor) = gpu.compute_capability.unzip();
    let variables = [
        ("MEMFIT_NULL_MAJOR", major.map(|number| number.to_string())),
        ("MEMFIT_NULL_MINOR", minor.map(|number| number.to_string())),
        ("MEMFIT_NULL_MULTIPROCESSORS", gpu.multiprocessors.map(|count| count.to_string())),
    ];
    variables.into_iter()
}

/// A running program may have an earlier copy mapped, so that is replaced and not written over.
fn write(folder: &Path) -> std::io::Result<()> {
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    std::fs::write(&draft, NULL_RUNTIME)?;
    draft.persist(folder.join(NAME))?;
    let missing = OTHER_NAMES.map(|name| folder.join(name)).into_iter().filter(|link| !link.exists());
    missing.into_iter().try_for_each(|link| std::os::unix::fs::symlink(NAME, link))
}
