//! Finds the rules' clues, a few hundred short texts, in one pass over a log.

use aho_corasick::{AhoCorasick, AhoCorasickKind, Match};

/// Healthy logs have this on every line, so the clue `alloc` does not count at its start.
const NOT_A_CLUE: &[u8] = b"allocated";

/// The clues of all rules. Each is known by its index.
pub(super) struct Clues(AhoCorasick);

impl Clues {
    pub(super) fn new(texts: &[String]) -> Self {
        // For so many patterns the default is an NFA, which builds faster but searches more slowly.
        let automaton = AhoCorasick::builder().kind(Some(AhoCorasickKind::DFA)).build(texts);
        Self(automaton.expect("the built-in clues are few and short"))
    }

    /// Where the first clue starts.
    pub(super) fn find(&self, text: &[u8]) -> Option<usize> {
        self.matches(text).next().map(|found| found.start())
    }

    /// Whether a line has each clue.
    pub(super) fn present_in(&self, line: &[u8]) -> Vec<bool> {
        let mut is_present = vec![false; self.0.patterns_len()];
        for found in self.matches(line) {
            is_present[found.pattern()] = true;
        }
        is_present
    }

    fn matches(&self, text: &[u8]) -> impl Iterator<Item = Match> {
        self.0.find_overlapping_iter(text).filter(|found| !text[found.start()..].starts_with(NOT_A_CLUE))
    }
}
