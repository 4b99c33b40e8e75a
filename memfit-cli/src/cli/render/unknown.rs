//! The verdict "unknown": what is known, what is missing, and how to settle it.

use std::io::IsTerminal;

use memfit_estimate::Gap;

use super::{WARNING, WIDTH, paint, words, wrap};

pub(super) fn not_modelled<'a>(gaps: impl IntoIterator<Item = &'a Gap>) -> Option<String> {
    let mut all: Vec<String> = Vec::new();
    for gap in gaps {
        if !all.contains(&gap.what.to_string()) {
            all.push(gap.what.to_string());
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
