//! The table of a model's GGUF files.

use memfit_estimate::{Engine, Estimate, Verdict};

use super::context::Context;
use super::facts::inputs_and_notes;
use super::peak::verdict_word;
use super::table::{Align, table};
use super::words::harmless;
use super::{BOLD, DIM, WIDTH, labelled, launch, paint, serve, settle, size, unknown, wrap};
use crate::answer::{Comparison, FileFindings};
use crate::shell::quoted;

const COLUMNS: [(&str, Align); 6] = [
    ("file", Align::Left),
    ("weights", Align::Right),
    ("needs", Align::Right),
    ("", Align::Left),
    ("longest context", Align::Right),
    ("sequences", Align::Right),
];

pub(crate) fn comparison(comparison: &Comparison, context: &Context) -> String {
    let files = &comparison.files;
    let names = short_names(files);
    let rows: Vec<_> = files.iter().zip(&names).map(|(file, name)| row(file, name)).collect();

    let mut lines = headline(comparison, context);
    let place = |file: &FileFindings| files.iter().position(|own| own.name == file.name).unwrap_or(0);
    let choice = choice(comparison);
    if let Some(&(file, _)) = choice.as_ref() {
        let name = &names[place(file)];
        let llama_cpp = file.estimate.llama_cpp();
        let sentence = match (file.estimate.best_split().zip(llama_cpp), file.estimate.verdict.runs()) {
            (Some((split, llama_cpp)), false) => {
                format!(
                    "{name} runs with a part of it in RAM. {}",
                    serve::split_sentence(split, llama_cpp, &file.estimate)
                )
            }
            _ => format!("The best that fits: {name}"),
        };
        lines.extend(wrap(sentence.split(' '), " ", WIDTH));
    }
    lines.extend([String::new(), table(COLUMNS, &rows), String::new()]);
    lines.extend(choice.iter().flat_map(|(_, command)| launch::lines(command)));
    let projector = |file: &FileFindings| file.estimate.llama_cpp()?.projector_bytes;
    if let Some(bytes) = files.iter().filter_map(projector).max() {
        let text =
            format!("Each need includes the projector's {}; to leave it out, add --text-only", size(bytes));
        lines.extend(labelled("Images", DIM, text.split(' '), " "));
    }
    let may_fit = || files.iter().rposition(|file| file.estimate.verdict == Verdict::Unknown);
    let example = choice.map(|(file, _)| place(file)).or_else(may_fit);
    let one_file = quoted([format!("{}:{}", context.model, names[example.unwrap_or(0)])]);
    lines.extend(labelled(
        "For one",
        DIM,
        ["memfit estimate", &one_file, "and the same flags"].into_iter(),
        " ",
    ));
    lines.extend(inputs_and_notes(&comparison.inputs, &comparison.notes, context));
    lines.join("\n")
}

/// The file to run, and its command: the best that fits whole, or else one that is split.
pub(super) fn choice(comparison: &Comparison) -> Option<(&FileFindings, Vec<String>)> {
    let whole =
        comparison.best().and_then(|file| Some((file, &file.estimate.serving.as_ref()?.engine_flags)));
    let (file, flags) =
        whole.or_else(|| comparison.best_to_split().map(|(file, split)| (file, &split.engine_flags)))?;
    (file.estimate.job.engine == Some(Engine::LlamaCpp))
        .then(|| (file, launch::llama_server(&file.arguments, flags)))
}

fn headline(comparison: &Comparison, context: &Context) -> Vec<String> {
    let estimates: Vec<&Estimate> = comparison.files.iter().map(|file| &file.estimate).collect();
    let all = estimates.len();
    let fitting = estimates.iter().filter(|estimate| estimate.verdict.runs()).count();
    let open: Vec<_> = estimates.iter().filter(|estimate| estimate.verdict == Verdict::Unknown).collect();
    let known = match comparison.gpu.capacity_bytes {
        Some(bytes) => {
            let counts = match (fitting, open.len()) {
                (_, 0) => format!("{fitting} of {all} files fit"),
                (0, open) => format!("{open} of {all} files may fit"),
                (_, open) => format!("{fitting} of {all} files fit, and {open} more may"),
            };
            format!("{counts}: {} has {}", comparison.gpu.name.as_deref().unwrap_or("the card"), size(bytes))
        }
        None => format!("{all} files"),
    };

    let known = match comparison.left_out.len() {
        0 => known,
        count => format!("{known} ({count} more left out, as the notes say)"),
    };

    let mut why = settle::what_is_missing(&estimates, &context.card);
    let first_open = comparison.files.iter().find(|file| file.estimate.verdict == Verdict::Unknown);
    let command = first_open.and_then(|file| settle::command(&file.estimate, &file.arguments, context));
    why.extend(command.as_deref().map(unknown::to_settle));
    if comparison.verdict == Verdict::Unknown {
        return unknown::headline(&known, &why);
    }
    [paint(BOLD, known)].into_iter().chain(unknown::lines(&why)).collect()
}

/// The files' names without the words that they all start with, such as `Q4_K_M`.
fn short_names(files: &[FileFindings]) -> Vec<String> {
    let names: Vec<&str> = files.iter().filter_map(|file| file.name.rsplit('/').next()).collect();
    let is_shared =
        |&end: &usize| names.len() > 1 && names.iter().all(|name| name.get(..end) == names[0].get(..end));
    let mut word_ends = names[0].match_indices(['-', '.']).map(|(place, _)| place + 1);
    let shared = word_ends.rfind(is_shared).unwrap_or(0);
    let shorten = |name: &&str| {
        let name = name[shared..].trim_end_matches(".gguf");
        harmless(name.split_once("-00001-of-").map_or(name, |(start, _)| start))
    };
    names.iter().map(shorten).collect()
}

fn row(file: &FileFindings, name: &str) -> [String; 6] {
    let count = |count: Option<u64>| match count {
        None | Some(0) => "-".to_owned(),
        Some(count) => count.to_string(),
    };
    let at_least = if file.estimate.lower_bound { "≥ " } else { "" };
    [
        name.to_owned(),
        file.file_bytes.map(size).unwrap_or_default(),
        format!("{at_least}{}", size(file.required_bytes)),
        verdict_word(file.estimate.verdict).to_owned(),
        count(file.largest.seq.recommended),
        count(file.largest.batch.recommended),
    ]
}
