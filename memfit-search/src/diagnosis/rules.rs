//! What the two tables make of one line.

use std::sync::LazyLock;

use super::clues::Clues;
use super::names::without_names;
use super::table::{Reader, Rule};
use super::verdict::Cause;

/// What a line says of the cause. `data/rules.txt` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    Harmless,
    Chained,
    /// Of any cause but [`Cause::NotOom`].
    Oom(Cause),
    TooLarge,
    TooSmall,
    Stopped,
    Killed,
    BusError,
    Poisoned,
    Unrelated,
    OtherError,
}

const MEANINGS: &[(&str, Meaning)] = &[
    ("harmless", Meaning::Harmless),
    ("chained", Meaning::Chained),
    ("gpu", Meaning::Oom(Cause::GpuOom)),
    ("host", Meaning::Oom(Cause::HostOom)),
    ("shm", Meaning::Oom(Cause::ShmExhausted)),
    ("maybe", Meaning::Oom(Cause::MaybeOom)),
    ("too large", Meaning::TooLarge),
    ("too small", Meaning::TooSmall),
    ("stopped", Meaning::Stopped),
    ("killed", Meaning::Killed),
    ("bus error", Meaning::BusError),
    ("poisoned", Meaning::Poisoned),
    ("unrelated", Meaning::Unrelated),
    ("other error", Meaning::OtherError),
];

/// What else a line shows. It can give any number of these, and `data/hints.txt` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hint {
    CarriesOn,
    WorksAround,
    Recovery,
    AllocatorWarning,
    NamesMemory,
    Effect,
    OnCpu,
    OnGpu,
    Traceback,
    TopLevel,
    Ended,
    LoadingBar,
    LoadingNews,
    Loading,
    LoadFailed,
    Unpickling,
    NewContext,
    WithinLimit,
    Batch,
    Optimizer,
    Predictions,
    WholeData,
    NoRoomForCache,
    CardTaken,
    PageFile,
    Vllm,
    Sglang,
    Tgi,
    Ollama,
    LlamaCpp,
    Jax,
    TensorFlow,
}

const HINTS: &[(&str, Hint)] = &[
    ("carries on", Hint::CarriesOn),
    ("works around", Hint::WorksAround),
    ("recovery", Hint::Recovery),
    ("allocator warning", Hint::AllocatorWarning),
    ("names memory", Hint::NamesMemory),
    ("effect", Hint::Effect),
    ("on cpu", Hint::OnCpu),
    ("on gpu", Hint::OnGpu),
    ("traceback", Hint::Traceback),
    ("top level", Hint::TopLevel),
    ("ended", Hint::Ended),
    ("loading bar", Hint::LoadingBar),
    ("loading news", Hint::LoadingNews),
    ("loading", Hint::Loading),
    ("load failed", Hint::LoadFailed),
    ("unpickling", Hint::Unpickling),
    ("new context", Hint::NewContext),
    ("within limit", Hint::WithinLimit),
    ("batch", Hint::Batch),
    ("optimizer", Hint::Optimizer),
    ("predictions", Hint::Predictions),
    ("whole data", Hint::WholeData),
    ("no room for cache", Hint::NoRoomForCache),
    ("card taken", Hint::CardTaken),
    ("page file", Hint::PageFile),
    ("vllm", Hint::Vllm),
    ("sglang", Hint::Sglang),
    ("tgi", Hint::Tgi),
    ("ollama", Hint::Ollama),
    ("llama.cpp", Hint::LlamaCpp),
    ("jax", Hint::Jax),
    ("tensorflow", Hint::TensorFlow),
];

struct Tables {
    meanings: Vec<(Meaning, Rule)>,
    hints: Vec<(Hint, Rule)>,
    clues: Clues,
}

static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    let mut reader = Reader::default();
    let meanings = by_heading(MEANINGS, reader.read(include_str!("../../data/rules.txt")));
    let hints = by_heading(HINTS, reader.read(include_str!("../../data/hints.txt")));
    Tables { meanings, hints, clues: Clues::new(&reader.clues) }
});

fn by_heading<T: Copy>(headings: &[(&str, T)], rules: Vec<(&str, Rule)>) -> Vec<(T, Rule)> {
    let value = |heading| headings.iter().find(|(name, _)| *name == heading).expect("the heading is known").1;
    rules.into_iter().map(|(heading, rule)| (value(heading), rule)).collect()
}

/// Where the first clue of any rule starts, in lower-case text.
pub(super) fn find_clue(lower: &[u8]) -> Option<usize> {
    TABLES.clues.find(lower)
}

/// A line of a log, without its colour codes.
pub(super) struct Line<'a> {
    pub(super) text: &'a str,
    pub(super) lower: String,
    /// Where it starts and ends in the log.
    pub(super) start: u64,
    pub(super) end: u64,
    has_clue: Vec<bool>,
}

impl<'a> Line<'a> {
    pub(super) fn new(text: &'a str, start: u64, end: u64) -> Self {
        let lower = text.to_ascii_lowercase();
        Self { text, has_clue: TABLES.clues.present_in(lower.as_bytes()), lower, start, end }
    }

    pub(super) fn meaning(&self) -> Option<Meaning> {
        // Few lines mean anything, so only those are searched for names.
        let meaning = self.meaning_of_words()?;
        match without_names(&self.lower) {
            Some(rest) => Line::new(&rest, self.start, self.end).meaning_of_words(),
            None => Some(meaning),
        }
    }

    fn meaning_of_words(&self) -> Option<Meaning> {
        let first = |is_general| {
            let mut rules = TABLES.meanings.iter().filter(|(_, rule)| rule.is_general() == is_general);
            rules.find(|(_, rule)| self.matches(rule)).map(|&(meaning, _)| meaning)
        };
        match first(false)? {
            meaning @ (Meaning::Chained | Meaning::Poisoned | Meaning::Unrelated | Meaning::OtherError) => {
                Some(meaning)
            }
            meaning => first(true).or(Some(meaning)),
        }
    }

    pub(super) fn has(&self, hint: Hint) -> bool {
        TABLES.hints.iter().any(|(own, rule)| *own == hint && self.matches(rule))
    }

    /// The hints of the rules that have clues. The others are only for a line that means something.
    pub(super) fn hints(&self) -> impl Iterator<Item = Hint> {
        TABLES
            .hints
            .iter()
            .filter(|(_, rule)| !rule.is_general() && self.matches(rule))
            .map(|&(hint, _)| hint)
    }

    /// The hints of the other rules.
    pub(super) fn general_hints(&self) -> impl Iterator<Item = Hint> {
        TABLES.hints.iter().filter(|(_, rule)| rule.is_general() && self.matches(rule)).map(|&(hint, _)| hint)
    }

    fn matches(&self, rule: &Rule) -> bool {
        rule.matches(&self.lower, &self.has_clue)
    }
}

#[cfg(test)]
mod tests {
    use super::super::table::compile;
    use super::*;

    #[test]
    fn every_rule_compiles_and_is_in_lower_case() {
        let rules = TABLES.meanings.iter().map(|it| &it.1).chain(TABLES.hints.iter().map(|it| &it.1));
        let unknown_name = compile("<[a-z ]+>");
        for pattern in rules.flat_map(Rule::patterns) {
            compile(pattern);
            let letters = pattern.replace(r"\W", "").replace(r"\S", "");
            assert_eq!(letters, letters.to_lowercase());
            assert!(!unknown_name.is_match(pattern.as_bytes()), "{pattern}");
        }
    }
}
