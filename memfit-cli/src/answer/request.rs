//! What is asked.

use memfit_estimate::sleap::{Labels, Training};
use memfit_estimate::{Budget, Estimate, Field, Job, Model, Settings, SweepOver, Verdict};

/// A question about a model, a job and a card.
#[derive(Debug)]
#[non_exhaustive]
pub struct Request {
    /// The model.
    pub subject: Subject,
    /// What the user said about the job. All else takes its default, and is listed as assumed.
    pub settings: Settings,
    /// SLEAP's labels, for what neither the settings nor the config say.
    pub labels: Option<Labels>,
    /// The card, with its overhead and headroom.
    pub budget: Budget,
    /// Whether the budget stands in for a card that is there but cannot be read. The verdict is then unknown.
    pub is_card_unreadable: bool,
    /// The host's available RAM, which SLEAP's image cache is judged against.
    pub host_bytes: Option<u64>,
    /// What to find.
    pub wanted: Wanted,
}

impl Request {
    /// Asks for everything about a job with every default.
    pub fn new(subject: Subject, budget: Budget) -> Self {
        Self {
            subject,
            settings: Settings::default(),
            labels: None,
            budget,
            is_card_unreadable: false,
            host_bytes: None,
            wanted: Wanted::default(),
        }
    }
}

/// What a request is about.
#[derive(Debug)]
pub enum Subject {
    /// One model.
    Model(Box<Model>),
    /// A SLEAP training run, whose network depends on its settings.
    Sleap(Box<Training>),
    /// Several GGUF files of one model, to be compared.
    Files(Vec<ModelFile>),
}

impl From<Model> for Subject {
    fn from(model: Model) -> Self {
        Self::Model(Box::new(model))
    }
}

/// One of several GGUF files.
#[derive(Debug)]
pub struct ModelFile {
    /// Its name in its folder or repository.
    pub name: String,
    /// The arguments with which llama.cpp finds it and its projector.
    pub arguments: Vec<String>,
    /// The model in it, or why it could not be read.
    pub model: anyhow::Result<Model>,
}

/// What a request wants to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    /// The need, the verdict and the largest batch. A job that does not fit also gets advice and other cards.
    Everything {
        /// Whether to give advice even for a job that fits.
        advice: bool,
        /// A size to halve and double.
        sweep: Option<SweepOver>,
    },
    /// Only the largest batch.
    LargestBatch,
    /// Only what sleap-nn's own formula says.
    Formula,
}

impl Default for Wanted {
    fn default() -> Self {
        Self::Everything { advice: false, sweep: None }
    }
}

/// The part of a request that is the same for each of its models.
pub(super) struct Question {
    pub(super) settings: Settings,
    pub(super) budget: Budget,
    pub(super) is_card_unreadable: bool,
    pub(super) host_bytes: Option<u64>,
}

impl Question {
    pub(super) fn has_sleap_settings(&self) -> bool {
        self.settings.iter().any(|setting| Field::SLEAP.contains(&setting.field()))
    }

    pub(super) fn job(&self, model: &Model, sleap: Option<&Training>) -> Job {
        match sleap {
            Some(training) => training.job_with(&self.settings),
            None => self.settings.job_for(model),
        }
    }

    /// An estimate as it is reported. A card that cannot be read is not the same as none: the job may not fit it.
    pub(super) fn qualified(&self, estimate: &Estimate) -> Estimate {
        let mut estimate = estimate.clone();
        if self.is_card_unreadable {
            estimate.verdict = Verdict::Unknown;
        }
        estimate
    }
}
