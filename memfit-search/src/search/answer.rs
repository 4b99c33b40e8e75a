//! What a search over real jobs comes to.

use serde::Serialize;

use super::verdict::Doubt;

/// What a search comes to. Each batch here was tried, and ran within the budgets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// It meets the goal: a larger one failed, or its peak is big enough.
    Found(u64),
    /// It is only the largest that the settings allow.
    AtMaximum {
        /// That batch.
        batch: u64,
        /// Whether the peak stayed the same from a batch of half the size or less.
        is_flat: bool,
    },
    /// The peak grew up to this batch and no further, as it does once a batch holds the whole data set.
    Plateau(u64),
    /// Not even the smallest batch fits.
    NothingFits,
    /// No trial shows that the job used its batch.
    NoGrounds {
        /// Whether the job made an optimizer, and never stepped it.
        is_idle: bool,
    },
    /// The job calls every batch too small.
    AlwaysTooSmall,
}

impl Answer {
    /// The batch to use, if there is one.
    pub fn batch(self) -> Option<u64> {
        match self {
            Self::Found(batch) | Self::AtMaximum { batch, .. } | Self::Plateau(batch) => Some(batch),
            Self::NothingFits | Self::NoGrounds { .. } | Self::AlwaysTooSmall => None,
        }
    }

    /// Whether the question is settled, by a batch or by the finding that none fits.
    pub fn is_conclusive(self) -> bool {
        self.batch().is_some() || self == Self::NothingFits
    }

    /// What keeps the batch from being larger, if there is one.
    pub fn limited_by(self) -> Option<LimitedBy> {
        match self {
            Self::Found(_) => Some(LimitedBy::Trials),
            Self::AtMaximum { .. } => Some(LimitedBy::Max),
            Self::Plateau(_) => Some(LimitedBy::FlatPeak),
            Self::NothingFits | Self::NoGrounds { .. } | Self::AlwaysTooSmall => None,
        }
    }

    /// Why a trial of `batch` that seemed to fit is not believed, now that the search is over.
    pub fn doubt(self, batch: u64) -> Option<Doubt> {
        match self {
            Self::Plateau(last) if batch > last => Some(Doubt::FlatPeak),
            Self::NoGrounds { is_idle: true } => Some(Doubt::NoStep),
            Self::NoGrounds { is_idle: false } => Some(Doubt::FlatPeak),
            _ => None,
        }
    }
}

/// What keeps an answer from being larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LimitedBy {
    /// A larger batch failed, or this one meets the goal.
    Trials,
    /// The settings allow no larger one.
    Max,
    /// Larger batches use no more memory, so the job does not really run them.
    FlatPeak,
}
