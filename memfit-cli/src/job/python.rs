//! The Python package, which is compiled in and written out for each job.

use std::path::{Path, PathBuf};
use std::{fs, io};

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python.rs"));

/// Fills `folder`, and returns the path that is to be first on `PYTHONPATH`.
pub(super) fn write(folder: &Path) -> io::Result<PathBuf> {
    for (name, text) in FILES {
        let path = folder.join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, text)?;
    }
    Ok(folder.join("hook"))
}
