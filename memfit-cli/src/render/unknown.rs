//! The verdict "unknown": what is known, what is missing, and how to settle it.

use std::io::IsTerminal;

use memfit_estimate::{Estimate, Gap};

use super::{WARNING, WIDTH, paint, words, wrap};

/// What is missing and how to settle it, as sentences.
pub(crate) fn open_question(
    estimate: &Estimate,
    unreadable: Option<&str>,
    settle: Option<&str>,
) -> Vec<String> {
    let sentences =
        [not_modelled(&estimate.not_modelled), unreadable.map(cannot_read), settle.map(to_settle)];
    sentences.into_iter().flatten().collect()
}

pub(super) fn not_modelled<'a>(gaps: impl IntoIterator<Item = &'a Gap>) -> Option<String> {
    let mut all: Vec<&str> = Vec::new();
    for gap in gaps {
        if !all.contains(&gap.what.as_str()) {
            all.push(&gap.what);
        }
    }
    (!all.is_empty()).then(|| words::harmless(&format!("Not modelled: {}.", all.join("; "))))
}

pub(super) fn cannot_read(why: &str) -> String {
    words::harmless(&format!("This machine's GPU cannot be read ({why})."))
}

pub(super) fn to_settle(command: &str) -> String {
    words::harmless(&format!("To settle it: {command}"))
}

/// A script or a log gets it all in its first line. A terminal gets it broken between words.
pub(super) fn headline(known: &str, open: &[String]) -> Vec<String> {
    let first = format!("{}: {known}.", paint(WARNING.bold(), "UNKNOWN"));
    if !std::io::stdout().is_terminal() {
        return vec![format!("{first} {}", open.join(" "))];
    }
    [first].into_iter().chain(lines(open)).collect()
}

/// A command stays whole, so that it can be copied.
pub(super) fn lines(open: &[String]) -> impl Iterator<Item = String> {
    open.iter().flat_map(|sentence| match sentence.ends_with('.') {
        true => wrap(sentence.split(' '), " ", WIDTH),
        false => vec![sentence.clone()],
    })
}
