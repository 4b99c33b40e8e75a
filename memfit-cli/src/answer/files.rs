//! Several GGUF files of one model: which fit, and with what context.

use anyhow::anyhow;
use memfit_estimate::{Error, Estimate, Estimator, Gpu, Inputs, Model, Note, Verdict, Weights};

use super::largest::{self, Largest};
use super::request::{ModelFile, Question};

/// The same job on each of several files.
#[derive(Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// The best verdict of any file.
    pub verdict: Verdict,
    /// The card.
    pub gpu: Gpu,
    /// At least one, and the smallest first.
    pub files: Vec<FileFindings>,
    /// Why each of the other files could not be read or estimated.
    pub left_out: Vec<anyhow::Error>,
    /// What was given and what was assumed.
    pub inputs: Inputs,
    /// The notes of all files, each once.
    pub notes: Vec<Note>,
}

/// What serving one file needs.
#[derive(Debug)]
#[non_exhaustive]
pub struct FileFindings {
    /// Its name in its folder or repository.
    pub name: String,
    /// The size of its tensors.
    pub file_bytes: Option<u64>,
    /// The size of card below which the job fails.
    pub required_bytes: u64,
    /// The most sequences and the longest context.
    pub largest: Largest,
    /// The verdict and the peaks.
    pub estimate: Estimate,
}

/// It fails only if every file does.
pub(super) fn compare(all: Vec<ModelFile>, question: &Question) -> anyhow::Result<Comparison> {
    let mut files = Vec::new();
    let mut left_out = Vec::new();
    for ModelFile { name, model } in all {
        match model.and_then(|model| Ok(find(name, &model, question)?)) {
            Ok(findings) => files.push(findings),
            Err(error) => left_out.push(error),
        }
    }
    files.sort_by_key(|file| file.file_bytes);
    let Some(first) = files.first() else {
        return Err(left_out.into_iter().next().unwrap_or_else(|| anyhow!("no GGUF file was found")));
    };

    let mut notes = Vec::new();
    for note in files.iter().flat_map(|file| &file.estimate.notes) {
        if !notes.contains(note) {
            notes.push(note.clone());
        }
    }
    let best_first = [Verdict::Fits, Verdict::Tight, Verdict::Unknown, Verdict::DoesNotFit];
    let best =
        best_first.into_iter().find(|&verdict| files.iter().any(|file| file.estimate.verdict == verdict));
    Ok(Comparison {
        verdict: best.unwrap_or(Verdict::NoCard),
        gpu: question.budget.gpu.clone(),
        inputs: Inputs::of(&first.estimate, &question.budget, &question.settings, None),
        files,
        left_out,
        notes,
    })
}

fn find(name: String, model: &Model, question: &Question) -> Result<FileFindings, Error> {
    let estimator = Estimator::new(model);
    let recorded = estimator.record(&question.job(model, None), &question.budget)?;
    let known = &recorded.estimate;
    Ok(FileFindings {
        name,
        file_bytes: model.weights().map(Weights::bytes),
        required_bytes: recorded.required_bytes()?,
        largest: largest::find(&estimator, known, &question.budget),
        estimate: question.qualified(known),
    })
}
