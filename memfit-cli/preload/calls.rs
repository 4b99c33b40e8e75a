//! The C functions that take a path. Each row says what the path names, and what the call does to it.
//!
//! glibc's calls to itself cannot be intercepted, so `fopen` and `mkstemp` need rows as well as `open`. The
//! names with underscores are those that fortified programs use, or programs built before glibc 2.33.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::fs::File;
use std::os::fd::FromRawFd;
use std::ptr::{self, null_mut};

use crate::glibc::*;
use crate::place::Place;
use crate::route::{adjust_open, as_known, at, entry, entry_at, target};

// Opening
export! {
    [open, open64](path: Text, flags: c_int, mode: c_uint) -> c_int =
        |next| target(path).open(flags, |path| next(path, flags, mode));
    [openat, openat64](folder: c_int, path: Text, flags: c_int, mode: c_uint) -> c_int =
        |next| at(folder, path, 0).open(flags, |path| next(folder, path, flags, mode));
    [__open_2, __open64_2](path: Text, flags: c_int) -> c_int =
        |next| target(path).open(flags, |path| next(path, flags));
    [__openat_2, __openat64_2](folder: c_int, path: Text, flags: c_int) -> c_int =
        |next| at(folder, path, 0).open(flags, |path| next(folder, path, flags));
    [creat, creat64](path: Text, mode: c_uint) -> c_int =
        |next| target(path).open(O_WRONLY | O_CREAT | O_TRUNC, |path| next(path, mode));
    [fopen, fopen64](path: Text, mode: Text) -> Pointer =
        |next| target(path).open(flags_of(mode), |path| next(path, mode));
    [freopen, freopen64](path: Text, mode: Text, stream: Pointer) -> Pointer =
        |next| reopen(path, flags_of(mode), |path| next(path, mode, stream));
}

// Looking
export! {
    [stat, stat64](path: Text, status: *mut Stat) -> c_int =
        |next| target(path).status(modified(status), |path| next(path, status));
    [lstat, lstat64](path: Text, status: *mut Stat) -> c_int =
        |next| entry(path).status(modified(status), |path| next(path, status));
    [fstatat, fstatat64](folder: c_int, path: Text, status: *mut Stat, flags: c_int) -> c_int =
        |next| at(folder, path, flags).status(modified(status), |path| next(folder, path, status, flags));
    [__xstat, __xstat64](version: c_int, path: Text, status: *mut Stat) -> c_int =
        |next| target(path).status(modified(status), |path| next(version, path, status));
    [__lxstat, __lxstat64](version: c_int, path: Text, status: *mut Stat) -> c_int =
        |next| entry(path).status(modified(status), |path| next(version, path, status));
    [__fxstatat, __fxstatat64](version: c_int, folder: c_int, path: Text, status: *mut Stat, flags: c_int)
        -> c_int = |next| {
        at(folder, path, flags).status(modified(status), |path| next(version, folder, path, status, flags))
    };
    [statx](folder: c_int, path: Text, flags: c_int, mask: c_uint, status: *mut Statx) -> c_int = |next| {
        at(folder, path, flags).status(modified(status), |path| next(folder, path, flags, mask, status))
    };
    [statfs, statfs64, statvfs, statvfs64](path: Text, status: Pointer) -> c_int =
        |next| target(path).look(|path| next(path, status));
    [pathconf](path: Text, name: c_int) -> isize = |next| target(path).look(|path| next(path, name));
    [access, eaccess, euidaccess](path: Text, mode: c_int) -> c_int =
        |next| target(path).access(|path| next(path, mode));
    [faccessat](folder: c_int, path: Text, mode: c_int, flags: c_int) -> c_int =
        |next| at(folder, path, flags).access(|path| next(folder, path, mode, flags));
    [readlink](path: Text, buffer: Pointer, size: usize) -> isize =
        |next| entry(path).look(|path| next(path, buffer, size));
    [__readlink_chk](path: Text, buffer: Pointer, size: usize, room: usize) -> isize =
        |next| entry(path).look(|path| next(path, buffer, size, room));
    [readlinkat](folder: c_int, path: Text, buffer: Pointer, size: usize) -> isize =
        |next| entry_at(folder, path).look(|path| next(folder, path, buffer, size));
    [getxattr](path: Text, name: Text, value: Pointer, size: usize) -> isize =
        |next| target(path).look(|path| next(path, name, value, size));
    [lgetxattr](path: Text, name: Text, value: Pointer, size: usize) -> isize =
        |next| entry(path).look(|path| next(path, name, value, size));
    [listxattr](path: Text, names: Pointer, size: usize) -> isize =
        |next| target(path).look(|path| next(path, names, size));
    [llistxattr](path: Text, names: Pointer, size: usize) -> isize =
        |next| entry(path).look(|path| next(path, names, size));
}

// The working folder and canonical paths
export! {
    [chdir](path: Text) -> c_int = |next| target(path).look(next);
    [getcwd](buffer: *mut c_char, size: usize) -> *mut c_char = |next| as_known(next(buffer, size));
    [__getcwd_chk](buffer: *mut c_char, size: usize, room: usize) -> *mut c_char =
        |next| as_known(next(buffer, size, room));
    [get_current_dir_name]() -> *mut c_char = |next| as_known(next());
    [__realpath_chk](path: Text, buffer: *mut c_char, room: usize) -> *mut c_char =
        |next| as_known(target(path).look(|path| next(path, buffer, room)));
    // Before glibc 2.36, dlsym finds an old version of realpath, which takes no null buffer.
    [realpath](path: Text, buffer: *mut c_char) -> *mut c_char = |_| __realpath_chk(path, buffer, usize::MAX);
    [canonicalize_file_name](path: Text) -> *mut c_char = |_| realpath(path, null_mut());
}

// Running
export! {
    [execv](path: Text, words: Pointer) -> c_int = |next| target(path).look(|path| next(path, words));
    [execve](path: Text, words: Pointer, variables: Pointer) -> c_int =
        |next| target(path).look(|path| next(path, words, variables));
    [execvp](name: Text, words: Pointer) -> c_int = |next| program(name, |name| next(name, words));
    [execvpe](name: Text, words: Pointer, variables: Pointer) -> c_int =
        |next| program(name, |name| next(name, words, variables));
    [posix_spawn](id: Pointer, path: Text, files: Pointer, how: Pointer, words: Pointer, variables: Pointer)
        -> c_int =
        |next| error_number(target(path).look(|path| next(id, path, files, how, words, variables)));
    [posix_spawnp](id: Pointer, name: Text, files: Pointer, how: Pointer, words: Pointer, variables: Pointer)
        -> c_int = |next| error_number(program(name, |name| next(id, name, files, how, words, variables)));
}

// Creating
export! {
    [mkdir, mkfifo](path: Text, mode: c_uint) -> c_int = |next| entry(path).create(|path| next(path, mode));
    [mkdirat, mkfifoat](folder: c_int, path: Text, mode: c_uint) -> c_int =
        |next| entry_at(folder, path).create(|path| next(folder, path, mode));
    [symlink](text: Text, path: Text) -> c_int = |next| entry(path).create(|path| next(text, path));
    [symlinkat](text: Text, folder: c_int, path: Text) -> c_int =
        |next| entry_at(folder, path).create(|path| next(text, folder, path));
    [mkstemp, mkstemp64](template: *mut c_char) -> c_int = |next| temporary(template, next);
    [mkostemp, mkostemp64, mkstemps, mkstemps64](template: *mut c_char, option: c_int) -> c_int =
        |next| temporary(template, |template| next(template, option));
    [mkostemps, mkostemps64](template: *mut c_char, suffix: c_int, flags: c_int) -> c_int =
        |next| temporary(template, |template| next(template, suffix, flags));
    [mkdtemp](template: *mut c_char) -> *mut c_char =
        |next| if temporary(template, next).is_null() { null_mut() } else { template };
}

// Removing, renaming and linking
export! {
    [unlink](path: Text) -> c_int = |next| entry(path).remove(false, || next(path));
    [rmdir](path: Text) -> c_int = |next| entry(path).remove(true, || next(path));
    [unlinkat](folder: c_int, path: Text, flags: c_int) -> c_int =
        |next| entry_at(folder, path).remove(flags & AT_REMOVEDIR != 0, || next(folder, path, flags));
    [remove](path: Text) -> c_int = |_| match unlink(path) {
        -1 if errno() == EISDIR => rmdir(path),
        result => result,
    };
    [rename](from: Text, to: Text) -> c_int =
        |next| entry(from).pair(entry(to), Place::rename, || next(from, to));
    [renameat](old: c_int, from: Text, new: c_int, to: Text) -> c_int =
        |next| entry_at(old, from).pair(entry_at(new, to), Place::rename, || next(old, from, new, to));
    [renameat2](old: c_int, from: Text, new: c_int, to: Text, flags: c_uint) -> c_int = |next| {
        const RENAME_NOREPLACE: c_uint = 1;
        let rename = |from: &Place, to: &Place| match flags {
            RENAME_NOREPLACE if to.kind().is_some() => error(EEXIST),
            0 | RENAME_NOREPLACE => from.rename(to),
            _ => error(EINVAL),
        };
        entry_at(old, from).pair(entry_at(new, to), rename, || next(old, from, new, to, flags))
    };
    [link](from: Text, to: Text) -> c_int =
        |next| entry(from).pair(entry(to), Place::link, || next(from, to));
    [linkat](old: c_int, from: Text, new: c_int, to: Text, flags: c_int) -> c_int = |next| {
        let source = if flags & AT_SYMLINK_FOLLOW == 0 { entry_at(old, from) } else { at(old, from, 0) };
        source.pair(entry_at(new, to), Place::link, || next(old, from, new, to, flags))
    };
}

// Adjusting
export! {
    [truncate, truncate64](path: Text, length: i64) -> c_int =
        |_| resize(path, length);
    [chmod](path: Text, mode: c_uint) -> c_int = |next| target(path).adjust(|path| next(path, mode));
    [lchmod](path: Text, mode: c_uint) -> c_int = |next| entry(path).adjust(|path| next(path, mode));
    [fchmod](file: c_int, mode: c_uint) -> c_int = |next| adjust_open(file, |file| next(file, mode));
    [fchmodat](folder: c_int, path: Text, mode: c_uint, flags: c_int) -> c_int =
        |next| adjust_at(folder, path, flags, |folder, path| next(folder, path, mode, flags));
    [chown](path: Text, user: c_uint, group: c_uint) -> c_int =
        |next| target(path).adjust(|path| next(path, user, group));
    [lchown](path: Text, user: c_uint, group: c_uint) -> c_int =
        |next| entry(path).adjust(|path| next(path, user, group));
    [fchown](file: c_int, user: c_uint, group: c_uint) -> c_int =
        |next| adjust_open(file, |file| next(file, user, group));
    [fchownat](folder: c_int, path: Text, user: c_uint, group: c_uint, flags: c_int) -> c_int =
        |next| adjust_at(folder, path, flags, |folder, path| next(folder, path, user, group, flags));
    [utime, utimes](path: Text, times: Pointer) -> c_int =
        |next| target(path).adjust(|path| next(path, times));
    [lutimes](path: Text, times: Pointer) -> c_int = |next| entry(path).adjust(|path| next(path, times));
    [futimes, futimens](file: c_int, times: Pointer) -> c_int =
        |next| adjust_open(file, |file| next(file, times));
    [futimesat](folder: c_int, path: Text, times: Pointer) -> c_int =
        |next| adjust_at(folder, path, 0, |folder, path| next(folder, path, times));
    [utimensat](folder: c_int, path: Text, times: Pointer, flags: c_int) -> c_int =
        |next| adjust_at(folder, path, flags, |folder, path| next(folder, path, times, flags));
    [setxattr](path: Text, name: Text, value: Pointer, size: usize, flags: c_int) -> c_int =
        |next| target(path).adjust(|path| next(path, name, value, size, flags));
    [lsetxattr](path: Text, name: Text, value: Pointer, size: usize, flags: c_int) -> c_int =
        |next| entry(path).adjust(|path| next(path, name, value, size, flags));
    [fsetxattr](file: c_int, name: Text, value: Pointer, size: usize, flags: c_int) -> c_int =
        |next| adjust_open(file, |file| next(file, name, value, size, flags));
    [removexattr](path: Text, name: Text) -> c_int = |next| target(path).adjust(|path| next(path, name));
    [lremovexattr](path: Text, name: Text) -> c_int = |next| entry(path).adjust(|path| next(path, name));
    [fremovexattr](file: c_int, name: Text) -> c_int = |next| adjust_open(file, |file| next(file, name));
}

/// `struct stat` and `struct statx`, as far as the time of the last change. Both processors agree on that.
#[repr(C)]
pub(crate) struct Status<const BEFORE: usize>([u8; BEFORE], [i64; 2]);
type Stat = Status<88>;
type Statx = Status<112>;

fn modified<const BEFORE: usize>(status: *mut Status<BEFORE>) -> *mut [i64; 2] {
    status.wrapping_byte_add(BEFORE).cast()
}

/// The flags of `open` for a mode of `fopen`.
unsafe fn flags_of(mode: Text) -> c_int {
    let letters = CStr::from_ptr(mode).to_bytes().iter().take_while(|letter| **letter != b',');
    letters.fold(0, |flags, letter| match letter {
        b'w' => flags | O_WRONLY | O_CREAT | O_TRUNC,
        b'a' => flags | O_WRONLY | O_CREAT,
        b'+' => flags | O_RDWR,
        b'x' => flags | O_EXCL,
        _ => flags,
    })
}

/// A refused `freopen` has closed its stream and cannot be tried again, so `open` makes the stand-in first.
unsafe fn reopen(path: Text, flags: c_int, call: impl FnOnce(Text) -> Pointer) -> Pointer {
    let is_plain =
        || !path.is_null() && std::fs::metadata(path_of(path)).map_or(true, |found| found.is_file());
    if flags != 0 && flags & O_EXCL == 0 && keeping_errno(is_plain) {
        let flags = O_WRONLY | O_CLOEXEC | (flags & (O_CREAT | O_TRUNC));
        keeping_errno(|| open(path, flags, 0o666).checked().map(|file| File::from_raw_fd(file)).ok());
    }
    target(path).look(call)
}

/// Opens the file for it, because Landlock guards `truncate` itself only since Linux 6.2.
unsafe fn resize(path: Text, length: i64) -> c_int {
    let file = File::options().write(true).truncate(length == 0).open(path_of(path));
    c_int::of(file.and_then(|file| file.set_len(length.cast_unsigned())).map(|()| 0))
}

/// A name without a slash is not a path: glibc searches for it.
unsafe fn program(name: Text, call: impl FnOnce(Text) -> c_int) -> c_int {
    if CStr::from_ptr(name).to_bytes().contains(&b'/') { target(name).look(call) } else { call(name) }
}

/// `posix_spawn` returns its error, where the view returns -1 and sets errno.
fn error_number(result: c_int) -> c_int {
    if result == -1 { errno() } else { result }
}

/// Lets `call` fill in a copy of the template, since a refused attempt would use the template up.
unsafe fn temporary<R: Outcome>(template: *mut c_char, call: impl Fn(*mut c_char) -> R) -> R {
    let whole = CStr::from_ptr(template).to_bytes();
    let name = whole.iter().rev().take_while(|byte| **byte != b'/').count();
    let start = template.add(whole.len() - name);
    entry(template).create(|path| {
        let mut copy = CStr::from_ptr(path).to_bytes_with_nul().to_vec();
        let result = call(copy.as_mut_ptr().cast());
        if result != R::FAILED {
            ptr::copy_nonoverlapping(copy[copy.len() - 1 - name..].as_ptr().cast(), start, name);
        }
        result
    })
}

/// Without a path, these calls are about the open file itself.
unsafe fn adjust_at(folder: c_int, path: Text, flags: c_int, call: impl Fn(c_int, Text) -> c_int) -> c_int {
    if path.is_null() || (*path == 0 && flags & AT_EMPTY_PATH != 0) {
        adjust_open(folder, |file| call(file, path))
    } else {
        at(folder, path, flags).adjust(|path| call(folder, path))
    }
}
