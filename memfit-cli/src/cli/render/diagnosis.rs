//! Why a job died, and what to try.

use memfit_search::{Cause, Diagnosis, Remedy};
use memfit_track::printable;

use super::paragraphs::paragraphs;
use super::{size, words};
use crate::process::diagnose::Diagnosed;
use crate::slurm::EndedJob;

/// The cause of a failure and its remedies, each with its label.
pub(crate) fn cause(found: &Diagnosis) -> Vec<(&'static str, String)> {
    cause_in(found, None)
}

/// The same for a job that died in this stage.
pub(super) fn cause_in(found: &Diagnosis, stage: Option<&str>) -> Vec<(&'static str, String)> {
    let stage = stage.filter(|&name| found.cause != Cause::NotOom && !["(start)", "(other)"].contains(&name));
    let mut sentences = vec![found.reason.to_owned()];
    sentences.extend(found.held_by_others_bytes.map(|bytes| format!("They hold {}.", size(bytes))));
    sentences.extend(found.requested_bytes.map(|bytes| format!("The request was for {}.", size(bytes))));
    sentences.extend(stage.map(|name| format!("It died in {}.", printable(name, 60))));
    let remedies: Vec<String> = found.remedies.iter().map(|&remedy| worded(remedy, stage)).collect();
    let mut remarks = vec![("Cause", sentences.join(" "))];
    remarks.extend((!remedies.is_empty()).then(|| ("Try", remedies.join("\n"))));
    remarks
}

/// The training batch hardly matters in a trainer's other phases.
fn worded(remedy: Remedy, stage: Option<&str>) -> String {
    match (remedy, stage) {
        (Remedy::SmallerBatch, Some("validate" | "predict")) => {
            "Lower that loop's own batch, and gather no logits on the card. In transformers' Trainer, that is \
             per_device_eval_batch_size and eval_accumulation_steps.".to_owned()
        }
        (Remedy::SmallerBatch, Some("save")) => "Save less at once, as with save_only_model or a sharded checkpoint.".to_owned(),
        _ => remedy.to_string(),
    }
}

/// The cause by itself, with the line that decided, the file that has it, and Slurm's record.
pub(crate) fn diagnosis(diagnosed: &Diagnosed, has_several_logs: bool) -> String {
    let found = &diagnosed.diagnosis;
    let file = diagnosed.file.as_deref().filter(|_| has_several_logs || diagnosed.slurm.is_some());
    let quoted = [("Line", found.line.as_deref()), ("File", file)];
    let quoted = quoted.into_iter().filter_map(|(label, text)| Some((label, words::cut(text?))));
    let mut remarks = cause_in(found, diagnosed.stage.as_deref());
    remarks.splice(1..1, quoted.chain(diagnosed.slurm.as_ref().map(slurm_job)));
    paragraphs(remarks).join("\n")
}

fn slurm_job(job: &EndedJob) -> (&'static str, String) {
    let mut text = format!("Job {} ended as {}, with the exit code {}.", job.id, job.state, job.exit_code);
    text.extend(job.host_limit_bytes.map(|bytes| format!(" It was given {} of RAM.", size(bytes))));
    text.extend(
        job.host_peak_bytes.map(|bytes| format!(" The most that sacct saw in use was {}.", size(bytes))),
    );
    let files: Vec<_> =
        job.files.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy()).collect();
    text.extend((!files.is_empty()).then(|| format!(" Its output was read from {}.", files.join(" and "))));
    ("Slurm", text)
}
