//! A trial's first program: it confines itself, and becomes the user's command.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use memfit_track::supervise::release_writable_files;

use super::confinement::Confinement;
use super::options::Protection;
use super::scratch::Layout;
use super::{landlock, overlay};
use crate::folders;
use crate::process::job::{CannotRun, Variables};

/// The status with which a try-out says that the files are safe, but only under read-only mounts.
pub(super) const NO_OVERLAYS: u8 = 3;

/// Returns only after a try-out, or if it fails. Then it also writes the reason where the sandbox looks for it.
pub(crate) fn enter(arguments: &[OsString]) -> Result<u8> {
    let confinement =
        Confinement::from_arguments(arguments).context("only memfit itself runs this command")?;
    confinement.confine_and_run().inspect_err(|error| {
        let _ = std::fs::write(Layout(&confinement.scratch).refusal(), format!("{error:#}"));
    })
}

impl Confinement {
    fn confine_and_run(&self) -> Result<u8> {
        let writable = self.writable_folders();
        if self.rehearsal.is_none() && self.protection != Protection::None && !self.command.is_empty() {
            make_gpu_devices();
        }
        let is_as_asked = match self.protection {
            Protection::Overlay => overlay::enter(self, &writable)?,
            Protection::Landlock => landlock::enter(self, &writable).map(|()| true)?,
            Protection::None => true,
        };
        let [program, arguments @ ..] = &self.command[..] else {
            return Ok(if is_as_asked { 0 } else { NO_OVERLAYS });
        };
        if self.protection != Protection::None {
            release_writable_files()?;
        }
        let error = Command::new(program).args(arguments).envs(self.variables(&writable)).exec();
        Err(CannotRun::new(program, error).into())
    }

    /// The folders in which writes are real. All are memfit's own.
    fn writable_folders(&self) -> Vec<PathBuf> {
        let events = folders::named_by("MEMFIT_EVENTS").and_then(|file| file.parent()?.canonicalize().ok());
        let others = [events, self.rehearsal.clone(), self.shared_memory_stand_in()];
        [Layout(&self.scratch).open(), Layout(&self.scratch).python()]
            .into_iter()
            .chain(others.into_iter().flatten())
            .collect()
    }

    /// The path of a socket in it may have only 107 bytes, so a long one is reached through a link.
    fn temporary_folder(&self) -> PathBuf {
        const LONGEST: usize = 64;
        let folder = Layout(&self.scratch).temporary();
        match &self.in_memory {
            Some(memory) if folder.as_os_str().len() > LONGEST => Layout(memory).temporary(),
            _ => folder,
        }
    }

    fn shared_memory_stand_in(&self) -> Option<PathBuf> {
        let folder = self.in_memory.as_ref()?;
        (self.protection == Protection::Landlock).then(|| Layout(folder).shared_memory())
    }

    /// What the hook and the preloaded library need to know. `preload/lib.rs` describes the library's.
    fn variables(&self, writable: &[PathBuf]) -> Variables {
        let layout = Layout(&self.scratch);
        // The hook keeps pretended uploads there, and those can be too large for a TMPDIR in RAM.
        let mut variables = vec![("MEMFIT_SCRATCH", layout.open().into())];
        if layout.library().exists() {
            variables.push(folders::first_in("LD_PRELOAD", &layout.library()));
        }
        if self.protection != Protection::None {
            variables.extend([
                ("MEMFIT_PROTECTION", self.protection.to_string().into()),
                ("MEMFIT_STAND_INS", layout.stand_ins().into()),
                ("MEMFIT_WRITABLE", std::env::join_paths(writable).unwrap_or_default()),
            ]);
        }
        if self.protection == Protection::Landlock {
            variables.push(("TMPDIR", self.temporary_folder().into()));
        }
        variables.extend(self.shared_memory_stand_in().map(|folder| ("MEMFIT_SHM", folder.into())));
        variables
    }
}

/// The first CUDA program after a boot has this setuid helper make a device. A confined one could not.
fn make_gpu_devices() {
    if Path::new("/dev/nvidiactl").exists() && !Path::new("/dev/nvidia-uvm").exists() {
        let _ = Command::new("nvidia-modprobe")
            .args(["--unified-memory", "--create-nvidia-device-file=0"])
            .output();
    }
}
