//! The Python package, which is compiled in and written out for each job.

use std::path::{Path, PathBuf};
use std::{fs, io};

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python.rs"));

/// Fills `folder`, and returns the path that is to be first on `PYTHONPATH`.
pub(crate) fn write_hook(folder: &Path) -> io::Result<PathBuf> {
    write(folder, |_| true)
}

/// The same without the subpackages, which only trials and rehearsals load.
pub(super) fn write_small_hook(folder: &Path) -> io::Result<PathBuf> {
    write(folder, |name| name.matches('/').count() == 1)
}

fn write(folder: &Path, is_wanted: fn(&str) -> bool) -> io::Result<PathBuf> {
    for (name, text) in FILES.iter().filter(|(name, _)| is_wanted(name)) {
        let path = folder.join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, text)?;
    }
    Ok(folder.join("hook"))
}
