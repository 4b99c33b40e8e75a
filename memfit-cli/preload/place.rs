//! Reading the merged view: what a path leads to, and what a folder holds.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry, FileType};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::glibc::{ELOOP, ENOENT, ENOTDIR, error};
use crate::layout::{Layout, SHARED_MEMORY};

/// The kernel's limit for one path.
const MOST_LINKS: usize = 40;

/// A name in a folder that exists in the view. Nothing need be there yet.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) layout: &'static Layout,
    /// The canonical path, as the trial knows it.
    pub(crate) path: PathBuf,
    pub(crate) stand_in: Option<FileType>,
    /// What is really there, unless it is hidden.
    pub(crate) real: Option<FileType>,
    /// Whether the real path is out of view, because it or a folder above it was deleted or never existed.
    pub(crate) hidden: bool,
}

impl Place {
    fn root(layout: &'static Layout) -> io::Result<Self> {
        let path = PathBuf::from("/");
        Ok(Self { layout, stand_in: kind_at(&layout.files)?, real: kind_at(&path)?, path, hidden: false })
    }

    pub(crate) fn child(&self, name: &OsStr) -> io::Result<Self> {
        let (layout, path) = (self.layout, self.path.join(name));
        // Stand-ins and deletions are only found in folders that have a stand-in, and most have none.
        let changed = self.stand_in.is_some() || path == Path::new(SHARED_MEMORY);
        let stand_in = if changed { kind_at(&layout.stand_in(&path))? } else { None };
        let hidden = !is_folder(self.real) || (changed && layout.deletion(&path).is_file());
        let real = if hidden { None } else { kind_at(&path)? };
        Ok(Self { layout, path, stand_in, real, hidden })
    }

    /// The same place, after a change.
    pub(crate) fn again(&self) -> io::Result<Self> {
        Walk::new(self.layout).to(&self.path, false)
    }

    pub(crate) fn kind(&self) -> Option<FileType> {
        self.stand_in.or(self.real)
    }

    pub(crate) fn is_folder(&self) -> bool {
        is_folder(self.kind())
    }

    pub(crate) fn is_merged(&self) -> bool {
        is_folder(self.stand_in) && is_folder(self.real)
    }

    /// Whether the real path shows what the trial should see. A merged folder counts, so that it keeps its
    /// inode when it gets a stand-in: `rm -r` and `shutil.rmtree` stop if that changes under them.
    pub(crate) fn is_real(&self) -> bool {
        self.is_merged() || (self.stand_in.is_none() && !self.hidden)
    }

    pub(crate) fn stand_in_path(&self) -> PathBuf {
        self.layout.stand_in(&self.path)
    }

    /// The path to give to the kernel.
    pub(crate) fn actual(&self) -> PathBuf {
        if self.is_real() { self.path.clone() } else { self.stand_in_path() }
    }

    pub(crate) fn entries(&self) -> io::Result<BTreeMap<OsString, DirEntry>> {
        let read = |kind, path: &Path| -> io::Result<BTreeMap<_, _>> {
            let entries = is_folder(kind).then(|| fs::read_dir(path)).transpose()?.into_iter().flatten();
            entries.map(|entry| entry.map(|entry| (entry.file_name(), entry))).collect()
        };
        let mut entries = read(self.real, &self.path)?;
        for deletion in fs::read_dir(self.layout.deletion(&self.path)).into_iter().flatten().flatten() {
            if deletion.file_type()?.is_file() {
                entries.remove(&deletion.file_name());
            }
        }
        entries.extend(read(self.stand_in, &self.stand_in_path())?);
        Ok(entries)
    }
}

/// Resolves a path as the kernel does, but in the view, where links lead between stand-ins and real files.
pub(crate) struct Walk {
    layout: &'static Layout,
    /// Whether the way led over something that the kernel would see differently.
    pub(crate) diverted: bool,
}

impl Walk {
    pub(crate) fn new(layout: &'static Layout) -> Self {
        Self { layout, diverted: false }
    }

    /// `path` is absolute, and `follow` is about a link at its end.
    pub(crate) fn to(&mut self, path: &Path, follow: bool) -> io::Result<Place> {
        let meant = self.layout.stands_in_for(path);
        self.diverted |= meant.is_some();
        let mut ahead: Vec<_> = meant.as_deref().unwrap_or(path).iter().rev().map(OsStr::to_owned).collect();
        let mut here = Place::root(self.layout)?;
        let mut above = Vec::new();
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            if !here.is_folder() {
                return error(if here.kind().is_some() { ENOTDIR } else { ENOENT });
            }
            match name.as_encoded_bytes() {
                b"/" => here = above.drain(..).next().unwrap_or(here),
                b".." => here = above.pop().unwrap_or(here),
                b"." => {}
                _ => {
                    let child = here.child(&name)?;
                    self.diverted |= !child.is_real();
                    if !child.kind().is_some_and(|kind| kind.is_symlink()) || (ahead.is_empty() && !follow) {
                        above.push(std::mem::replace(&mut here, child));
                    } else if links < MOST_LINKS {
                        links += 1;
                        ahead.extend(fs::read_link(child.actual())?.iter().rev().map(OsStr::to_owned));
                    } else {
                        return error(ELOOP);
                    }
                }
            }
        }
        Ok(here)
    }
}

fn is_folder(kind: Option<FileType>) -> bool {
    kind.is_some_and(|kind| kind.is_dir())
}

fn kind_at(path: &Path) -> io::Result<Option<FileType>> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => Ok(Some(found?.file_type())),
    }
}
