//! Several GGUF files of one model: which fit, and with what context.

use anyhow::anyhow;
use memfit_estimate::{Error, Estimate, Estimator, Gpu, Inputs, Model, Note, Split, Verdict, Weights};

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
    /// The arguments with which llama.cpp finds it and its projector.
    pub arguments: Vec<String>,
    /// The size of its tensors.
    pub file_bytes: Option<u64>,
    /// The size of card below which the job fails.
    pub required_bytes: u64,
    /// The most sequences and the longest context.
    pub largest: Largest,
    /// The verdict and the peaks.
    pub estimate: Estimate,
}

impl Comparison {
    /// The largest file that fits, since it is the most accurate. If none leaves the headroom, the largest that runs.
    pub fn best(&self) -> Option<&FileFindings> {
        let largest = |verdict| self.files.iter().rfind(|file| file.estimate.verdict == verdict);
        largest(Verdict::Fits).or_else(|| largest(Verdict::Tight))
    }

    /// For when none fits whole: the smallest file of 4 bits or more that can be split, or else the largest below.
    pub fn best_to_split(&self) -> Option<(&FileFindings, &Split)> {
        let has_4_bits =
            |(file, _): &(&FileFindings, &Split)| file.file_bytes >= Some(file.estimate.params / 2);
        let splits = || self.files.iter().filter_map(|file| Some((file, file.estimate.best_split()?)));
        splits().find(has_4_bits).or_else(|| splits().next_back())
    }
}

/// It fails only if every file does.
pub(super) fn compare(all: Vec<ModelFile>, question: &Question) -> anyhow::Result<Comparison> {
    let mut files = Vec::new();
    let mut left_out = Vec::new();
    for ModelFile { name, arguments, model } in all {
        match model.and_then(|model| Ok(find(name, arguments, &model, question)?)) {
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

fn find(
    name: String,
    arguments: Vec<String>,
    model: &Model,
    question: &Question,
) -> Result<FileFindings, Error> {
    let estimator = Estimator::new(model);
    let recorded = estimator.record(&question.job(model, None), &question.budget)?;
    let known = &recorded.estimate;
    Ok(FileFindings {
        name,
        arguments,
        file_bytes: model.weights().map(Weights::bytes),
        required_bytes: recorded.required_bytes()?,
        largest: largest::find(&estimator, known, &question.budget),
        estimate: question.qualified(known),
    })
}
