//! The files that a process has inherited beyond its three streams, as from a shell's `3>>results.csv`.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// Points them all at `/dev/null`, so that a helper holds no pipe open and no lock. Call it before opening any.
pub(super) fn release_all() -> io::Result<()> {
    release(|_| true)
}

/// Points each inherited file that is open for writing, beyond the three streams, at `/dev/null`. No mount or rule
/// can protect such a file from a trial. Call it just before `exec`, with no file of your own open for writing.
///
/// # Errors
/// If `/proc` cannot be read.
pub fn release_writable_files() -> io::Result<()> {
    // The link has the mode that the file was opened with.
    release(|link| link.is_file() && link.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0))
}

fn release(is_unwanted: fn(&PathBuf) -> bool) -> io::Result<()> {
    let links: Vec<PathBuf> = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.path()).collect();
    // The listing's own descriptor is gone by now.
    let unwanted = links.into_iter().filter(|link| link.is_symlink()).filter(is_unwanted);
    let numbers: Vec<RawFd> = unwanted.filter_map(|link| link.file_name()?.to_str()?.parse().ok()).collect();
    let null = File::options().read(true).write(true).open("/dev/null")?;
    for number in numbers.into_iter().filter(|&number| number > 2) {
        // SAFETY: no Rust value owns an inherited descriptor, and its number stays taken.
        unsafe { libc::dup2(null.as_raw_fd(), number) };
    }
    Ok(())
}
