//! A trial that is over.

use memfit_search::{Diagnosis, Observation, Peaks};
use memfit_track::Results;
use serde::Serialize;

use crate::job;
use crate::rehearse::Measured;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Fits,
    /// It ran, with a peak above a budget.
    OverBudget,
    Oom,
    /// For one of its kernels, whatever memory there is.
    TooLarge,
    /// For the model to train on.
    TooSmall,
    /// It counts as too large, though that is not sure.
    Doubtful,
    /// No other batch would do better, so the search stops.
    Failed,
}

/// Why a trial that seemed to end well is not believed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Doubt {
    NoStep,
    PeakFell,
    /// Its peak is that of a far smaller batch.
    FlatPeak,
    /// It ran out of memory, and went on with less.
    CaughtOom,
    /// It ran out of memory, and exited with 0.
    HiddenOom,
    /// It died of something else, and exited with 0.
    HiddenCrash,
    OnCpu,
}

/// This is also its JSON.
#[derive(Clone, Serialize)]
pub(crate) struct Tried {
    pub(crate) batch: u64,
    pub(crate) outcome: Verdict,
    pub(crate) doubt: Option<Doubt>,
    /// The job's own words that raised the doubt.
    #[serde(skip)]
    pub(crate) words: Option<String>,
    /// Its optimizer steps, if it has a PyTorch optimizer.
    pub(crate) steps: Option<u64>,
    pub(crate) gpu_peak_bytes: Option<u64>,
    /// What is judged against the GPU's budget. In a rehearsal it is the least that the allocator must get, and
    /// on a card that shares the host's RAM it has the host's peak in it.
    #[serde(skip)]
    pub(super) gpu_needed_bytes: Option<u64>,
    pub(crate) host_peak_bytes: Option<u64>,
    pub(crate) seconds: f64,
    pub(crate) timed_out: bool,
    pub(crate) diagnosis: Option<Diagnosis>,
    pub(crate) notes: Vec<String>,
    /// The last lines of its output.
    #[serde(skip)]
    pub(crate) tail: Option<String>,
    #[serde(skip)]
    pub(super) is_rehearsed: bool,
    #[serde(skip)]
    pub(crate) results: Results,
}

impl Tried {
    /// The largest batch among `trials` that fitted.
    pub(crate) fn largest_fit(trials: &[Self]) -> Option<u64> {
        trials.iter().filter(|tried| tried.outcome == Verdict::Fits).map(|tried| tried.batch).max()
    }

    /// By what the rehearsal `measured`, if it came that far.
    pub(super) fn rehearsed(self, measured: Option<Measured>) -> Self {
        let is_settled = matches!(self.outcome, Verdict::TooLarge | Verdict::TooSmall);
        // Whatever else ended it, even a lack of memory on this host, says nothing about the card.
        let Some(measured) = measured else {
            return if is_settled { self } else { Self { outcome: Verdict::Failed, ..self } };
        };
        let outcome = match measured.verdict {
            memfit_estimate::Verdict::DoesNotFit => Verdict::Oom,
            _ if is_settled || self.doubt == Some(Doubt::HiddenCrash) => return self,
            memfit_estimate::Verdict::Fits => Verdict::Fits,
            _ => Verdict::OverBudget,
        };
        Self {
            outcome,
            doubt: None,
            gpu_peak_bytes: Some(measured.peak_allocated_bytes),
            gpu_needed_bytes: Some(measured.allocator_bytes),
            diagnosis: None,
            notes: [measured.notes, job::notes(&self.results)].concat(),
            is_rehearsed: true,
            ..self
        }
    }

    /// `None` if the search cannot go on.
    pub(crate) fn observation(&self) -> Option<Observation> {
        let ran =
            |host| Observation::Ran { peaks: Peaks::new(self.gpu_needed_bytes, host), steps: self.steps };
        match self.outcome {
            // A rehearsal knows the need of a batch that is too large, too.
            _ if self.is_rehearsed => Some(ran(None)),
            Verdict::Fits | Verdict::OverBudget => Some(ran(self.host_peak_bytes)),
            Verdict::Oom | Verdict::TooLarge | Verdict::Doubtful => Some(Observation::TooLarge),
            Verdict::TooSmall => Some(Observation::TooSmall),
            Verdict::Failed => None,
        }
    }

    /// For a doubt that only other trials could raise.
    pub(crate) fn put_in_doubt(&mut self, doubt: Doubt) {
        if self.outcome == Verdict::Fits {
            (self.outcome, self.doubt) = (Verdict::Doubtful, Some(doubt));
        }
    }
}

impl From<memfit_search::Doubt> for Doubt {
    fn from(doubt: memfit_search::Doubt) -> Self {
        if doubt == memfit_search::Doubt::NoStep { Self::NoStep } else { Self::PeakFell }
    }
}
