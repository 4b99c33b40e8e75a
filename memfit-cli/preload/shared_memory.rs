//! POSIX shared memory and named semaphores, which are files in `/dev/shm`.
//!
//! glibc opens those files where no preloaded library sees it. Here they are opened as a program would, so
//! these calls, and those of std, go through the view.

use std::ffi::{CStr, OsStr, c_int, c_uint};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use crate::calls::open;
use crate::change::{Change, publish};
use crate::glibc::*;
use crate::layout::SHARED_MEMORY;

/// `sem_t`.
#[repr(C, align(8))]
struct Semaphore([u8; 32]);

unsafe extern "C" {
    fn sem_init(semaphore: *mut Semaphore, shared: c_int, value: c_uint) -> c_int;
    fn mmap(address: Pointer, size: usize, access: c_int, flags: c_int, file: c_int, offset: i64) -> Pointer;
    fn munmap(address: Pointer, size: usize) -> c_int;
}

export! {
    [shm_open](name: Text, flags: c_int, mode: c_uint) -> c_int = |_| {
        let flags = flags | O_NOFOLLOW | O_CLOEXEC;
        c_int::of(file_for("", name).and_then(|path| open(text_of(&path).as_ptr(), flags, mode).checked()))
    };
    [shm_unlink](name: Text) -> c_int =
        |_| c_int::of(file_for("", name).and_then(fs::remove_file).map(|()| 0));
    [sem_open](name: Text, flags: c_int, mode: c_uint, value: c_uint) -> Pointer =
        |_| Pointer::of(file_for("sem.", name).and_then(|path| open_semaphore(&path, flags, mode, value)));
    [sem_close](semaphore: Pointer) -> c_int = |_| munmap(semaphore, size_of::<Semaphore>());
    [sem_unlink](name: Text) -> c_int =
        |_| c_int::of(file_for("sem.", name).and_then(fs::remove_file).map(|()| 0));
}

unsafe fn file_for(prefix: &str, name: Text) -> io::Result<PathBuf> {
    let mut name = CStr::from_ptr(name).to_bytes();
    while let [b'/', rest @ ..] = name {
        name = rest;
    }
    if name.is_empty() || name.contains(&b'/') {
        return error(EINVAL);
    }
    Ok(Path::new(SHARED_MEMORY).join(OsStr::from_bytes(&[prefix.as_bytes(), name].concat())))
}

unsafe fn open_semaphore(path: &Path, flags: c_int, mode: c_uint, value: c_uint) -> io::Result<Pointer> {
    const PROT_READ_WRITE: c_int = 3;
    const MAP_SHARED: c_int = 1;
    if flags & O_CREAT != 0 {
        let mut semaphore = Semaphore([0; 32]);
        sem_init(&mut semaphore, 1, value).checked()?;
        let write = |draft: &Path| {
            File::options().write(true).create_new(true).mode(mode).open(draft)?.write_all(&semaphore.0)
        };
        match publish(path, Change::Create, write) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && flags & O_EXCL == 0 => {}
            result => result?,
        }
    }
    let file = File::options().read(true).write(true).open(path)?;
    let address = mmap(null_mut(), size_of::<Semaphore>(), PROT_READ_WRITE, MAP_SHARED, file.as_raw_fd(), 0);
    (address.addr().cast_signed()).checked().map(|_| address)
}
