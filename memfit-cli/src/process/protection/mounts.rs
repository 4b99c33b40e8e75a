//! The mount namespace and its table.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, mount_change, mount_remount};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Gives this process mounts and System V shared memory of its own, which nobody else sees. It keeps its user and group.
pub(super) fn make_private() -> Result<()> {
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    // SAFETY: only unsharing the table of descriptors could break what other threads rely on.
    let unshare = |flags| unsafe { unshare_unsafe(flags) };
    if unshare(UnshareFlags::NEWNS).is_err() {
        let as_ourselves = || {
            unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
            std::fs::write("/proc/self/setgroups", "deny")?;
            std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
            std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
        };
        as_ourselves().context("user namespaces are not allowed")?;
    }
    // A kernel that is built without these namespaces can still protect files.
    let _ = unshare(UnshareFlags::NEWIPC);
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("mounting is not allowed")
}

pub(super) struct Mount {
    pub(super) point: PathBuf,
    pub(super) file_system: String,
    /// Those that a remount must repeat.
    flags: MountFlags,
}

impl Mount {
    /// Whether looking at it would set off a mount.
    pub(super) fn is_automatic(&self) -> bool {
        self.file_system == "autofs"
    }

    pub(super) fn make_read_only(&self) -> Result<()> {
        match mount_remount(&self.point, self.flags | MountFlags::BIND | MountFlags::RDONLY, "") {
            // It is hidden by another mount, closed to this user or dead, so the script cannot reach it either.
            Err(
                Errno::NOENT | Errno::NOTDIR | Errno::INVAL | Errno::ACCESS | Errno::STALE | Errno::NOTCONN,
            ) => Ok(()),
            result => result.with_context(|| format!("cannot make {} read-only", self.point.display())),
        }
    }
}

/// Of several mounts on one point, only the last is listed, since it hides the others.
pub(super) fn table() -> io::Result<Vec<Mount>> {
    let mount = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ').skip(1);
        let point = unescaped(fields.next()?);
        let file_system = String::from_utf8_lossy(fields.next()?).into();
        let flags = fields.next()?.split(|&byte| byte == b',').map(|option| match option {
            b"nosuid" => MountFlags::NOSUID,
            b"nodev" => MountFlags::NODEV,
            b"noexec" => MountFlags::NOEXEC,
            _ => MountFlags::empty(),
        });
        Some((point.clone(), Mount { point, file_system, flags: flags.collect() }))
    };
    let text = std::fs::read("/proc/self/mounts")?;
    let by_point: BTreeMap<PathBuf, Mount> = text.split(|&byte| byte == b'\n').filter_map(mount).collect();
    Ok(by_point.into_values().collect())
}

/// The files on which servers listen, such as an SSH agent's or CUDA MPS's.
pub(super) fn sockets() -> BTreeSet<PathBuf> {
    let text = std::fs::read("/proc/net/unix").unwrap_or_default();
    let path = |line: &[u8]| Some(line[line.iter().position(|&byte| byte == b'/')?..].to_vec());
    text.split(|&byte| byte == b'\n').filter_map(path).map(|path| OsString::from_vec(path).into()).collect()
}

/// The table writes a space, a tab, a newline and a backslash as a backslash and three octal digits.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}
