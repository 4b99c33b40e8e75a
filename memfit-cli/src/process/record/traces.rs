//! The cache of the recipe's answers. Each is a file, named by a digest of all that the answer depends on.
//!
//! Anything here can be recorded again. So a file that cannot be read or written is passed over.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::folders;

/// A file's first line is this and the digest of the rest.
const HEADER: &str = "memfit trace 1 ";
const EXTENSION: &str = "trace";
/// Some hundreds of recordings of large models. Above this, the oldest go.
const MOST_BYTES: u64 = 256 << 20;

#[derive(Debug)]
pub(crate) struct Traces {
    folder: PathBuf,
}

impl Traces {
    /// `None` where there is no home folder.
    pub(crate) fn of_user() -> Option<Self> {
        Some(Self { folder: folders::own_cache()?.join("traces") })
    }

    pub(super) fn get(&self, key: &str) -> Option<Vec<u8>> {
        let mut file = fs::read(self.path(key)).ok()?;
        let answer = file.split_off(file.iter().position(|&byte| byte == b'\n')? + 1);
        (file == first_line(&answer).as_bytes()).then_some(answer)
    }

    pub(super) fn put(&self, key: &str, answer: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        draft.write_all(first_line(answer).as_bytes())?;
        draft.write_all(answer)?;
        draft.persist(self.path(key))?;
        self.keep_newest(MOST_BYTES).map(drop)
    }

    /// Returns how many there were.
    pub(crate) fn clear(&self) -> io::Result<usize> {
        self.keep_newest(0)
    }

    /// Returns how many were removed.
    fn keep_newest(&self, most_bytes: u64) -> io::Result<usize> {
        let paths = self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let with_age = |path: PathBuf| {
            let about = path.metadata().ok()?;
            Some((about.modified().ok()?, about.len(), path))
        };
        let mut files: Vec<_> = paths.filter(|path| is_trace(path)).filter_map(with_age).collect();
        files.sort();

        let mut bytes = 0;
        let mut removed = 0;
        for (_, length, path) in files.iter().rev() {
            bytes += length.max(&1);
            if bytes > most_bytes {
                fs::remove_file(path)?;
                removed += 1;
            }
        }
        Ok(removed)
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(key).with_extension(EXTENSION)
    }
}

fn is_trace(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == EXTENSION)
}

fn first_line(answer: &[u8]) -> String {
    format!("{HEADER}{}\n", digest([answer]))
}

/// Of these parts in this order, in hexadecimal.
pub(super) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_version_1_is_read() {
        let samples = Traces { folder: Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/data") };
        assert!(samples.get("version-1").is_some_and(|answer| answer.starts_with(br#"{"profile":"#)));
    }

    #[test]
    fn the_oldest_go_first_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let traces = Traces { folder: folder.path().to_owned() };
        fs::write(folder.path().join("notes.txt"), "mine").unwrap();
        for key in ["old", "new"] {
            traces.put(key, &[b' '; 1000]).unwrap();
        }
        let old = fs::File::options().write(true).open(traces.path("old")).unwrap();
        old.set_modified(std::time::UNIX_EPOCH).unwrap();

        assert_eq!(traces.keep_newest(1500).unwrap(), 1);
        assert!(traces.get("old").is_none() && traces.get("new").is_some());
        assert_eq!(traces.clear().unwrap(), 1);
        assert!(folder.path().join("notes.txt").exists());
    }
}
