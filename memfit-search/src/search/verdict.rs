//! What one trial of a real job says about its batch.

use serde::Serialize;

use super::trial::{Observation, Peaks};
use crate::diagnosis::{Cause, Diagnosis, Remedy};

/// Why a trial that ended well is no evidence that its batch fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// It made no optimizer step, though a smaller batch did.
    NoStep,
    /// Its peak is far below that of a smaller batch.
    PeakFell,
    /// Its peak is that of a far smaller batch.
    FlatPeak,
    /// It ran out of memory, and went on with less.
    CaughtOom,
    /// It ran out of memory, and exited with 0.
    HiddenOom,
    /// It died of something else, and exited with 0.
    HiddenCrash,
    /// It ran on the CPU, where a GPU was expected.
    OnCpu,
}

/// What the caller saw of a trial, for an [`Inquiry`](crate::Inquiry) to [judge](crate::Inquiry::judge).
/// The default is a trial that ended well.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Symptoms {
    /// The most that it used.
    pub peaks: Peaks,
    /// Why it failed, if it did, even behind a status of 0.
    pub failure: Option<Diagnosis>,
    /// A doubt that its own output or events raise.
    pub doubt: Option<Doubt>,
    /// Whether it was given up because it took too long.
    pub timed_out: bool,
    /// Whether it met an out-of-memory error at any time, even one that it caught.
    pub met_oom: bool,
    /// Whether an earlier trial of the job used a GPU.
    pub others_used_gpu: bool,
}

/// What a trial says about its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It ran within the budgets.
    Fits,
    /// It ran, with a peak above a budget.
    OverBudget,
    /// It ran out of memory.
    Oom,
    /// It is too large for one of the job's kernels, whatever memory there is.
    TooLarge,
    /// It is too small for the model to train on.
    TooSmall,
    /// It counts as too large, though that is not sure.
    Doubtful,
    /// No other batch would do better, so the search must stop.
    Failed,
}

impl Verdict {
    /// What to [record](crate::Inquiry::record). `None` if the search must stop.
    pub fn observation(self, peaks: Peaks, steps: Option<u64>) -> Option<Observation> {
        match self {
            Self::Fits | Self::OverBudget => Some(Observation::Ran { peaks, steps }),
            Self::Oom | Self::TooLarge | Self::Doubtful => Some(Observation::TooLarge),
            Self::TooSmall => Some(Observation::TooSmall),
            Self::Failed => None,
        }
    }
}

impl Symptoms {
    /// The verdict on a trial that went wrong. `None` if it ran, so that its peaks decide.
    pub(super) fn verdict(&self, has_any_fitted: bool) -> Option<Verdict> {
        match self.doubt {
            // If no trial has used the GPU, the batch is not what drove this one to the CPU.
            Some(Doubt::OnCpu) if !self.others_used_gpu => return Some(Verdict::Failed),
            Some(Doubt::HiddenCrash) | None => {}
            // A batch that is too small costs less than one that crashes.
            Some(_) => return Some(Verdict::Doubtful),
        }
        let Some(failure) = &self.failure else { return self.doubt.map(|_| Verdict::Failed) };
        Some(match failure.cause {
            Cause::GpuOom | Cause::HostOom => Verdict::Oom,
            Cause::MaybeOom => Verdict::Doubtful,
            Cause::NotOom if failure.is_worth_retrying => Verdict::TooLarge,
            Cause::NotOom if failure.remedies.contains(&Remedy::LargerBatch) => Verdict::TooSmall,
            // A trainer that has caught an OOM often dies of its effects.
            Cause::NotOom if self.met_oom => Verdict::Doubtful,
            // A job that ends at other batches has likely hung because of this one.
            Cause::NotOom if self.timed_out && has_any_fitted => Verdict::Doubtful,
            Cause::NotOom | Cause::ShmExhausted => Verdict::Failed,
        })
    }
}
