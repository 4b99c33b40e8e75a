//! Changing the merged view: really if the kernel allows it, and otherwise among the stand-ins.
#![forbid(unsafe_code)]

use std::fs::{self, DirBuilder, File, FileTimes};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use crate::glibc::*;
use crate::layout::is_kernels;
use crate::place::Place;

/// What a call does to the place that it names.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    /// Makes something where nothing is.
    Create,
    /// Puts something there, whatever was.
    Replace,
    /// Opens a file for writing.
    Write { create: bool, truncate: bool },
    /// Sets a mode, owner, time or attribute, which Landlock does not guard.
    Adjust,
}

/// Whether an error may come from memfit's protection. Ordinary permissions have yet to be asked.
pub(crate) fn is_refusal<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| matches!(code_of(error), EROFS | EOVERFLOW | EACCES | EXDEV))
}

impl Place {
    /// Has `call` make a change, on the real path or else on a stand-in that is ready for it.
    pub(crate) fn change<T>(
        &self,
        change: Change,
        mut call: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let would_last =
            change == Change::Adjust && self.real.is_some() && self.layout.is_unguarded(&self.path);
        if self.is_real() {
            let result = if would_last { error(EPERM) } else { call(&self.path) };
            if !(would_last || is_refusal(&result)) || self.is_special() {
                return result;
            }
        }
        if self.is_real() || self.stand_in.is_none() {
            self.prepare(change)?;
        }
        call(&self.stand_in_path())
    }

    /// Whether no stand-in could do what this does.
    pub(crate) fn is_special(&self) -> bool {
        let is_plain = |kind: fs::FileType| kind.is_file() || kind.is_dir() || kind.is_symlink();
        is_kernels(&self.path) || !self.kind().is_none_or(is_plain)
    }

    /// Fails as the change would have without memfit, or else makes what it needs among the stand-ins.
    fn prepare(&self, change: Change) -> io::Result<()> {
        match (change, self.real) {
            (Change::Create, Some(_)) => error(EEXIST),
            (Change::Adjust | Change::Write { create: false, .. }, None) => error(ENOENT),
            (Change::Write { .. }, Some(kind)) if kind.is_dir() => error(EISDIR),
            (Change::Replace, _) | (_, None) => self.check_folder().and_then(|()| self.make_folders()),
            (Change::Write { truncate, .. }, _) => {
                check_writable(&self.path).and_then(|()| self.copy_up(!truncate))
            }
            (Change::Adjust, _) => {
                let is_owner = [0, fs::symlink_metadata(&self.path)?.uid()].contains(&geteuid());
                if is_owner || check_writable(&self.path).is_ok() { self.copy_up(true) } else { error(EPERM) }
            }
        }
    }

    /// Checks the permission to add or remove this name.
    fn check_folder(&self) -> io::Result<()> {
        let folder = Self { path: folder_of(&self.path).into(), ..self.clone() }.again()?;
        check_writable(&folder.actual())
    }

    fn make_folders(&self) -> io::Result<()> {
        // Even for shared memory, `files` is what tells every process that there are stand-ins.
        fs::create_dir_all(&self.layout.files)?;
        fs::create_dir_all(folder_of(&self.stand_in_path()))
    }

    fn copy_up(&self, with_contents: bool) -> io::Result<()> {
        self.make_folders()?;
        match copy(&self.path, &self.stand_in_path(), with_contents, Change::Create) {
            // Another process was first, and may have written to its copy since.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    /// `unlink`, or `rmdir` for a `folder`.
    pub(crate) fn remove(&self, folder: bool) -> io::Result<()> {
        let remove = |path: &Path| if folder { fs::remove_dir(path) } else { fs::remove_file(path) };
        if self.real.is_none() {
            return if self.stand_in.is_some() { remove(&self.stand_in_path()) } else { error(ENOENT) };
        }
        if self.stand_in.is_none() {
            let result = remove(&self.path);
            if !is_refusal(&result) || is_kernels(&self.path) {
                return result;
            }
        }
        self.check_folder()?;
        self.check_gives_way(folder)?;
        self.hide()?;
        if self.stand_in.is_some() { remove(&self.stand_in_path()) } else { Ok(()) }
    }

    /// Checks that what is here can be removed or replaced, as a folder or as a file.
    fn check_gives_way(&self, folder: bool) -> io::Result<()> {
        match (folder, self.is_folder()) {
            (true, false) => error(ENOTDIR),
            (false, true) => error(EISDIR),
            (true, true) if !self.entries()?.is_empty() => error(ENOTEMPTY),
            _ => Ok(()),
        }
    }

    fn hide(&self) -> io::Result<()> {
        let deletion = self.layout.deletion(&self.path);
        self.make_folders()?;
        fs::create_dir_all(folder_of(&deletion))?;
        if deletion.is_dir() {
            fs::remove_dir_all(&deletion)?;
        }
        File::create(deletion).map(drop)
    }

    pub(crate) fn rename(&self, to: &Self) -> io::Result<()> {
        if self.kind().is_none() {
            return error(ENOENT);
        }
        if to.path.starts_with(&self.path) {
            return if to.path == self.path { Ok(()) } else { error(EINVAL) };
        }
        self.check_folder()?;
        if to.kind().is_some() {
            to.check_gives_way(self.is_folder())?;
        }
        if to.is_folder() {
            to.remove(true)?;
        }
        let source = self.actual();
        to.again()?.change(Change::Replace, |target| {
            let moved = if self.is_merged() { error(EXDEV) } else { fs::rename(&source, target) };
            if is_refusal(&moved) { copy(&source, target, true, Change::Replace) } else { moved }
        })?;

        // Something is left if it was copied, or if a real file was behind the stand-in that moved.
        let (left, to) = (self.again()?, to.again()?);
        if left.is_folder() {
            for name in left.entries()?.keys() {
                left.child(name)?.rename(&to.child(name)?)?;
            }
        }
        if left.kind().is_some() { left.again()?.remove(left.is_folder()) } else { Ok(()) }
    }

    /// Makes a hard link, or a copy where the kernel refuses one.
    pub(crate) fn link(&self, to: &Self) -> io::Result<()> {
        let source = self.actual();
        to.change(Change::Create, |target| {
            let linked = if self.is_folder() { error(EPERM) } else { fs::hard_link(&source, target) };
            if is_refusal(&linked) { copy(&source, target, true, Change::Create) } else { linked }
        })
    }
}

/// Asks ordinary permissions. The kernel says that a mount is read-only only if they allow the write.
fn check_writable(path: &Path) -> io::Result<()> {
    const W_OK: i32 = 2;
    real_access(&text_of(path), W_OK)
        .or_else(|error| if code_of(&error) == EROFS { Ok(()) } else { Err(error) })
}

/// Copies a file or a link so that it appears all at once. The copy of a folder is empty.
fn copy(source: &Path, target: &Path, with_contents: bool, change: Change) -> io::Result<()> {
    let original = fs::symlink_metadata(source)?;
    if original.is_dir() {
        return DirBuilder::new().mode(original.mode() | 0o700).create(target);
    }
    publish(target, change, |draft| {
        if original.is_symlink() {
            return symlink(fs::read_link(source)?, draft);
        }
        if !original.is_file() {
            return error(EXDEV);
        }
        let mut file = File::create_new(draft)?;
        if with_contents {
            io::copy(&mut File::open(source)?, &mut file)?;
        }
        file.set_permissions(original.permissions())?;
        file.set_times(FileTimes::new().set_accessed(original.accessed()?).set_modified(original.modified()?))
    })
}

/// Has `write` make a draft, and then gives that the name `target`.
pub(crate) fn publish(
    target: &Path,
    change: Change,
    write: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    // It lies beside the target, because before Linux 5.19 Landlock lets nothing move between folders.
    let draft = draft_beside(target);
    let name = if change == Change::Replace { fs::rename::<&Path, &Path> } else { fs::hard_link };
    let result = write(&draft).and_then(|()| name(&draft, target));
    fs::remove_file(&draft).ok();
    result
}

fn draft_beside(target: &Path) -> PathBuf {
    // A forked child draws the same numbers as its parent, so its id goes in too.
    target.with_file_name(format!(".memfit-draft-{:x}", RandomState::new().hash_one(std::process::id())))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
