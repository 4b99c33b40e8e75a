//! Answers a question about a model, a job and a card. It knows no flags, terminal, files or network.
//!
//! ```
//! use memfit_cli::answer::{Findings, Request, Subject, answer};
//! use memfit_estimate::{Budget, Gpu, Model, Setting, Verdict};
//!
//! let mut request = Request::new(Subject::from(Model::builtin("gpt2")?), Budget::new(Gpu::named("t4")?));
//! request.settings.set(Setting::Batch(64));
//! let Findings::Job(found) = answer(request)? else { panic!("one model was asked about") };
//! assert_eq!(found.estimate.verdict, Verdict::DoesNotFit);
//! assert!(found.advice.is_some_and(|advice| !advice.is_empty()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod files;
mod job;
mod largest;
mod request;
mod sizes;

use memfit_estimate::Estimate;
use memfit_estimate::sleap::Formula;

pub use self::files::{Comparison, FileFindings};
pub use self::job::{JobFindings, OtherLoop, Sleap};
pub use self::largest::{Largest, Limits};
use self::request::Question;
pub use self::request::{ModelFile, Request, Subject, Wanted};

/// The answer to a [`Request`].
#[derive(Debug)]
pub enum Findings {
    /// All about one job.
    Job(Box<JobFindings>),
    /// For [`Wanted::LargestBatch`]. The estimate says why a batch may be unknown.
    LargestBatch(Limits, Box<Estimate>),
    /// For [`Wanted::Formula`].
    Formula(Formula),
    /// For [`Subject::Files`].
    Files(Box<Comparison>),
}

/// Why there are no findings.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The model, the job or the card cannot be estimated.
    #[error(transparent)]
    Estimate(#[from] memfit_estimate::Error),
    /// SLEAP's settings, labels or formula came with another kind of model.
    #[error("SLEAP's settings need a SLEAP model: sleap:BACKBONE, a training config or a .slp file")]
    NotSleap,
    /// Several files are only compared.
    #[error("advice, a sweep and the batch alone are for one file; give one, or add its type as in :Q4_K_M")]
    SeveralFiles,
    /// None of several files could be estimated. This is why the first could not.
    #[error(transparent)]
    NoUsableFile(anyhow::Error),
}

/// Finds all that `request` wants. The same request always gets the same findings.
///
/// # Errors
/// If its settings are out of range, or contradict each other or its subject.
pub fn answer(request: Request) -> Result<Findings, Error> {
    let Request { subject, settings, labels, budget, is_card_unreadable, host_bytes, wanted } = request;
    let question = Question { settings, budget, is_card_unreadable, host_bytes };
    let is_about_sleap = question.has_sleap_settings() || labels.is_some() || wanted == Wanted::Formula;

    let (model, training) = match subject {
        Subject::Model(_) | Subject::Files(_) if is_about_sleap => return Err(Error::NotSleap),
        Subject::Files(_) if wanted != Wanted::default() => return Err(Error::SeveralFiles),
        Subject::Files(files) => {
            let comparison = files::compare(files, &question).map_err(Error::NoUsableFile)?;
            return Ok(Findings::Files(Box::new(comparison)));
        }
        Subject::Model(model) => (*model, None),
        Subject::Sleap(training) => {
            // Settings overrule the config, and the config overrules the labels.
            let mut training = training.with(&question.settings);
            if let Some(labels) = &labels {
                training = training.with_labels(labels);
            }
            if wanted == Wanted::Formula {
                return Ok(Findings::Formula(training.formula(host_bytes)?));
            }
            (training.model()?, Some(training))
        }
    };
    let sleap = training.as_ref();
    Ok(match wanted {
        Wanted::Everything { advice, sweep } => {
            Findings::Job(Box::new(job::everything(&model, sleap, &question, advice, sweep)?))
        }
        Wanted::LargestBatch => {
            let (batch, estimate) = job::largest_batch(&model, sleap, &question)?;
            Findings::LargestBatch(batch, Box::new(estimate))
        }
        Wanted::Formula => return Err(Error::NotSleap),
    })
}
