//! Several runs side by side, such as the ranks of one job.

use memfit_track::{Memory, Results, Size, printable};

/// A run within this share of the others is not worth naming.
const LEAST_DIFFERENCE: f64 = 0.1;

/// A run, and the log that it came from.
#[derive(Clone)]
pub(crate) struct Named {
    pub(crate) name: String,
    pub(crate) results: Results,
}

impl Named {
    /// By host and rank if it has a rank, and otherwise by its log.
    pub(crate) fn label(&self) -> String {
        let run = self.results.run();
        match (&run.hostname, run.rank) {
            (Some(host), Some(rank)) => format!("{} rank {rank}", printable(host, 40)),
            _ => printable(&self.name, 200),
        }
    }
}

/// A memory's peak. For the GPU it is the framework's exact figure where there is one.
pub(crate) fn peak(results: &Results, memory: Memory) -> Option<u64> {
    match memory {
        Memory::Gpu => results.marks().gpu_peak_bytes.or(results.peak(memory)),
        Memory::Host => results.peak(memory),
    }
}

/// The run whose peak is furthest from the others'.
pub(crate) struct Outlier<'a> {
    pub(crate) run: &'a Named,
    pub(crate) memory: Memory,
    pub(crate) bytes: u64,
    /// The median of the others.
    pub(crate) usual_bytes: u64,
}

/// At most one for each memory. Of two runs, the larger is named.
pub(crate) fn outliers(runs: &[Named]) -> Vec<Outlier<'_>> {
    let furthest = |memory| {
        let mut peaks: Vec<(u64, &Named)> =
            runs.iter().filter_map(|run| Some((peak(&run.results, memory)?, run))).collect();
        peaks.sort_by_key(|&(bytes, _)| bytes);
        let last = peaks.len().checked_sub(1).filter(|&last| last > 0)?;
        let ends = [(peaks[0], &peaks[1..]), (peaks[last], &peaks[..last])];
        let candidates = ends.map(|((bytes, run), others)| Outlier {
            run,
            memory,
            bytes,
            usual_bytes: others[(others.len() - 1) / 2].0.midpoint(others[others.len() / 2].0),
        });
        // A run that died early is low for that reason.
        let is_telling = |it: &Outlier| {
            it.bytes > it.usual_bytes || !it.run.results.ending().is_some_and(|end| end.is_failure())
        };
        let best = candidates
            .into_iter()
            .filter(is_telling)
            .max_by_key(|outlier| outlier.bytes.abs_diff(outlier.usual_bytes))?;
        (best.bytes.abs_diff(best.usual_bytes) as f64 > best.usual_bytes as f64 * LEAST_DIFFERENCE)
            .then_some(best)
    };
    Memory::BOTH.into_iter().filter_map(furthest).collect()
}

impl Outlier<'_> {
    pub(crate) fn is(&self, run: &Named, memory: Memory) -> bool {
        std::ptr::eq(self.run, run) && self.memory == memory
    }
}

impl std::fmt::Display for Outlier<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let bytes = Size(Some(self.bytes));
        let usual = Size(Some(self.usual_bytes));
        write!(
            f,
            "{} peaked at {bytes} of {} memory, against {usual}, the others' median.",
            self.run.label(),
            self.memory
        )
    }
}
