//! A process's mappings, one by one: the lines of `/proc/PID/maps`, which `smaps` has too.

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
