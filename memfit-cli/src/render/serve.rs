//! What serving adds to an estimate, and the table of a model's GGUF files.

use memfit_estimate::{CacheLayers, Engine, Estimate, Serving, Verdict};

use super::peak::verdict_word;
use super::words::quoted;
use super::{Align, BOLD, DIM, WARNING, labelled, paint, size, table, unknown};
use crate::commands::estimate::{Comparison, Row};
use crate::largest::Largest;

/// How large a batch or a context can be. `limit` is the most that its owner, such as "the model's", allows.
pub(super) fn amount([safe, max, at_most]: [Option<u64>; 3], limit: Option<(u64, &str)>) -> Option<String> {
    let Some((safe, max)) = safe.zip(max) else {
        return at_most.map(|most| format!("unknown, and no more than {most}"));
    };
    Some(match (safe, max, limit) {
        (_, 0, _) => "none".to_owned(),
        (_, _, Some((limit, whose))) if safe == limit => format!("{safe}, {whose} limit"),
        (0, _, _) => format!("{max}, and only with no headroom"),
        _ if safe < max => format!("{safe}, or {max} with no headroom"),
        _ => safe.to_string(),
    })
}

/// The longest context and the most sequences.
pub(super) fn limits(largest: &Largest, estimate: &Estimate, serving: &Serving) -> Vec<String> {
    let batch = estimate.job.batch;
    let sequences = if batch == 1 { "1 sequence".to_owned() } else { format!("{batch} sequences") };
    let longest = amount(
        [largest.recommended_seq, largest.max_seq, largest.seq_at_most],
        serving.context_limit.zip(Some("the model's")),
    );
    let most = amount(
        [largest.recommended_batch, largest.max_batch, largest.batch_at_most],
        serving.batch_limit.zip(Some("the engine's")),
    );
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
    let fitting = files.iter().filter(|row| row.verdict.runs()).count();
    let open = files.iter().filter(|row| row.verdict == Verdict::Unknown).count();
    let known = match gpu.capacity_bytes {
        Some(bytes) => {
            let (all, name) = (files.len(), gpu.name.as_deref().unwrap_or("the card"));
            let counts = match (fitting, open) {
                (_, 0) => format!("{fitting} of {all} files fit"),
                (0, _) => format!("{open} of {all} files may fit"),
                _ => format!("{fitting} of {all} files fit, and {open} more may"),
            };
            format!("{counts}: {name} has {}", size(bytes))
        }
        None => format!("{} files", files.len()),
    };
    let missing = unknown::not_modelled(files.iter().flat_map(|row| &row.not_modelled));
    let settle = match missing {
        Some(_) => "memfit track -- llama-server -m MODEL.gguf".to_owned(),
        None => format!("memfit estimate {} --gpu NAME", quoted([&comparison.model])),
    };
    let mut why: Vec<String> =
        missing.into_iter().chain(comparison.unreadable_gpu.as_deref().map(unknown::cannot_read)).collect();
    why.extend((open > 0).then(|| unknown::to_settle(&settle)));
    let headline = match comparison.verdict {
        Verdict::Unknown => unknown::headline(&known, &why),
        _ => [paint(BOLD, known)].into_iter().chain(unknown::lines(&why)).collect(),
    };
    // What all names start with says nothing about any.
    let names: Vec<&str> = files.iter().filter_map(|row| row.file.rsplit('/').next()).collect();
    let is_shared =
        |&end: &usize| names.len() > 1 && names.iter().all(|name| name.get(..end) == names[0].get(..end));
    let shared = names[0].match_indices(['-', '.']).map(|(place, _)| place + 1).rfind(is_shared).unwrap_or(0);
    let row = |(row, name): (&Row, &&str)| {
        let count = |count: Option<u64>| {
            count.filter(|&count| count > 0).map_or("-".to_owned(), |count| count.to_string())
        };
        let name = name[shared..].trim_end_matches(".gguf");
        let name = name.split_once("-00001-of-").map_or(name, |(start, _)| start);
        let weights = row.file_bytes.map(size).unwrap_or_default();
        [
            super::words::harmless(name),
            weights,
            format!("{}{}", if row.lower_bound { "≥ " } else { "" }, size(row.required_bytes)),
            verdict_word(row.verdict).to_owned(),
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
        headline.join("\n"),
        String::new(),
        table(columns, &files.iter().zip(&names).map(row).collect::<Vec<_>>()),
        String::new(),
    ];
    let largest = if fitting > 0 { fitting } else { open }.saturating_sub(1);
    let example = &row((&files[largest], &names[largest]))[0];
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
