//! Why a job died, and what to try.

use memfit_search::Diagnosis;

use super::paragraphs::paragraphs;
use super::{size, words};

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

/// The same by itself, with the line that decided and the file that has it.
pub(crate) fn diagnosis(found: &Diagnosis, file: Option<&str>) -> String {
    let mut remarks = cause(found);
    let evidence = [("Line", found.line.as_deref()), ("File", file)];
    remarks.splice(1..1, evidence.into_iter().filter_map(|(label, text)| Some((label, words::cut(text?)))));
    paragraphs(remarks).join("\n")
}
