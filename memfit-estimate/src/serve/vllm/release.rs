//! What changed between vLLM's releases, read from the source of each.

use crate::job::EngineVersion;

/// The minor number of a release.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Release(pub(crate) u64);

/// Where a release finds room for its CUDA graphs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sizing {
    /// In what its utilization leaves of the card.
    GraphsOnTop,
    /// It estimates them, and takes them off the pool.
    GraphsInside,
    /// It captures them first, and then grows the pool into what is free (`extensible_kv_cache.py`).
    Extensible,
}

impl Release {
    /// The first that has no other engine than V1.
    pub(crate) const OLDEST: Self = Self(11);
    pub(crate) const LATEST: Self = Self(36);

    pub(crate) fn of(version: Option<EngineVersion>) -> Self {
        match version {
            Some(EngineVersion::Vllm(minor)) => Self(minor),
            Some(EngineVersion::LlamaCpp(_)) | None => Self::LATEST,
        }
    }

    pub(super) fn sizing(self) -> Sizing {
        match self.0 {
            ..20 => Sizing::GraphsOnTop,
            20..34 => Sizing::GraphsInside,
            34.. => Sizing::Extensible,
        }
    }

    pub(super) fn utilization(self) -> f64 {
        match self.sizing() {
            Sizing::GraphsOnTop => 0.9,
            Sizing::GraphsInside => 0.92,
            Sizing::Extensible => 1.0,
        }
    }

    pub(super) fn block_size(self) -> u64 {
        if self.0 < 34 { 16 } else { 64 }
    }

    /// The passes whose tokens a window must hold at once.
    pub(super) fn passes_in_flight(self) -> u64 {
        if self.0 < 26 { 1 } else { 2 }
    }

    /// The pages of a recurrent state that one sequence holds. Prefix caching keeps an earlier state, and later
    /// releases a checkpoint within each pass too.
    pub(super) fn state_pages(self) -> u64 {
        match self.0 {
            ..26 => 1,
            26..34 => 2,
            34.. => 3,
        }
    }

    /// Whether it refuses a recurrent model unless the pool has a block for each of `max_num_seqs`.
    pub(super) fn wants_block_for_each_sequence(self) -> bool {
        self.0 >= 20
    }

    /// Whether top-p sampling sorts all logits.
    pub(super) fn sorts_logits(self) -> bool {
        self.0 < 17
    }

    /// Whether its model runner is the second, which keeps a count of each token for each sequence.
    pub(super) fn counts_tokens(self) -> bool {
        self.0 >= 29
    }

    pub(crate) fn can_skip_towers(self) -> bool {
        self.0 >= 17
    }

    /// Whether it can give each card a part of a block of FP8 experts.
    pub(crate) fn refines_fp8_blocks(self) -> bool {
        self.0 >= 29
    }

    pub(crate) fn reads_gguf(self) -> bool {
        self.0 < 24
    }

    pub(crate) fn has_bitsandbytes(self) -> bool {
        self.0 < 28
    }

    pub(crate) fn has_mamba_1(self) -> bool {
        self.0 <= 34
    }

    /// The lowest compute capability that its images are built for.
    pub(crate) fn oldest_card(self) -> (u8, u8) {
        if self.0 < 20 { (7, 0) } else { (7, 5) }
    }
}
