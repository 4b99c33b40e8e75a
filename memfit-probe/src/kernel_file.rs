//! Reads the files under `/proc` and `/sys`.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use crate::reading::Error;

/// The longest such file, a cgroup's `memory.stat`, has under 3 KiB.
const CAPACITY: usize = 16 << 10;

/// A file that stays open, and is read again without allocating.
#[derive(Debug)]
pub(crate) struct KernelFile {
    path: PathBuf,
    file: std::io::Result<File>,
}

impl KernelFile {
    /// A file that cannot be opened gives its error on each read.
    pub(crate) fn open(path: PathBuf) -> Self {
        Self { file: File::open(&path), path }
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn exists(&self) -> bool {
        self.file.is_ok()
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The file's one number.
    pub(crate) fn number(&mut self) -> Result<u64, Error> {
        self.read(|text| text.trim().parse().ok())
    }

    /// What `parse` makes of the file as it is now.
    pub(crate) fn read<T>(&mut self, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Error> {
        let failure =
            |cause: &dyn std::fmt::Display| Error::Failed(format!("{}: {cause}", self.path.display()));
        let file = self.file.as_mut().map_err(|error| failure(error))?;
        let mut buffer = [0; CAPACITY];
        let mut length = 0;
        file.rewind().map_err(|error| failure(&error))?;
        while let count @ 1.. = file.read(&mut buffer[length..]).map_err(|error| failure(&error))? {
            length += count;
        }
        str::from_utf8(&buffer[..length])
            .ok()
            .and_then(parse)
            .ok_or_else(|| failure(&"not in the expected form"))
    }
}

/// The names and paths in a folder. One that cannot be read has none.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

/// What follows `key` on its line, in a file of `key value` or `key: value` lines.
pub(crate) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix([':', ' '])?.trim()))
}

/// A field that is a number, in the binary unit that follows it, if any.
pub(crate) fn bytes_field(text: &str, key: &str) -> Option<u64> {
    let mut words = field(text, key)?.split_whitespace();
    let number: u64 = words.next()?.parse().ok()?;
    match words.next() {
        None => Some(number),
        Some("kB" | "KiB") => number.checked_mul(1 << 10),
        Some("MiB") => number.checked_mul(1 << 20),
        Some(_) => None,
    }
}
