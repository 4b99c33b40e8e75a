//! A trial that is over.

use memfit_estimate::Verdict as Fit;
use memfit_search::{Diagnosis, Doubt, Observation, Peaks, Verdict};
use memfit_track::Results;
use serde::Serialize;

use crate::process::job;
use crate::process::rehearse::{self, Measured, Trace};

/// This is also its JSON.
#[derive(Serialize)]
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
    /// Why its rehearsal has no verdict.
    #[serde(skip)]
    pub(crate) unsettled: Option<rehearse::Doubt>,
    #[serde(skip)]
    pub(super) trace: Option<Trace>,
    /// What the search learns from it. `None` if the search cannot go on.
    #[serde(skip)]
    pub(super) observation: Option<Observation>,
}

impl Tried {
    /// Judges it again by what the rehearsal `measured`, if that came far enough.
    pub(super) fn rehearsed(self, measured: Option<Measured>, budget: Option<u64>) -> Self {
        let is_wrong_size = matches!(self.outcome, Verdict::TooLarge | Verdict::TooSmall);
        let measured = match measured {
            Some(measured) => measured,
            None if is_wrong_size => return self,
            // Whatever else ended it, even a lack of memory on this host, says nothing about the card.
            None => return Self { outcome: Verdict::Failed, observation: None, ..self },
        };
        let outcome = match (measured.verdict, &measured.doubt) {
            (Fit::DoesNotFit, _) => Verdict::Oom,
            _ if is_wrong_size || self.doubt == Some(Doubt::HiddenCrash) => return self,
            // The search itself weighs a trial that made no step.
            (Fit::Fits, _) | (_, Some(rehearse::Doubt::NoStep)) => Verdict::Fits,
            (_, None | Some(rehearse::Doubt::ThinMargin(_))) => Verdict::OverBudget,
            // No smaller batch would settle it.
            (_, Some(_)) => {
                return Self {
                    outcome: Verdict::Failed,
                    observation: None,
                    unsettled: measured.doubt,
                    ..self
                };
            }
        };
        // A rehearsal knows the need of a batch that is too large, too. A script's own cap can make it so.
        let need = Some(measured.card_bytes());
        let observation = match outcome == Verdict::Fits || need > budget {
            true => Observation::Ran { peaks: Peaks::new(need, None), steps: self.steps },
            false => Observation::TooLarge,
        };
        let not_reached = measured.not_reached.iter().map(|what| format!("Rehearsals did not reach {what}."));
        Self {
            outcome,
            doubt: None,
            gpu_peak_bytes: Some(measured.peak_allocated_bytes),
            diagnosis: None,
            notes: not_reached.chain(measured.notes).chain(job::notes(&self.results)).collect(),
            unsettled: measured.doubt.filter(|_| outcome != Verdict::Fits),
            trace: measured.trace,
            observation: Some(observation),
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
