//! `opendir` and its relatives, for a folder that has both real entries and stand-ins.
//!
//! Such a folder's `DIR *` points to a `Listing` and has its lowest bit set. That needs no table and no lock.

use std::ffi::c_int;
use std::fs::FileType;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::ptr::null_mut;

use crate::glibc::*;
use crate::route::{at, in_view, target};

/// `struct dirent`.
#[repr(C)]
pub(crate) struct Dirent {
    inode: u64,
    offset: i64,
    length: u16,
    kind: u8,
    name: [u8; 256],
}

impl Dirent {
    fn new(name: &[u8], inode: u64, kind: Option<FileType>) -> Self {
        const DT_UNKNOWN: u8 = 0;
        const DT_DIR: u8 = 4;
        const DT_REG: u8 = 8;
        const DT_LNK: u8 = 10;
        let kind = match kind {
            Some(kind) if kind.is_dir() => DT_DIR,
            Some(kind) if kind.is_file() => DT_REG,
            Some(kind) if kind.is_symlink() => DT_LNK,
            _ => DT_UNKNOWN,
        };
        let name = std::array::from_fn(|index| name.get(index).copied().unwrap_or(0));
        Self { inode, offset: 0, length: size_of::<Self>() as u16, kind, name }
    }
}

struct Listing {
    /// glibc's own stream, which holds the descriptor.
    stream: Pointer,
    entries: Vec<Dirent>,
    position: usize,
}

impl Listing {
    fn read(&mut self) -> *mut Dirent {
        let Some(entry) = self.entries.get_mut(self.position) else { return null_mut() };
        self.position += 1;
        entry
    }
}

export! {
    [opendir](path: Text) -> Pointer = |next| merge(target(path).look(next));
    [fdopendir](folder: c_int) -> Pointer = |next| merge(next(folder));
    [readdir, readdir64](stream: Pointer) -> *mut Dirent =
        |next| listing(stream).map_or_else(|| next(stream), Listing::read);
    [readdir_r, readdir64_r](stream: Pointer, buffer: *mut Dirent, result: *mut *mut Dirent) -> c_int =
    |next| {
        let Some(entry) = listing(stream).map(Listing::read) else { return next(stream, buffer, result) };
        *result = if entry.is_null() { entry } else { buffer };
        if !entry.is_null() {
            // The caller's buffer may end with the name, before the padding.
            buffer.cast::<u8>().copy_from(entry.cast(), std::mem::offset_of!(Dirent, name) + 256);
        }
        0
    };
    [dirfd](stream: Pointer) -> c_int = |next| next(listing(stream).map_or(stream, |listing| listing.stream));
    [telldir](stream: Pointer) -> isize =
        |next| listing(stream).map_or_else(|| next(stream), |listing| listing.position.cast_signed());
    [seekdir](stream: Pointer, position: usize) -> () =
        |next| listing(stream).map_or_else(|| next(stream, position), |listing| listing.position = position);
    [rewinddir](stream: Pointer) -> () = |next| {
        let Some(listing) = listing(stream) else { return next(stream) };
        listing.entries = merged_entries(listing.stream).unwrap_or_default();
        listing.position = 0;
    };
    [closedir](stream: Pointer) -> c_int =
        |next| next(listing(stream).map_or(stream, |it| Box::from_raw(it).stream));
}

unsafe fn listing<'a>(stream: Pointer) -> Option<&'a mut Listing> {
    (stream.addr() & 1 == 1).then(|| &mut *stream.byte_sub(1).cast())
}

unsafe fn merge(stream: Pointer) -> Pointer {
    if stream.is_null() {
        return stream;
    }
    let Some(entries) = merged_entries(stream) else { return stream };
    Box::into_raw(Box::new(Listing { stream, entries, position: 0 })).byte_add(1).cast()
}

unsafe fn merged_entries(stream: Pointer) -> Option<Vec<Dirent>> {
    let place = at(dirfd(stream), c".".as_ptr(), 0).read()?.ok()?.place;
    in_view(|_| {
        let entries = place.is_merged().then(|| place.entries())?.ok()?;
        let dots = [".", ".."].into_iter().filter_map(|name| {
            let folder = place.path.join(name).metadata().ok()?;
            Some(Dirent::new(name.as_bytes(), folder.ino(), Some(folder.file_type())))
        });
        let entries =
            entries.iter().map(|(name, it)| Dirent::new(name.as_bytes(), it.ino(), it.file_type().ok()));
        Some(dots.chain(entries).collect())
    })
}
