//! What a trial's first program is told, and how that travels in its arguments.

use std::ffi::OsString;
use std::fs::DirEntry;
use std::path::PathBuf;

use super::options::Protection;
use super::scratch::Scratch;

/// The hidden command.
pub(crate) const ENTER_COMMAND: &str = "__enter";

pub(super) struct Confinement {
    pub(super) protection: Protection,
    pub(super) scratch: PathBuf,
    /// The scratch folder in RAM.
    pub(super) in_memory: Option<PathBuf>,
    /// The folder for a rehearsal's findings. With one, the GPUs are hidden.
    pub(super) rehearsal: Option<PathBuf>,
    pub(super) caches: Vec<PathBuf>,
    /// Empty if the protection is only tried out.
    pub(super) command: Vec<OsString>,
}

impl Confinement {
    /// One that only tries the protection out.
    pub(super) fn new(protection: Protection, scratch: &Scratch) -> Self {
        let in_memory = scratch.in_memory().map(|layout| layout.0.to_owned());
        Self { in_memory, ..Self::bare(protection, scratch.on_disk().0.to_owned()) }
    }

    fn bare(protection: Protection, scratch: PathBuf) -> Self {
        Self {
            protection,
            scratch,
            in_memory: None,
            rehearsal: None,
            caches: Vec::new(),
            command: Vec::new(),
        }
    }

    /// The arguments after the hidden command. They are not JSON, since a path need not be UTF-8.
    pub(super) fn to_arguments(&self) -> Vec<OsString> {
        let mut words = vec![self.protection.to_string().into(), self.scratch.clone().into()];
        let mut add = |name: &str, folder: &PathBuf| words.extend([name.into(), folder.into()]);
        self.in_memory.iter().for_each(|folder| add("--in-memory", folder));
        self.rehearsal.iter().for_each(|folder| add("--rehearsal", folder));
        self.caches.iter().for_each(|folder| add("--cache", folder));
        words.push("--".into());
        words.extend(self.command.iter().cloned());
        words
    }

    pub(super) fn from_arguments(words: &[OsString]) -> Option<Self> {
        let mut words = words.iter().cloned();
        let name = words.next()?;
        let protection = Protection::ALL.into_iter().find(|it| name == *it.to_string())?;
        let mut this = Self::bare(protection, words.next()?.into());
        loop {
            match words.next()?.to_str()? {
                "--in-memory" => this.in_memory = Some(words.next()?.into()),
                "--rehearsal" => this.rehearsal = Some(words.next()?.into()),
                "--cache" => this.caches.push(words.next()?.into()),
                "--" => return Some(Self { command: words.collect(), ..this }),
                _ => return None,
            }
        }
    }

    /// A rehearsal must not reach NVIDIA's devices, nor the one through which WSL reaches them.
    pub(super) fn hides(&self, device: &DirEntry) -> bool {
        let name = device.file_name();
        self.rehearsal.is_some() && (name.as_encoded_bytes().starts_with(b"nvidia") || name == "dxg")
    }
}
