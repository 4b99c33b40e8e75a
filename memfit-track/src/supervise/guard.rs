//! Holds a process tree to a limit on its memory.

use std::sync::LazyLock;
use std::time::Duration;

use crate::source::ProcessTree;

/// A job may pass its limit by one part in this many while it is being ended.
const MARGIN: u64 = 10;
/// Bytes a second that the kernel can clear for one core, in huge pages, and for all cores together.
const FASTEST_GROWTH: [u64; 2] = [8 << 30, 64 << 30];
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// About four times what it takes to read a busy process, which keeps the guard to a quarter of a core.
const PAUSE_FOR_EACH_PROCESS: Duration = Duration::from_micros(250);

/// A limit on the memory of a [`ProcessTree`], whatever the interval at which that is sampled.
///
/// The guard looks again as soon as the fastest allocator could be a tenth above the limit. So it costs
/// next to nothing far from the limit.
#[derive(Clone, Debug)]
pub struct Guard {
    tree: ProcessTree,
    limit: u64,
}

impl Guard {
    /// A guard that takes no reading until it is told to [`watch`](Self::watch).
    pub fn new(tree: ProcessTree, limit: u64) -> Self {
        tree.set_limit(limit);
        Self { tree, limit }
    }

    /// The limit, in bytes.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Returns `true` as soon as the tree has passed the limit, and `false` once it is gone without that.
    /// `pause` waits for as long as it is told, and may call off the watch by returning `false`.
    pub fn watch(&self, mut pause: impl FnMut(Duration) -> bool) -> bool {
        loop {
            let next = self.look();
            if self.tree.peak() > Some(self.limit) {
                return true;
            }
            if !next.is_some_and(&mut pause) {
                return false;
            }
        }
    }

    /// Takes a reading, and says whether the tree has been above the limit, if only in a spike or as a process exited.
    pub fn is_passed(&self) -> bool {
        self.look();
        self.tree.peak() > Some(self.limit)
    }

    /// [Ends](ProcessTree::end) the tree. Its grace is over as soon as it is a tenth above the limit.
    pub fn end(&self, grace: Duration) -> bool {
        self.tree.end_sooner(grace, || {
            let pause = self.look();
            if self.tree.peak() > Some(self.ceiling()) { None } else { pause }
        })
    }

    fn ceiling(&self) -> u64 {
        self.limit.saturating_add(self.limit / MARGIN)
    }

    /// Takes a reading, and returns the time to the next. `None` if the tree is gone.
    fn look(&self) -> Option<Duration> {
        static BYTES_PER_SECOND: LazyLock<u64> = LazyLock::new(|| {
            let [one_core, all] = FASTEST_GROWTH;
            std::thread::available_parallelism().map_or(all, |cores| all.min(one_core * cores.get() as u64))
        });
        let (level, processes) = self.tree.look();
        let room = self.ceiling().saturating_sub(level.unwrap_or(0));
        let to_ceiling = Duration::from_secs_f64(room as f64 / *BYTES_PER_SECOND as f64);
        let shortest = SHORTEST_PAUSE.max(PAUSE_FOR_EACH_PROCESS * processes as u32);
        (processes > 0).then(|| to_ceiling.max(shortest).min(LONGEST_PAUSE))
    }
}
