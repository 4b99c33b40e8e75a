//! Reads the tables of rules. The head of `data/rules.txt` describes their form.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

/// The clue of a rule that is checked against every line that has some other clue.
const ANY_CLUE: &str = "*";

/// One of this crate's own patterns, all of which its tests compile.
pub(super) fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is valid")
}

/// A regular expression that a line must match, or must not.
struct Test {
    pattern: String,
    must_match: bool,
    /// Most rules' clues never turn up, so a pattern is compiled only when one does.
    compiled: OnceLock<Regex>,
}

pub(super) struct Rule {
    /// The indices of the clues, of which a line must have one. A general rule has none.
    clues: Vec<usize>,
    tests: Vec<Test>,
}

impl Rule {
    pub(super) fn is_general(&self) -> bool {
        self.clues.is_empty()
    }

    /// `line` is in lower case. `has_clue` says for each clue whether the line has it.
    pub(super) fn matches(&self, line: &str, has_clue: &[bool]) -> bool {
        let passes = |test: &Test| {
            test.compiled.get_or_init(|| compile(&test.pattern)).is_match(line.as_bytes()) == test.must_match
        };
        let applies = self.is_general() || self.clues.iter().any(|&clue| has_clue[clue]);
        applies && self.tests.iter().all(passes)
    }

    #[cfg(test)]
    pub(super) fn patterns(&self) -> impl Iterator<Item = &str> {
        self.tests.iter().map(|test| &test.pattern[..])
    }
}

/// Keeps what the tables share.
#[derive(Default)]
pub(super) struct Reader {
    /// Every distinct clue so far.
    pub(super) clues: Vec<String>,
    names: Vec<(&'static str, String)>,
}

impl Reader {
    /// A table's rules in order, each with its heading.
    pub(super) fn read(&mut self, table: &'static str) -> Vec<(&'static str, Rule)> {
        let mut rules = Vec::new();
        let mut heading = "";
        for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if let Some(name) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                heading = name;
            } else if let Some((name, text)) = line.split_once(" := ") {
                self.names.push((name, self.expand(text)));
            } else {
                rules.push((heading, self.rule(&self.expand(line))));
            }
        }
        rules
    }

    fn expand(&self, text: &str) -> String {
        if !text.contains('<') {
            return text.to_owned();
        }
        self.names.iter().fold(text.to_owned(), |text, (name, meant)| text.replace(name, meant))
    }

    fn rule(&mut self, line: &str) -> Rule {
        let mut parts = line.split(" ~ ");
        let clues = match parts.next() {
            None | Some(ANY_CLUE) => Vec::new(),
            // Backticks keep a space at either end of a clue in sight.
            Some(clues) => clues.split(" | ").map(|clue| self.index_of(clue.trim_matches('`'))).collect(),
        };
        let test = |text: &str| Test {
            pattern: text.strip_prefix('!').unwrap_or(text).to_owned(),
            must_match: !text.starts_with('!'),
            compiled: OnceLock::new(),
        };
        Rule { clues, tests: parts.map(test).collect() }
    }

    fn index_of(&mut self, clue: &str) -> usize {
        self.clues.iter().position(|own| own == clue).unwrap_or_else(|| {
            self.clues.push(clue.to_owned());
            self.clues.len() - 1
        })
    }
}
