//! The Python package, which is compiled in and written out for each job.

use std::path::{Path, PathBuf};
use std::{fs, io};

use include_dir::{Dir, include_dir};

/// `build.rs` copies the sources there, without the bytecode that lies beside them.
static PYTHON: Dir = include_dir!("$OUT_DIR/python");

/// Fills `folder`, and returns the path that is to be first on `PYTHONPATH`.
pub(crate) fn write_hook(folder: &Path) -> io::Result<PathBuf> {
    PYTHON.extract(folder)?;
    Ok(folder.join("hook"))
}

/// The text of each module.
pub(crate) fn python_sources<'a>() -> impl Iterator<Item = &'a [u8]> {
    fn files(folder: &'static Dir) -> Vec<&'static [u8]> {
        folder.files().map(|file| file.contents()).chain(folder.dirs().flat_map(files)).collect()
    }
    files(&PYTHON).into_iter()
}

/// As [`write_hook`], without the subpackages that only trials and rehearsals load.
pub(super) fn write_small_hook(folder: &Path) -> io::Result<PathBuf> {
    for package in PYTHON.dirs().chain(PYTHON.get_dir("memfit/_api")) {
        fs::create_dir_all(folder.join(package.path()))?;
        for module in package.files() {
            fs::write(folder.join(module.path()), module.contents())?;
        }
    }
    Ok(folder.join("hook"))
}
