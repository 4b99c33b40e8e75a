//! Several GGUF files of one model: which fit, and with what context.

use anyhow::{Result, anyhow};
use memfit_estimate::{Budget, Gap, Gpu, Model, Verdict, Weights, estimate, required_bytes};
use serde::Serialize;

use super::{Answer, Args, status_of};
use crate::card::Card;
use crate::flags::in_terms_of_flags;
use crate::largest::{self, Largest};
use crate::render;
use crate::source::Variant;

#[derive(Serialize)]
pub(crate) struct Comparison {
    schema: u32,
    pub(crate) model: String,
    /// The best of any file.
    pub(crate) verdict: Verdict,
    pub(crate) gpu: Gpu,
    pub(crate) unreadable_gpu: Option<String>,
    /// The smallest first.
    pub(crate) files: Vec<Row>,
    pub(crate) given: Vec<String>,
    pub(crate) assumed: Vec<String>,
    pub(crate) notes: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Row {
    pub(crate) file: String,
    pub(crate) file_bytes: Option<u64>,
    pub(crate) verdict: Verdict,
    pub(crate) required_bytes: u64,
    pub(crate) lower_bound: bool,
    pub(crate) not_modelled: Vec<Gap>,
    cache_bytes: Option<u64>,
    #[serde(flatten)]
    pub(crate) largest: Largest,
}

pub(super) fn run(args: &Args, variants: Vec<Variant>) -> Result<Answer> {
    anyhow::ensure!(
        !args.quiet && !args.advise && args.sweep.is_none(),
        "--quiet, --advise and --sweep are for one file; give one, or add its type as in :Q4_K_M"
    );
    let card = args.card.card()?;
    let (budget, mut notes) = (args.card.budget_on(card.gpu.clone()), card.notes.clone());
    let (mut files, mut failures, mut settings) = (Vec::new(), Vec::new(), Vec::new());
    for Variant { file, model } in variants {
        match model.and_then(|model| row(args, file, &model, &budget, &card)) {
            Ok((row, own_settings, own_notes)) => {
                files.push(row);
                settings = own_settings;
                notes.extend(
                    own_notes
                        .iter()
                        .map(|note| in_terms_of_flags(note))
                        .filter(|note| !notes.contains(note))
                        .collect::<Vec<_>>(),
                );
            }
            Err(error) => failures.push(error),
        }
    }
    if files.is_empty() {
        return Err(failures.into_iter().next().unwrap_or_else(|| anyhow!("no GGUF file was found")));
    }
    notes.extend(
        failures.iter().map(|error| format!("Left out: {}", in_terms_of_flags(&format!("{error:#}")))),
    );
    files.sort_by_key(|row| row.file_bytes);
    let best_first = [Verdict::Fits, Verdict::Tight, Verdict::Unknown, Verdict::DoesNotFit];
    let verdict = best_first.into_iter().find(|&verdict| files.iter().any(|row| row.verdict == verdict));
    let verdict = verdict.unwrap_or(Verdict::NoCard);
    let [given, assumed] = super::given_and_assumed(&settings);
    let comparison = Comparison {
        schema: 1,
        model: args.model.display().to_string(),
        verdict,
        gpu: budget.gpu,
        unreadable_gpu: card.unreadable,
        files,
        given,
        assumed,
        notes,
    };
    let text =
        if args.json { serde_json::to_string_pretty(&comparison)? } else { render::variants(&comparison) };
    Ok(Answer { text, status: status_of(verdict) })
}

type Settings = Vec<(String, bool)>;

fn row(
    args: &Args,
    file: String,
    model: &Model,
    budget: &Budget,
    card: &Card,
) -> Result<(Row, Settings, Vec<String>)> {
    let got = estimate(model, &args.job.job_for(model), budget)?;
    let row = Row {
        file,
        file_bytes: model.weights().map(Weights::bytes),
        verdict: card.qualify(got.verdict),
        required_bytes: required_bytes(model, &got.job, budget)?,
        lower_bound: got.lower_bound,
        not_modelled: got.not_modelled.clone(),
        cache_bytes: got.cache_bytes,
        largest: largest::find(model, &got, budget),
    };
    let mut settings = args.job.settings(&got.job);
    settings.extend(args.card.settings(budget, got.overhead_bytes));
    Ok((row, settings, got.notes))
}
