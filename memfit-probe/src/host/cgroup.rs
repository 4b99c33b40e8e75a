//! Memory cgroups, v1 and v2. Slurm and Kubernetes put the limit on an ancestor of a job's own group.

use std::path::{Component, Path, PathBuf};

use crate::kernel_file::{KernelFile, bytes_field};
use crate::reading::Error;

/// v1 writes "no limit" as the largest number of whole pages.
const UNLIMITED: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Version {
    V1,
    V2,
}

/// One group, with its files open.
#[derive(Debug)]
pub(super) struct Group {
    pub(super) folder: PathBuf,
    version: Version,
    /// Above `memory.high` a job is not killed, but is slowed to a crawl.
    limits: Vec<KernelFile>,
    usage: KernelFile,
    stat: KernelFile,
}

/// This process's group and those above it, as far as they are mounted.
pub(super) fn own_and_ancestors(root: &Path) -> Result<Vec<Group>, Error> {
    let read = |path: &str| match std::fs::read(root.join(path)) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) => Err(Error::Unavailable(format!("/{path}: {error}"))),
    };
    let memberships = read("proc/self/cgroup")?;
    let mounts = read("proc/self/mountinfo")?;
    let none = || Error::Unavailable("no memory cgroup is mounted".to_owned());
    // Where both versions are mounted, the memory controller is v1's if v1 lists it.
    let (version, own) = [Version::V1, Version::V2]
        .into_iter()
        .find_map(|version| Some((version, own_path(&memberships, version)?)))
        .ok_or_else(none)?;

    // A container may have only its own part of the tree mounted. If this process's path is not within
    // that part, the mount's top is the best that can be seen.
    let inside = |top: &Path| {
        own.strip_prefix(top).ok().filter(|rest| !rest.components().any(|part| part == Component::ParentDir))
    };
    let (rest, mount) = mounts
        .lines()
        .filter_map(|line| mount_of(line, version))
        .map(|(top, mount)| (inside(&top), mount))
        .max_by_key(|(rest, _)| rest.map(|rest| rest.components().count()))
        .ok_or_else(none)?;
    let mount = root.join(mount.strip_prefix("/").unwrap_or(&mount));
    let folder = |path: &Path| mount.join(path).components().collect();
    Ok(rest.unwrap_or(Path::new("")).ancestors().map(|path| Group::open(folder(path), version)).collect())
}

/// From lines of `id:controllers:path`, where v2 lists no controllers.
fn own_path(memberships: &str, version: Version) -> Option<&Path> {
    memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let wanted = if version == Version::V1 { has_memory(controllers) } else { controllers.is_empty() };
        wanted.then(|| Path::new(path))
    })
}

/// Which group a line of `mountinfo` mounts, and where.
fn mount_of(line: &str, version: Version) -> Option<(PathBuf, PathBuf)> {
    let (places, kind) = line.split_once(" - ")?;
    let wanted = match kind.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup", _, options] => version == Version::V1 && has_memory(options),
        ["cgroup2", ..] => version == Version::V2,
        _ => false,
    };
    if !wanted {
        return None;
    }
    let mut places =
        places.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\").into());
    places.next().zip(places.next())
}

fn has_memory(list: &str) -> bool {
    list.split(',').any(|item| item == "memory")
}

fn parse_limit(text: &str) -> Option<u64> {
    if text.trim() == "max" { Some(u64::MAX) } else { text.trim().parse().ok() }
}

impl Group {
    fn open(folder: PathBuf, version: Version) -> Self {
        let open = |name: &str| KernelFile::open(folder.join(name));
        let (limits, usage) = match version {
            Version::V1 => (&["memory.limit_in_bytes"][..], "memory.usage_in_bytes"),
            Version::V2 => (&["memory.max", "memory.high"][..], "memory.current"),
        };
        let limits = limits.iter().map(|name| open(name)).filter(KernelFile::exists).collect();
        Self { version, limits, usage: open(usage), stat: open("memory.stat"), folder }
    }

    /// The group's lowest limit, and the file that sets it.
    pub(super) fn limit(&mut self) -> Result<Option<(u64, &Path)>, Error> {
        let mut lowest = UNLIMITED;
        let mut file = None;
        for limit_file in &mut self.limits {
            let bytes = limit_file.read(parse_limit)?;
            if bytes < lowest {
                lowest = bytes;
                file = Some(limit_file.path());
            }
        }
        // v1 also tells of limits on ancestors that are not mounted.
        if self.version == Version::V1 && self.stat.exists() {
            let inherited = self.stat.read(|text| Some(bytes_field(text, "hierarchical_memory_limit")))?;
            if let Some(bytes) = inherited.filter(|&bytes| bytes < lowest) {
                lowest = bytes;
                file = Some(self.stat.path());
            }
        }
        Ok(file.map(|file| (lowest, file)))
    }

    /// What is left of `limit`. The kernel drops file cache before it kills anything, so that is room too.
    pub(super) fn room(&mut self, limit: u64) -> Result<u64, Error> {
        let reclaimable: &[&str] = match self.version {
            Version::V1 => &["total_active_file", "total_inactive_file"],
            Version::V2 => &["active_file", "inactive_file", "slab_reclaimable"],
        };
        let sum = |text: &str| {
            Some(reclaimable.iter().filter_map(|key| bytes_field(text, key)).fold(0, u64::saturating_add))
        };
        let usage = self.usage.number()?;
        let cache = if self.stat.exists() { self.stat.read(sum)? } else { 0 };
        Ok(limit.saturating_sub(usage.saturating_sub(cache)))
    }

    /// The group's limit on swap and what is left of it, if it has one.
    pub(super) fn swap(&mut self) -> Option<[u64; 2]> {
        let read = |name: &str| {
            KernelFile::open(self.folder.join(name)).read(parse_limit).ok().filter(|&bytes| bytes < UNLIMITED)
        };
        let (limit, used) = match self.version {
            // v1 counts RAM and swap together.
            Version::V1 => (
                read("memory.memsw.limit_in_bytes")?.saturating_sub(read("memory.limit_in_bytes")?),
                read("memory.memsw.usage_in_bytes")?.saturating_sub(read("memory.usage_in_bytes")?),
            ),
            Version::V2 => (read("memory.swap.max")?, read("memory.swap.current")?),
        };
        Some([limit, limit.saturating_sub(used)])
    }
}

/// A machine without swap hides these figures from the public interface.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn swap_limits_are_read_in_both_versions() {
        let swap = |version, files: &[(&str, &str)]| {
            let folder = tempfile::tempdir().unwrap();
            files.iter().for_each(|(name, text)| {
                std::fs::write(folder.path().join(format!("memory.{name}")), text).unwrap()
            });
            Group::open(folder.path().to_owned(), version).swap()
        };
        assert_eq!(swap(Version::V2, &[("swap.max", "8"), ("swap.current", "3")]), Some([8, 5]));
        assert_eq!(swap(Version::V2, &[("swap.max", "max"), ("swap.current", "3")]), None);
        let v1 = [
            ("limit_in_bytes", "100"),
            ("usage_in_bytes", "50"),
            ("memsw.limit_in_bytes", "108"),
            ("memsw.usage_in_bytes", "53"),
        ];
        assert_eq!(swap(Version::V1, &v1), Some([8, 5]));
    }
}
