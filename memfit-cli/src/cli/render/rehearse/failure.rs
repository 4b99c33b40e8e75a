//! A rehearsal that ended with no verdict.

use memfit_track::Size;
use memfit_track::supervise::Stop;

use crate::cli::render::paragraphs::paragraphs;
use crate::cli::render::{BAD, paint, summary, words};
use crate::process::job::Tracked;

/// Why there is no verdict.
pub(crate) fn failure(tracked: &Tracked, notes: &[String]) -> String {
    let ending = tracked.results.ending().cloned().unwrap_or_default();
    let output = ending.stderr_tail.as_deref().or(tracked.results.exception());
    let says = |word| output.is_some_and(|text| text.to_lowercase().contains(word));
    let how = match tracked.stop {
        Some(Stop::TimeUp) => "hit --timeout".to_owned(),
        _ if ending.passed_limit_bytes.is_some() => "reached the limit on host memory".to_owned(),
        _ if ending.exit_code == Some(0) => "went on after one of its programs had failed".to_owned(),
        _ => summary::outcome(&tracked.results),
    };
    let advice = if tracked.stop == Some(Stop::TimeUp) {
        "If it is slow to start, raise --timeout. --verbose shows how far it gets.".to_owned()
    } else if ending.passed_limit_bytes.is_some() {
        limit_advice(ending.passed_limit_bytes)
    } else if let Some(advice) = refusal_advice(output) {
        advice.to_owned()
    } else if let Some(count) = output.and_then(cards_asked_for) {
        format!("The script asks for {count} cards. Rehearse it with --gpus {count}.")
    } else if says("invalid device ordinal") {
        "The script uses more cards than the rehearsal has. Give their number with --gpus.".to_owned()
    } else if notes.iter().any(|note| note.contains("only a real GPU computes")) {
        "--verbose shows all output. If the script works on a real GPU, it may rely on the computed values above."
            .to_owned()
    } else {
        "--verbose shows all output.".to_owned()
    };
    let mut remarks: Vec<_> = output.map(|text| ("Output", words::lines(text))).into_iter().collect();
    remarks.extend(notes.iter().map(|note| ("Note", words::cut(note))));
    remarks.push(("Try", advice));
    let headline = format!("{} no verdict, because the script {how}", paint(BAD.bold(), "error:"));
    [vec![headline], paragraphs(remarks)].concat().join("\n")
}

pub(in crate::cli::render) fn limit_advice(limit: Option<u64>) -> String {
    format!(
        "The rehearsal was ended at {} of this machine's RAM, which says nothing about the card. Give the script \
         less data, or raise --limit.",
        Size(limit)
    )
}

/// For a trial whose last words may be about a write that the protection refused.
pub(in crate::cli::render) fn refusal_advice(output: Option<&str>) -> Option<&'static str> {
    let output = output?.to_lowercase();
    ["read-only file system", "permission denied"].iter().any(|words| output.contains(words)).then_some(
        "If the script can write there without memfit, the protection of your files has refused it. If it sets \
         LD_PRELOAD, have it add to what is there. Otherwise work in a copy of your project with --protect none.",
    )
}

/// Lightning says "You requested gpu: [0, 1]".
fn cards_asked_for(output: &str) -> Option<u16> {
    let (cards, _) = output.split_once("You requested gpu: [")?.1.split_once(']')?;
    cards.split(',').filter_map(|card| card.trim().parse::<u16>().ok()).max()?.checked_add(1)
}
