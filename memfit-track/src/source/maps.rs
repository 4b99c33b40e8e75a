//! A process's mappings, one by one: `/proc/PID/maps`, and `smaps`, which adds each one's figures.

use super::procfs::{Held, Resident, kib_field};

/// The names under which shared memory is mapped: POSIX's, an anonymous mapping's, a memfd's and System V's.
const SHARED_MEMORY: [&str; 4] = ["/dev/shm/", "/dev/zero", "/memfd:", "/SYSV"];

/// A line of `maps`.
pub(super) struct Mapping {
    pub(super) length: u64,
    /// Whether the process can change the file through it.
    pub(super) writes_through: bool,
    pub(super) inode: u64,
    pub(super) is_shared_memory: bool,
}

impl Mapping {
    pub(super) fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let [range, access, _offset, _device, inode, path] = [(); 6].map(|()| words.next().unwrap_or(""));
        let (start, end) = range.split_once('-')?;
        let address = |text| u64::from_str_radix(text, 16).ok();
        Some(Self {
            length: address(end)?.saturating_sub(address(start)?),
            writes_through: access.contains('w') && access.ends_with('s'),
            inode: inode.parse().ok()?,
            is_shared_memory: SHARED_MEMORY.iter().any(|name| path.starts_with(name)),
        })
    }
}

/// The text of one of a process's files, whose paths can be any bytes.
pub(super) fn text(pid: u32, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{name}")).ok()?).into_owned())
}

/// What a process has resident, and its proportional share of that. This is for systems that do not
/// add up these figures themselves: gVisor, and Linux before 5.3.
pub(super) fn add_up(pid: u32) -> Option<(Resident, Held)> {
    let (mut resident, mut share) = (Resident::default(), Held::default());
    let (mut is_shared_memory, mut all, mut proportional) = (false, 0, 0);
    for line in text(pid, "smaps")?.lines() {
        if let Some(bytes) = kib_field(line, "Rss:") {
            all = bytes;
        } else if let Some(bytes) = kib_field(line, "Pss:") {
            proportional = bytes;
        } else if let Some(anonymous) = kib_field(line, "Anonymous:") {
            // This is the last of the three figures. A file's private mapping has pages of both kinds.
            let share_of = |part: u64| (part as f64 * proportional as f64 / all.max(1) as f64) as u64;
            let rest = all.saturating_sub(anonymous);
            let shared = if is_shared_memory { rest } else { 0 };
            resident.held.anonymous += anonymous;
            resident.held.shared += shared;
            resident.files += rest - shared;
            share.anonymous += share_of(anonymous);
            share.shared += share_of(shared);
        } else if let Some(mapping) = Mapping::parse(line) {
            is_shared_memory = mapping.is_shared_memory;
        }
    }
    resident.high_water = resident.all();
    (resident.all() > 0).then_some((resident, share))
}
