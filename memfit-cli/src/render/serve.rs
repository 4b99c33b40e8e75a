//! What serving adds to an estimate, and the table of a model's GGUF files.

use memfit_estimate::{CacheLayers, Engine, Estimate, Serving, Verdict};

use super::words::quoted;
use super::{Align, BOLD, DIM, WARNING, labelled, paint, size, table};
use crate::commands::estimate::{Comparison, Row};
use crate::largest::Largest;

/// The longest context and the most sequences.
pub(super) fn limits(largest: &Largest, estimate: &Estimate, serving: &Serving) -> Vec<String> {
    let batch = estimate.job.batch;
    let at_most = if estimate.lower_bound { "at most " } else { "" };
    let amount = |safe: Option<u64>, max: Option<u64>, limit: Option<u64>, whose: &str| {
        Some(match (safe?, max?) {
            (_, 0) => "none".to_owned(),
            (safe, _) if Some(safe) == limit => format!("{safe}, {whose} limit"),
            (0, max) => format!("{at_most}{max}, and only with no headroom"),
            (safe, max) if safe < max => format!("{at_most}{safe}, or {max} with no headroom"),
            (safe, _) => format!("{at_most}{safe}"),
        })
    };
    let sequences = if batch == 1 { "1 sequence".to_owned() } else { format!("{batch} sequences") };
    let longest = amount(largest.recommended_seq, largest.max_seq, serving.context_limit, "the model's");
    let most = amount(largest.recommended_batch, largest.max_batch, serving.batch_limit, "the engine's");
    let lines = [
        longest.map(|text| format!("Longest context for {sequences}: {text}")),
        most.map(|text| match estimate.job.seq {
            Some(context) => format!("Most sequences of {context} tokens: {text}"),
            None => format!("Largest batch: {text}"),
        }),
    ];
    lines.into_iter().flatten().collect()
}

pub(super) fn facts(estimate: &Estimate, serving: &Serving) -> Vec<String> {
    let words = |label, text: &str| labelled(label, DIM, text.split(' '), " ");
    let kind = |layers: &CacheLayers| {
        let what = match (layers.kind.as_str(), layers.window) {
            ("chunked", Some(size)) => format!("that see a chunk of {size}"),
            (_, Some(size)) => format!("that see a window of {size}"),
            ("latent", _) => "of latent attention".to_owned(),
            ("state", _) => "with a state of fixed size".to_owned(),
            _ => "of full attention".to_owned(),
        };
        format!("{} in {} layers {what}", size(layers.cache_bytes), layers.count)
    };
    let flags = serving.engine_flags.join(" ").replace(" --", "\n--");
    let engine = estimate.job.engine.map(|engine| format!("{engine}:")).unwrap_or_default();
    let mut lines = labelled("Run", BOLD, [engine.as_str()].into_iter().chain(flags.lines()), " ");
    if estimate.job.engine != Some(Engine::Transformers) && estimate.verdict == Verdict::Fits {
        lines.extend(words("", "(as sized here; for more, raise --batch or --seq)"));
    }
    let kinds: Vec<String> = serving.layers.iter().map(kind).collect();
    lines.extend(if kinds.is_empty() {
        words("Cache", estimate.cache_bytes.map_or("not known", |_| "none"))
    } else {
        labelled("Cache", DIM, kinds.iter().map(String::as_str), ", ")
    });
    if let Some(pool) = serving.pool_bytes {
        lines.extend(words(
            "Pool",
            &format!("vLLM takes all that is left for its cache: {} with the headroom", size(pool)),
        ));
    }
    let mut weights = serving
        .file_bytes
        .map_or("counted from the config".to_owned(), |bytes| format!("{} in the files", size(bytes)));
    weights.extend(
        estimate.host_bytes.map(|bytes| format!(", of which {} of embeddings stay in host RAM", size(bytes))),
    );
    lines.extend(words("Weights", &weights));
    lines
}

pub(crate) fn variants(comparison: &Comparison) -> String {
    let Comparison { gpu, files, given, assumed, notes, .. } = comparison;
    let fitting = files.iter().filter(|row| row.verdict != Verdict::DoesNotFit).count();
    let headline = match gpu.capacity_bytes {
        Some(bytes) => format!(
            "{fitting} of {} files fit: {} has {}",
            files.len(),
            gpu.name.as_deref().unwrap_or("the card"),
            size(bytes)
        ),
        None => format!("{} files", files.len()),
    };
    // What all names start with says nothing about any.
    let names: Vec<&str> = files.iter().filter_map(|row| row.file.rsplit('/').next()).collect();
    let is_shared =
        |&end: &usize| names.len() > 1 && names.iter().all(|name| name.get(..end) == names[0].get(..end));
    let shared = names[0].match_indices(['-', '.']).map(|(place, _)| place + 1).rfind(is_shared).unwrap_or(0);
    let row = |(row, name): (&Row, &&str)| {
        let verdict = match row.verdict {
            _ if gpu.capacity_bytes.is_none() => "",
            Verdict::DoesNotFit => "does not fit",
            _ if row.lower_bound => "may fit",
            Verdict::Tight => "tight",
            _ => "fits",
        };
        let count = |count: Option<u64>| {
            count.filter(|&count| count > 0).map_or("-".to_owned(), |count| count.to_string())
        };
        let name = name[shared..].trim_end_matches(".gguf");
        let name = name.split_once("-00001-of-").map_or(name, |(start, _)| start);
        let weights = row.file_bytes.map(size).unwrap_or_default();
        [
            super::words::harmless(name),
            weights,
            size(row.required_bytes),
            verdict.to_owned(),
            count(row.largest.recommended_seq),
            count(row.largest.recommended_batch),
        ]
    };
    let columns = [
        ("file", Align::Left),
        ("weights", Align::Right),
        ("needs", Align::Right),
        ("", Align::Left),
        ("longest context", Align::Right),
        ("sequences", Align::Right),
    ];
    let mut lines = vec![
        paint(BOLD, headline),
        String::new(),
        table(columns, &files.iter().zip(&names).map(row).collect::<Vec<_>>()),
        String::new(),
    ];
    let example = &row((&files[fitting.saturating_sub(1)], &names[fitting.saturating_sub(1)]))[0];
    lines.extend(labelled(
        "For one",
        DIM,
        ["memfit estimate", &quoted([format!("{}:{example}", comparison.model)]), "and the same flags"]
            .into_iter(),
        " ",
    ));
    lines.extend(labelled("Given", DIM, given.iter().map(String::as_str), " "));
    lines.extend(labelled("Assumed", DIM, assumed.iter().map(String::as_str), ", "));
    lines.extend(notes.iter().flat_map(|note| labelled("Note", WARNING, note.split(' '), " ")));
    lines.join("\n")
}
