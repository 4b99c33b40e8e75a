//! The verdict "unknown": what is known, what is missing, and how to settle it.

use std::io::IsTerminal;

use memfit_estimate::{Effect, Gap};

use super::{WARNING, WIDTH, paint, words, wrap};

pub(super) fn not_modelled<'a>(gaps: impl IntoIterator<Item = &'a Gap>) -> Option<String> {
    let mut all: Vec<String> = Vec::new();
    for gap in gaps {
        let words = format!("{}{}", gap.what, which_way(gap));
        if !all.contains(&words) {
            all.push(words);
        }
    }
    (!all.is_empty()).then(|| words::harmless(&format!("Not modelled: {}.", all.join("; "))))
}

/// What a config's key does to the figure. Other gaps say that in the headline.
fn which_way(gap: &Gap) -> &'static str {
    match (gap.effect, gap.has_room) {
        _ if gap.key.is_none() => "",
        (Effect::Less, _) => " (needs less)",
        (Effect::More, false) => " (needs more)",
        (Effect::More, true) => " (needs more, but there is room for it)",
        (_, false) => " (may need more or less)",
        (_, true) => " (may need more or less, but there is room for it)",
    }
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
