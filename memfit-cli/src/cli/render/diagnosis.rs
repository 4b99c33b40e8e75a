//! Why a job died, and what to try.

use memfit_search::{Cause, Diagnosis};
use memfit_track::printable;

use super::paragraphs::paragraphs;
use super::{size, words};
use crate::process::diagnose::Diagnosed;
use crate::slurm::EndedJob;

/// The cause of a failure and its remedies, each with its label.
pub(crate) fn cause(found: &Diagnosis) -> Vec<(&'static str, String)> {
    let mut sentences = vec![found.reason.to_owned()];
    sentences.extend(found.held_by_others_bytes.map(|bytes| format!("They hold {}.", size(bytes))));
    sentences.extend(found.requested_bytes.map(|bytes| format!("The request was for {}.", size(bytes))));
    let remedies: Vec<String> = found.remedies.iter().map(ToString::to_string).collect();
    let mut remarks = vec![("Cause", sentences.join(" "))];
    remarks.extend((!remedies.is_empty()).then(|| ("Try", remedies.join("\n"))));
    remarks
}

/// The stage in which memory ran out. A trainer's phases have remedies of their own.
pub(super) fn stage(found: &Diagnosis, name: &str) -> Option<(&'static str, String)> {
    let advice = match (name, found.cause) {
        (_, Cause::NotOom) | ("(start)" | "(other)", _) => return None,
        ("validate" | "predict", _) => {
            " Lower that loop's own batch, such as per_device_eval_batch_size, and gather no logits in it. The training batch will hardly help."
        }
        ("save", Cause::HostOom | Cause::MaybeOom) => {
            " A checkpoint is copied to RAM as it is written, so the batch is not the cause."
        }
        _ => "",
    };
    Some(("Stage", format!("It died in {}.{advice}", printable(name, 60))))
}

/// The cause by itself, with the line that decided, the file that has it, and Slurm's record.
pub(crate) fn diagnosis(diagnosed: &Diagnosed, has_several_logs: bool) -> String {
    let found = &diagnosed.diagnosis;
    let file = diagnosed.file.as_deref().filter(|_| has_several_logs || diagnosed.slurm.is_some());
    let quoted = [("Line", found.line.as_deref()), ("File", file)];
    let quoted = quoted.into_iter().filter_map(|(label, text)| Some((label, words::cut(text?))));
    let stage = diagnosed.stage.as_ref().and_then(|name| stage(found, name));
    let mut remarks = cause(found);
    remarks.splice(1..1, stage.into_iter().chain(quoted).chain(diagnosed.slurm.as_ref().map(slurm_job)));
    paragraphs(remarks).join("\n")
}

fn slurm_job(job: &EndedJob) -> (&'static str, String) {
    let mut text = format!("Job {} ended as {}.", job.id, job.state);
    text.extend(job.host_limit_bytes.map(|bytes| format!(" It was given {} of RAM.", size(bytes))));
    text.extend(
        job.host_peak_bytes.map(|bytes| format!(" The most that sacct saw in use was {}.", size(bytes))),
    );
    let files: Vec<_> =
        job.files.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy()).collect();
    text.extend((!files.is_empty()).then(|| format!(" Its output was read from {}.", files.join(" and "))));
    ("Slurm", text)
}
