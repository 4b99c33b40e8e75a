//! What a tracked job used, over all its ranks and nodes.

use std::collections::BTreeMap;

use memfit_estimate::{Budget, Gpu};
use memfit_track::{Memory, Results};

/// `nvidia-smi` counts up to this much more of a card than PyTorch does.
const DRIVERS_RESERVE_BYTES: u64 = 1 << 30;

pub(crate) struct Used {
    pub(super) nodes: u64,
    pub(crate) gpus_per_node: u64,
    /// On the busiest node.
    pub(super) host_bytes: Option<u64>,
    /// On the busiest card, with the overhead.
    pub(crate) card_bytes: Option<u64>,
    /// The size of the card that it ran on.
    card_total_bytes: Option<u64>,
}

impl Used {
    pub(crate) fn by<'a>(runs: impl Iterator<Item = &'a Results> + Clone) -> Self {
        let mut nodes: BTreeMap<_, Vec<&Results>> = BTreeMap::new();
        for run in runs.clone() {
            nodes.entry(&run.run().hostname).or_default().push(run);
        }
        // Without cgroups, Slurm counts the pages of mapped files too.
        let ram = |run: &&Results| {
            Some(run.peak(Memory::Host)?.saturating_add(run.mapped_files_peak().unwrap_or(0)))
        };
        Self {
            nodes: nodes.len() as u64,
            gpus_per_node: nodes.values().map(|ranks| gpus_of(ranks)).max().unwrap_or(0),
            host_bytes: nodes
                .values()
                .filter_map(|ranks| ranks.iter().filter_map(ram).reduce(u64::saturating_add))
                .max(),
            card_bytes: runs.clone().filter_map(held_on_card).max(),
            card_total_bytes: runs.filter_map(|run| run.limit(Memory::Gpu)).max(),
        }
    }

    /// False for a job that used no card.
    pub(crate) fn would_fit(&self, card: &Gpu) -> bool {
        let has_room = Budget::new(card.clone()).overhead_bytes(0).usable_bytes() >= self.card_bytes;
        // PyTorch's cache grows to fill a card, so one as large as the job had will do even with no room to spare.
        let sizes = self.card_total_bytes.zip(card.capacity_bytes);
        let is_as_large = sizes.is_some_and(|(had, own)| own + DRIVERS_RESERVE_BYTES >= had);
        // A log does not say whether the job needs bf16 or flash attention.
        let has_the_kernels = card.compute_capability.is_some() && !card.predates_ampere();
        self.card_bytes.is_some() && (has_room || is_as_large) && has_the_kernels
    }
}

/// Each rank that used a GPU has one of its own, and a single run may have said that it used more.
fn gpus_of(ranks: &[&Results]) -> u64 {
    let with_a_card = ranks.iter().filter(|run| held_on_card(run).is_some()).count() as u64;
    ranks.iter().filter_map(|run| run.marks().gpus).fold(with_a_card, u64::max)
}

/// The driver's figure is sampled and may miss the peak. The framework's is exact, and lacks the overhead.
fn held_on_card(run: &Results) -> Option<u64> {
    let marks = run.marks();
    let own = marks.gpu_reserved_peak_bytes.or(marks.gpu_peak_bytes).filter(|&bytes| bytes > 0);
    own.map(|bytes| bytes.saturating_add(Budget::new(Gpu::unlimited()).overhead())).max(run.peak(Memory::Gpu))
}
