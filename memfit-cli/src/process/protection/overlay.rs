//! A private view of the file system, in which every change goes to the scratch folder.
//!
//! First all mounts become read-only, which is the guarantee. Then folders get a writable overlay, so that
//! the script runs as it would. A folder that cannot have one stays read-only, and its files get stand-ins.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, mount, mount_bind};

use super::confinement::Confinement;
use super::mounts::{self, Mount};
use super::scratch::{Layout, SHARED_MEMORY, UPPER};

/// The kernel's own trees, and the system's sockets.
const SYSTEM: [&str; 4] = ["/proc", "/sys", "/dev", "/run"];
/// An overlay on these may mount, and then give errors.
const PARALLEL_FILE_SYSTEMS: [&str; 3] = ["lustre", "gpfs", "panfs"];
/// Of a folder with more entries, such as all users' homes, only those that the command leads to are covered.
const MOST_ENTRIES: usize = 100;

/// Returns whether any overlay could be mounted over the scratch folder's file system.
pub(super) fn enter(confinement: &Confinement, writable: &[PathBuf]) -> Result<bool> {
    let working = std::env::current_dir()?;
    // Resolving these also sets off their automatic mounts, while those can still reach us.
    let wanted = wanted_folders(&working, confinement);
    mounts::make_private()?;
    let table = mounts::table()?;

    // All is opened now, since an overlay hides what is beneath it.
    let mut coverable = BTreeSet::new();
    find_coverable(Path::new("/"), &table, &wanted, &mut coverable);
    let is_covered = |path: &PathBuf| {
        path.starts_with(SHARED_MEMORY) || coverable.iter().any(|folder| path.starts_with(folder))
    };
    let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|it| it.file_type().is_socket());
    let sockets = Opened::all(mounts::sockets().into_iter().filter(is_covered).filter(is_socket));
    let coverable = Opened::all(coverable);
    let shared_memory = Opened::new(SHARED_MEMORY.into()).ok();
    let on_disk = Opened::writable(Layout(&confinement.scratch).trial())?;
    let in_memory =
        confinement.in_memory.as_ref().map(|folder| Opened::writable(Layout(folder).trial())).transpose()?;
    let writable = writable.iter().cloned().map(Opened::writable).collect::<Result<Vec<_>>>()?;

    for mount in table.iter().filter(|mount| !mount.point.starts_with("/proc")) {
        mount.make_read_only()?;
    }

    let mut has_overlay = false;
    for (number, folder) in coverable.iter().enumerate() {
        has_overlay |= cover(folder, &on_disk.by_handle(), number, &wanted).is_ok();
    }
    if let Some((folder, in_memory)) = shared_memory.zip(in_memory) {
        // Every DataLoader needs it. Without an overlay, it at least gets an empty folder.
        if cover(&folder, &in_memory.by_handle(), 0, &wanted).is_err() {
            mount_bind(upper_of(&folder, &in_memory.by_handle())?, &folder.path)?;
        }
    }
    for folder in &writable {
        mount_bind(folder.by_handle(), &folder.path).context("cannot reach memfit's own folders")?;
    }
    for socket in &sockets {
        // An overlay shows a socket, but no connection gets through it.
        let _ = mount_bind(socket.by_handle(), &socket.path);
    }
    if confinement.rehearsal.is_some() {
        for device in fs::read_dir("/dev")?
            .flatten()
            .filter(|device| confinement.hides(device) && !device.path().is_dir())
        {
            mount_bind("/dev/null", device.path())?;
        }
    }
    // The working folder is still the one beneath the overlay.
    std::env::set_current_dir(working)?;
    Ok(has_overlay)
}

/// A file or folder as it is now, whatever is mounted over it later.
struct Opened {
    path: PathBuf,
    handle: OwnedFd,
}

impl Opened {
    fn new(path: PathBuf) -> Result<Self> {
        Ok(Self { handle: rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, path })
    }

    fn all(paths: impl IntoIterator<Item = PathBuf>) -> Vec<Self> {
        paths.into_iter().filter_map(|path| Self::new(path).ok()).collect()
    }

    /// As a mount of its own, which is not in the table and so never becomes read-only.
    fn writable(path: PathBuf) -> Result<Self> {
        mount_bind(&path, &path).context("mounting is not allowed")?;
        Self::new(path)
    }

    /// This path also has no comma or colon to break an option.
    fn by_handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }
}

/// Where the script is likely to write: here, at home, in its caches, and wherever its arguments point.
fn wanted_folders(working: &Path, confinement: &Confinement) -> Vec<PathBuf> {
    let values = confinement.command.iter().filter_map(|word| word.to_str()?.rsplit('=').next());
    let usual = [Some(working.to_owned()), std::env::home_dir(), Some(std::env::temp_dir())];
    let all = usual
        .into_iter()
        .flatten()
        .chain(confinement.caches.clone())
        .chain(values.map(|path| working.join(path)));
    all.filter_map(|path| path.ancestors().find(|path| path.is_dir())?.canonicalize().ok()).collect()
}

/// An overlay would hide the mounts below it, so a folder that has some is covered entry by entry.
fn find_coverable(folder: &Path, table: &[Mount], wanted: &[PathBuf], found: &mut BTreeSet<PathBuf>) {
    let is_wanted = wanted.iter().any(|path| path.starts_with(folder));
    let own_mount = table.iter().rfind(|mount| folder.starts_with(&mount.point));
    let is_automatic = own_mount.is_some_and(|mount| mount.is_automatic());
    let is_system = SYSTEM.iter().any(|system| folder.starts_with(system));
    if folder == Path::new(SHARED_MEMORY) || (is_automatic || is_system) && !is_wanted {
        return;
    }
    if !table.iter().any(|mount| mount.point.starts_with(folder) && mount.point != folder) {
        let is_parallel = own_mount.is_some_and(|mount| PARALLEL_FILE_SYSTEMS.contains(&&*mount.file_system));
        // Devices and the kernel's files do not work through an overlay, even if an argument names one.
        if !is_parallel && (!is_system || folder.starts_with("/run")) {
            found.insert(folder.to_owned());
        }
        return;
    }
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut children: BTreeSet<PathBuf> = entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect();
    if is_automatic || children.len() > MOST_ENTRIES {
        children.clear();
    }
    // A folder that may not be listed can still be passed through.
    children.extend(
        wanted.iter().filter_map(|path| Some(folder.join(path.strip_prefix(folder).ok()?.iter().next()?))),
    );
    children.iter().for_each(|child| find_coverable(child, table, wanted, found));
}

/// Where a folder's changes go: under its own path, in a trial's scratch folder.
fn upper_of(folder: &Opened, layers: &Path) -> Result<PathBuf> {
    Ok(layers.join(UPPER).join(folder.path.strip_prefix("/")?))
}

fn cover(folder: &Opened, layers: &Path, number: usize, wanted: &[PathBuf]) -> Result<()> {
    let upper = upper_of(folder, layers)?;
    let work = layers.join(number.to_string());
    fs::create_dir(&work)?;
    // To change a file, an overlay first copies the folders above it. Without privileges it cannot copy those
    // of another user or group, such as /home, so the way to each wanted folder is made for it.
    let ways =
        wanted.iter().filter_map(|path| path.strip_prefix(&folder.path).ok()).flat_map(Path::ancestors);
    for way in ways.chain([Path::new("")]).collect::<BTreeSet<_>>() {
        let mode = folder.by_handle().join(way).metadata()?.mode();
        fs::create_dir_all(upper.join(way))?;
        fs::set_permissions(upper.join(way), fs::Permissions::from_mode(mode | 0o700))?;
    }
    let upper = Opened::new(upper)?;
    let [lower, upper] = [folder.by_handle(), upper.by_handle()];
    // Without `volatile`, each overlay would wait for the whole disk to be synced as the trial ends.
    let options = format!(
        "lowerdir={},upperdir={},workdir={},userxattr,volatile",
        lower.display(),
        upper.display(),
        work.display()
    );
    Ok(mount("overlay", &folder.path, "overlay", MountFlags::empty(), CString::new(options)?.as_c_str())?)
}
