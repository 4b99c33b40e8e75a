//! A trial that is over.

use memfit_search::{Diagnosis, Doubt, Observation, Peaks, Verdict};
use memfit_track::Results;
use serde::Serialize;

use crate::process::job;
use crate::process::rehearse::Measured;

/// This is also its JSON.
#[derive(Clone, Serialize)]
pub(crate) struct Tried {
    pub(crate) batch: u64,
    pub(crate) outcome: Verdict,
    pub(crate) doubt: Option<Doubt>,
    /// Its optimizer steps, if it has a PyTorch optimizer.
    pub(crate) steps: Option<u64>,
    pub(crate) gpu_peak_bytes: Option<u64>,
    pub(crate) host_peak_bytes: Option<u64>,
    pub(crate) seconds: f64,
    pub(crate) timed_out: bool,
    pub(crate) diagnosis: Option<Diagnosis>,
    pub(crate) notes: Vec<String>,
    /// The line of its output that raised the doubt.
    #[serde(skip)]
    pub(crate) doubtful_line: Option<String>,
    /// The last lines of its output.
    #[serde(skip)]
    pub(crate) tail: Option<String>,
    #[serde(skip)]
    pub(crate) results: Results,
    /// What the search learns from it. `None` if the search cannot go on.
    #[serde(skip)]
    pub(super) observation: Option<Observation>,
}

impl Tried {
    /// Judges it again by what the rehearsal `measured`, if that came far enough.
    pub(super) fn rehearsed(self, measured: Option<Measured>) -> Self {
        let is_wrong_size = matches!(self.outcome, Verdict::TooLarge | Verdict::TooSmall);
        let measured = match measured {
            Some(measured) => measured,
            None if is_wrong_size => return self,
            // Whatever else ended it, even a lack of memory on this host, says nothing about the card.
            None => return Self { outcome: Verdict::Failed, observation: None, ..self },
        };
        let outcome = match measured.verdict {
            memfit_estimate::Verdict::DoesNotFit => Verdict::Oom,
            _ if is_wrong_size || self.doubt == Some(Doubt::HiddenCrash) => return self,
            memfit_estimate::Verdict::Fits => Verdict::Fits,
            _ => Verdict::OverBudget,
        };
        // A rehearsal knows the need of a batch that is too large, too.
        let peaks = Peaks::new(Some(measured.allocator_bytes), None);
        Self {
            outcome,
            doubt: None,
            gpu_peak_bytes: Some(measured.peak_allocated_bytes),
            diagnosis: None,
            notes: [measured.notes, job::notes(&self.results)].concat(),
            observation: Some(Observation::Ran { peaks, steps: self.steps }),
            ..self
        }
    }

    /// For a doubt that only other trials could raise.
    pub(super) fn put_in_doubt(&mut self, doubt: Option<Doubt>) {
        if doubt.is_some() && self.outcome == Verdict::Fits {
            self.outcome = Verdict::Doubtful;
            self.doubt = doubt;
        }
    }
}
