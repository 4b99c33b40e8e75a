//! The JSON of `memfit estimate`: the findings, with their settings written as flags.

use memfit_estimate::{Advice, Change, Gap, Gpu, Split, Trainer, Verdict};
use serde::Serialize;

use super::context::Context;
use super::{files, launch, settle, trainer};
use crate::answer::{Comparison, FileFindings, JobFindings, Largest};
use crate::card::Device;
use crate::cli::naming::{self, AsFlags};
use crate::source::Source;

#[derive(Serialize)]
struct JobJson<'a> {
    model: ModelJson<'a>,
    trainer: Option<Trainer>,
    device: Option<&'a Device>,
    unreadable_gpu: Option<&'a str>,
    settle_with: Option<String>,
    /// What starts the server, one word each.
    command: Option<Vec<String>>,
    advice: Option<Vec<AdviceJson>>,
    assumed: Vec<String>,
    #[serde(flatten)]
    findings: &'a JobFindings,
}

#[derive(Serialize)]
struct ModelJson<'a> {
    name: &'a str,
    family: &'a str,
    source: Source,
}

#[derive(Serialize)]
struct AdviceJson {
    /// One word each, as a program's arguments are.
    flags: Vec<String>,
    /// The same as lines of a trainer's config.
    config_lines: Option<Vec<String>>,
    costs: Vec<&'static str>,
    verdict: Verdict,
    peak_allocated_bytes: u64,
    saving_bytes: u64,
}

impl AdviceJson {
    fn new(advice: &Advice, findings: &JobFindings, context: &Context) -> Self {
        let before = &findings.estimate.job;
        let mut settings = advice.settings(before);
        let config_lines =
            context.trainer.as_ref().map(|trainer| trainer.config.lines_to_set(&settings, before));
        let config_lines =
            config_lines.or(findings.sleap.as_ref().map(|sleap| sleap.training.overrides(&settings)));
        settings.retain(|setting| naming::has_flag(setting.field()));
        let flags = naming::flags(&settings);
        Self {
            flags: flags.iter().flat_map(|flag| flag.split(' ')).map(str::to_owned).collect(),
            config_lines,
            costs: advice.changes.iter().map(Change::cost).collect(),
            verdict: advice.verdict,
            peak_allocated_bytes: advice.peak_allocated_bytes,
            saving_bytes: advice.saving_bytes,
        }
    }
}

pub(crate) fn estimate_json(findings: &JobFindings, context: &Context) -> serde_json::Result<String> {
    let advice_json =
        |all: &Vec<Advice>| all.iter().map(|advice| AdviceJson::new(advice, findings, context)).collect();
    serde_json::to_string_pretty(&JobJson {
        model: ModelJson { name: &context.model, family: &findings.family, source: context.source },
        trainer: findings.estimate.job.trainer,
        device: context.card.device.as_ref(),
        unreadable_gpu: context.card.unreadable.as_deref(),
        settle_with: settle::command(&findings.estimate, &context.gguf_arguments, context),
        command: launch::command(&findings.estimate, &context.gguf_arguments, context),
        advice: findings.advice.as_ref().map(advice_json),
        assumed: naming::assumptions(&trainer::own_inputs(&findings.inputs, context).assumed, context),
        findings,
    })
}

#[derive(Serialize)]
struct ComparisonJson<'a> {
    schema: u32,
    model: &'a str,
    verdict: Verdict,
    gpu: &'a Gpu,
    unreadable_gpu: Option<&'a str>,
    /// The largest file that fits whole.
    best: Option<&'a str>,
    /// What starts that one, or else one that is split.
    command: Option<Vec<String>>,
    files: Vec<FileJson<'a>>,
    given: Vec<String>,
    assumed: Vec<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct FileJson<'a> {
    file: &'a str,
    file_bytes: Option<u64>,
    verdict: Verdict,
    required_bytes: u64,
    lower_bound: bool,
    not_modelled: &'a [Gap],
    cache_bytes: Option<u64>,
    host_bytes: Option<u64>,
    best_split: Option<&'a Split>,
    #[serde(flatten)]
    largest: Largest,
}

impl<'a> FileJson<'a> {
    fn new(findings: &'a FileFindings) -> Self {
        let estimate = &findings.estimate;
        Self {
            file: &findings.name,
            file_bytes: findings.file_bytes,
            verdict: estimate.verdict,
            required_bytes: findings.required_bytes,
            lower_bound: estimate.lower_bound,
            not_modelled: &estimate.not_modelled,
            cache_bytes: estimate.cache_bytes,
            host_bytes: estimate.host_bytes,
            best_split: estimate.best_split(),
            largest: findings.largest,
        }
    }
}

pub(crate) fn comparison_json(comparison: &Comparison, context: &Context) -> serde_json::Result<String> {
    serde_json::to_string_pretty(&ComparisonJson {
        schema: 1,
        model: &context.model,
        verdict: comparison.verdict,
        gpu: &comparison.gpu,
        unreadable_gpu: context.card.unreadable.as_deref(),
        best: comparison.best().map(|file| file.name.as_str()),
        command: files::choice(comparison).map(|(_, command)| command),
        files: comparison.files.iter().map(FileJson::new).collect(),
        given: naming::flags(&comparison.inputs.given),
        assumed: naming::assumptions(&comparison.inputs.assumed, context),
        notes: comparison.notes.iter().map(|note| note.message().worded(&AsFlags)).collect(),
    })
}
