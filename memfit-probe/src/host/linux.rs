//! What Linux adds to the machine's figures: cgroup limits and `/dev/shm`.

use std::path::Path;

use super::Host;
use super::cgroup::{self, Group};
use crate::kernel_file::{KernelFile, bytes_field};
use crate::reading::{Error, Reading};

pub(super) const SOURCE: &str = "/proc/meminfo";

pub(super) fn complete(host: &mut Host, root: &Path) {
    let shm = rustix::fs::statvfs(root.join("dev/shm")).map_err(|error| format!("/dev/shm: {error}"));
    let blocks = |count: fn(&rustix::fs::StatVfs) -> u64| match &shm {
        Ok(shm) if shm.f_blocks == 0 => Reading::absent("/dev/shm has no size limit"),
        _ => {
            Reading::from_result(shm.as_ref().map(|shm| count(shm).saturating_mul(shm.f_frsize)), "/dev/shm")
        }
    };
    host.shm_total = blocks(|shm| shm.f_blocks);
    host.shm_free = blocks(|shm| shm.f_bavail);

    match cgroup::own_and_ancestors(root) {
        Ok(groups) => {
            host.limit = Reading::absent("no cgroup limits this process");
            if let Err(error) = groups.into_iter().try_for_each(|mut group| apply(host, &mut group)) {
                host.limit = Reading::absent(&error);
                host.total = Reading::absent(&error);
                host.available = Reading::absent(&error);
            }
        }
        Err(error) => host.limit = Reading::absent(error),
    }
}

/// Lowers each figure to what `group` allows. The group with the least room need not be the one with
/// the lowest limit, because an ancestor also holds other jobs.
fn apply(host: &mut Host, group: &mut Group) -> Result<(), Error> {
    let lower = |figure: &mut Reading, bound: Reading| *figure = figure.clone().min(bound);
    if let Some((bytes, file)) = group.limit()? {
        let limit = Reading::measured(bytes, file.display());
        host.limit.fill_from(limit.clone());
        lower(&mut host.limit, limit.clone());
        lower(&mut host.total, limit);
        lower(&mut host.available, Reading::from_result(group.room(bytes), group.folder.display()));
    }
    if let Some([limit, room]) = group.swap() {
        lower(&mut host.swap_total, Reading::measured(limit, group.folder.display()));
        lower(&mut host.swap_free, Reading::measured(room, group.folder.display()));
    }
    Ok(())
}

pub(crate) fn oom_kills(root: &Path) -> Option<u64> {
    let groups = cgroup::own_and_ancestors(root).unwrap_or_default();
    let files = groups
        .iter()
        .flat_map(|group| ["memory.events", "memory.oom_control"].map(|name| group.folder.join(name)));
    let count = |path| KernelFile::open(path).read(|text| bytes_field(text, "oom_kill")).ok();
    files.chain([root.join("proc/vmstat")]).find_map(count)
}

pub(crate) fn oom_kills_whole_group(root: &Path) -> bool {
    let groups = cgroup::own_and_ancestors(root).unwrap_or_default();
    groups.iter().any(|group| KernelFile::open(group.folder.join("memory.oom.group")).number() == Ok(1))
}

/// sysinfo opens the file and allocates on each refresh, so this reads it directly.
#[derive(Debug)]
pub(super) struct Monitor {
    meminfo: KernelFile,
    groups: Vec<Group>,
}

impl Monitor {
    pub(super) fn open(root: &Path) -> Self {
        Self {
            meminfo: KernelFile::open(SOURCE.into()),
            groups: cgroup::own_and_ancestors(root).unwrap_or_default(),
        }
    }

    pub(super) fn available(&mut self) -> Result<u64, Error> {
        let mut available = self.meminfo.read(|text| bytes_field(text, "MemAvailable"))?;
        for group in &mut self.groups {
            if let Some((limit, _)) = group.limit()? {
                available = available.min(group.room(limit)?);
            }
        }
        Ok(available)
    }
}
