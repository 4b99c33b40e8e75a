//! The few files of `/proc` that a process tree needs. Any of them may vanish at any moment.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use super::maps::{self, Mapping};

/// The kernel's `PF_FORKNOEXEC`.
const FORKED_WITHOUT_EXEC: u64 = 0x40;
/// A large tree must not use up the program's file descriptors.
const MOST_KEPT_OPEN: usize = 32;

/// What `parse` makes of a file's first page.
fn read<T>(path: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    reread(&File::open(path).ok()?, parse)
}

fn reread<T>(file: &File, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut buffer = [0; 4096];
    let length = file.read_at(&mut buffer, 0).ok()?;
    // A process's name can be any bytes.
    parse(&String::from_utf8_lossy(&buffer[..length]))
}

/// Files that are read at every sample. Opening and closing them would be a quarter of its cost.
#[derive(Debug, Default)]
pub(super) struct OpenFiles(BTreeMap<(u32, &'static str), File>);

impl OpenFiles {
    pub(super) fn stat(&mut self, pid: u32) -> Option<Stat> {
        self.read(pid, "stat", parse_stat)
    }

    pub(super) fn resident(&mut self, pid: u32) -> Option<Resident> {
        self.read(pid, "status", parse_resident).or_else(|| resident(pid))
    }

    /// Closes the files of processes that have gone.
    pub(super) fn retain(&mut self, is_alive: impl Fn(&u32) -> bool) {
        self.0.retain(|(pid, _), _| is_alive(pid));
    }

    fn read<T>(&mut self, pid: u32, name: &'static str, parse: fn(&str) -> Option<T>) -> Option<T> {
        if let Some(file) = self.0.get(&(pid, name)) {
            return reread(file, parse);
        }
        let file = File::open(format!("/proc/{pid}/{name}")).ok()?;
        let value = reread(&file, parse)?;
        if self.0.len() < MOST_KEPT_OPEN {
            self.0.insert((pid, name), file);
        }
        Some(value)
    }
}

pub(super) fn page_bytes(pages: u64) -> u64 {
    pages * rustix::param::page_size() as u64
}

/// A `Key: 123 kB` line.
fn kib_field(text: &str, key: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    Some(value.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

pub(super) fn own_resident_bytes() -> Option<u64> {
    read("/proc/self/statm", |text| text.split(' ').nth(1)?.parse().ok().map(page_bytes))
}

/// The id that the system gave out last. While it stays the same, no process has been born. gVisor
/// always says 0.
pub(super) fn newest_pid() -> Option<u32> {
    read("/proc/loadavg", |text| text.split_whitespace().nth(4)?.parse().ok()).filter(|&pid| pid > 0)
}

/// Whether this `/proc` is gVisor's, which has Linux's files with few of their figures.
static IS_SANDBOX: LazyLock<bool> = LazyLock::new(|| newest_pid().is_none());

/// Under gVisor, the anonymous and shared memory of all its processes but this one.
pub(super) fn sandbox_held() -> Option<u64> {
    if !*IS_SANDBOX {
        return None;
    }
    let lists = ["Active(anon):", "Inactive(anon):", "Unevictable:"];
    let all: u64 = read("/proc/meminfo", |text| lists.iter().map(|key| kib_field(text, key)).sum())?;
    Some(all.saturating_sub(resident(std::process::id())?.held.total()))
}

/// The bytes that the whole machine has given out as transparent huge pages so far.
pub(super) fn huge_bytes_given() -> u64 {
    let text = fs::read_to_string("/proc/vmstat").unwrap_or_default();
    let count = |key| text.lines().find_map(|line| line.strip_prefix(key)?.parse::<u64>().ok());
    let pages: u64 = ["thp_fault_alloc ", "thp_file_alloc "].into_iter().filter_map(count).sum();
    // A huge page is what one page of 8-byte table entries maps.
    pages * page_bytes(page_bytes(1) / 8)
}

/// The bytes that a process and the children that it has reaped have written to anything but a disk.
pub(super) fn written_to_memory(pid: u32) -> u64 {
    let written = read(&format!("/proc/{pid}/io"), |text| {
        let count = |key| text.lines().find_map(|line| line.strip_prefix(key)?.parse::<u64>().ok());
        Some(count("wchar: ")?.saturating_sub(count("write_bytes: ")?))
    });
    written.unwrap_or(0)
}

/// From `/proc/PID/stat`. While it stays the same, so does the process's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stat {
    pub(super) parent: u32,
    /// With the id, this tells a process from a later one.
    pub(super) born: u64,
    /// Copy-on-write growth shows here and not in the resident size.
    pub(super) faults: u64,
    /// Whether it was forked and has not run `exec` since.
    pub(super) is_fork: bool,
    pub(super) virtual_bytes: u64,
    pub(super) resident: u64,
}

/// `None` once the process is dead, even if nobody has reaped it.
pub(super) fn stat(pid: u32) -> Option<Stat> {
    read(&format!("/proc/{pid}/stat"), parse_stat)
}

fn parse_stat(text: &str) -> Option<Stat> {
    // Numbered as in proc(5). The second is the name, which may hold spaces and brackets.
    let mut words = text[text.rfind(')')? + 1..].split_ascii_whitespace();
    let fields: [&str; 22] = std::array::from_fn(|_| words.next().unwrap_or_default());
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    // A zombie with other threads is only a main thread that has left.
    if matches!(fields[0], "Z" | "X") && number(20)? <= 1 {
        return None;
    }
    let faults = number(10)? + number(12)?;
    let resident = page_bytes(number(24)?);
    Some(Stat {
        parent: number(4)? as u32,
        born: number(22)?,
        faults,
        is_fork: number(9)? & FORKED_WITHOUT_EXEC != 0,
        virtual_bytes: number(23)?,
        resident,
    })
}

/// Memory that the kernel cannot take back, short of swap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Held {
    pub(super) anonymous: u64,
    /// Shared memory, and pages of files that are locked in RAM.
    pub(super) shared: u64,
}

impl Held {
    pub(super) fn total(self) -> u64 {
        self.anonymous + self.shared
    }
}

/// From `/proc/PID/status`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Resident {
    pub(super) held: Held,
    /// Pages of mapped files. The kernel drops them when it needs room, and first writes out any that changed.
    pub(super) files: u64,
    /// The most that both have been together.
    pub(super) high_water: u64,
}

impl Resident {
    pub(super) fn all(self) -> u64 {
        self.held.total() + self.files
    }
}

pub(super) fn resident(pid: u32) -> Option<Resident> {
    // A long list of groups can push the figures beyond the first page.
    let status = || maps::text(pid, "status");
    // The status is read anew, since the mappings may have been unreadable because the process has just exited.
    let undivided = || {
        let anonymous = kib_field(&status()?, "VmRSS:")?;
        Some(Resident { held: Held { anonymous, shared: 0 }, files: 0, high_water: anonymous })
    };
    parse_resident(&status()?).or_else(|| Some(add_up_smaps(pid)?.0)).or_else(undivided)
}

fn parse_resident(text: &str) -> Option<Resident> {
    // The lines are in this order, so one pass finds them all.
    let mut lines = text[text.find("\nVmLck:")?..].lines();
    let [locked, high_water, anonymous, files, shared] =
        ["VmLck:", "VmHWM:", "RssAnon:", "RssFile:", "RssShmem:"]
            .map(|key| lines.find_map(|line| kib_field(line, key)));
    // The kernel does not say which pages are locked. They are taken for files, as llama.cpp's --mlock has it.
    let locked = locked?.min(files?);
    let held = Held { anonymous: anonymous?, shared: shared? + locked };
    Some(Resident { held, files: files? - locked, high_water: high_water? })
}

/// The process's pages, each divided among all that map it. This walks its page tables, at about 8 ms
/// for each GiB, and holds up its own calls to `mmap` meanwhile.
pub(super) fn proportional(pid: u32) -> Option<Held> {
    let added_up = read(&format!("/proc/{pid}/smaps_rollup"), |text| {
        let locked = kib_field(text, "Locked:")?.min(kib_field(text, "Pss_File:")?);
        Some(Held {
            anonymous: kib_field(text, "Pss_Anon:")?,
            shared: kib_field(text, "Pss_Shmem:")? + locked,
        })
    });
    added_up.or_else(|| Some(add_up_smaps(pid)?.1))
}

/// What a process has resident, and its proportional share of that. This is for systems that do not
/// add up these figures themselves: gVisor, and Linux before 5.3.
fn add_up_smaps(pid: u32) -> Option<(Resident, Held)> {
    let mut resident = Resident::default();
    let mut share = Held::default();
    // These are of the mapping that is being read.
    let mut is_shared_memory = false;
    let mut all = 0;
    let mut proportional = 0;
    for line in maps::text(pid, "smaps")?.lines() {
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

pub(super) fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Finds the children of processes, as they are at about one moment.
pub(super) enum Families {
    /// The kernel lists them for each thread.
    Listed,
    /// Every process, with its parent. Some kernels lack those lists, and gVisor's may have threads in them.
    Searched(Vec<(u32, u32)>),
}

impl Families {
    pub(super) fn now() -> Self {
        static IS_LISTED: LazyLock<bool> =
            LazyLock::new(|| !*IS_SANDBOX && fs::exists("/proc/thread-self/children").unwrap_or(false));
        let with_parent = |pid| Some((pid, stat(pid)?.parent));
        if *IS_LISTED {
            Self::Listed
        } else {
            Self::Searched(numbered_entries("/proc").filter_map(with_parent).collect())
        }
    }

    pub(super) fn children(&self, pid: u32) -> Vec<u32> {
        if let Self::Searched(all) = self {
            return all.iter().filter(|&&(_, parent)| parent == pid).map(|&(child, _)| child).collect();
        }
        let lists = numbered_entries(&format!("/proc/{pid}/task"))
            .filter_map(|task| fs::read_to_string(format!("/proc/{pid}/task/{task}/children")).ok());
        lists
            .flat_map(|list| list.split_whitespace().filter_map(|id| id.parse().ok()).collect::<Vec<_>>())
            .collect()
    }
}
