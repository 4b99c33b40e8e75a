//! A trial's first program: it confines itself, and becomes the user's command.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow};

use super::scratch::{Layout, Scratch};
use super::{Protection, landlock, overlay};
use crate::{descriptors, folders, job, machine};

/// The status with which a try-out says that the files are safe, but only under read-only mounts.
pub(super) const NO_OVERLAYS: u8 = 3;

/// What the confining process is told.
#[derive(clap::Args)]
pub(crate) struct Entry {
    #[arg(long)]
    pub(super) protection: Protection,
    #[arg(long)]
    pub(super) scratch: PathBuf,
    /// The scratch folder in RAM.
    #[arg(long)]
    pub(super) in_memory: Option<PathBuf>,
    /// The folder for a rehearsal's findings. With one, the GPUs are hidden.
    #[arg(long)]
    pub(super) rehearsal: Option<PathBuf>,
    #[arg(long = "cache")]
    pub(super) caches: Vec<PathBuf>,
    /// Empty if the protection is only tried out.
    #[arg(last = true)]
    pub(super) command: Vec<OsString>,
}

impl Entry {
    /// The hidden command.
    pub(crate) const NAME: &str = "__enter";

    /// One that only tries the protection out.
    pub(super) fn new(protection: Protection, scratch: &Scratch) -> Self {
        Self {
            protection,
            scratch: scratch.on_disk().0.to_owned(),
            in_memory: scratch.in_memory().map(|layout| layout.0.to_owned()),
            rehearsal: None,
            caches: Vec::new(),
            command: Vec::new(),
        }
    }

    pub(super) fn words(&self) -> Vec<OsString> {
        let mut words = vec![machine::OWN_PROGRAM.into(), Self::NAME.into()];
        let mut add = |flag: &str, value: OsString| words.extend([flag.into(), value]);
        add("--protection", self.protection.to_string().into());
        add("--scratch", self.scratch.clone().into());
        self.in_memory.iter().for_each(|folder| add("--in-memory", folder.into()));
        self.rehearsal.iter().for_each(|folder| add("--rehearsal", folder.into()));
        self.caches.iter().for_each(|folder| add("--cache", folder.into()));
        words.push("--".into());
        words.extend(self.command.iter().cloned());
        words
    }

    /// Returns only after a try-out, or if it fails. Then it leaves word of why.
    pub(crate) fn run(&self) -> Result<u8> {
        self.confine_and_run().inspect_err(|error| {
            let _ = std::fs::write(Layout(&self.scratch).refusal(), format!("{error:#}"));
        })
    }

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
            descriptors::let_go_of_writable_files()?;
        }
        let error = Command::new(program).args(arguments).envs(self.variables(&writable)).exec();
        Err(anyhow!(job::cannot_run(program, &error)))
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
        let link = self.in_memory.as_ref().map(|memory| Layout(memory).temporary());
        link.filter(|_| folder.as_os_str().len() > LONGEST).unwrap_or(folder)
    }

    fn shared_memory_stand_in(&self) -> Option<PathBuf> {
        let folder = self.in_memory.as_ref().filter(|_| self.protection == Protection::Landlock)?;
        Some(Layout(folder).shared_memory())
    }

    /// What the hook and the preloaded library need to know. `preload/lib.rs` describes the library's.
    fn variables(&self, writable: &[PathBuf]) -> Vec<(&'static str, OsString)> {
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

/// NVIDIA's devices, and the one through which WSL reaches them.
pub(super) fn is_gpu(device: &std::fs::DirEntry) -> bool {
    let name = device.file_name();
    name.as_encoded_bytes().starts_with(b"nvidia") || name == "dxg"
}
