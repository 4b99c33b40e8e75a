//! The lists in which a `quantization_config` names layers: paths, globs and regular expressions.

use std::cell::Cell;
use std::collections::BTreeMap;

use regex::bytes::Regex;

use crate::pattern;

/// This keeps a config from taking minutes or gigabytes. Real ones have a few hundred short expressions at most.
pub(super) const MOST_EXPRESSIONS: usize = 1024;
/// The outlined encoders for images and sound are one list of matrices, so a pattern with any of these means all of it.
const TOWER_WORDS: [&str; 3] = ["vis", "audio", "multi_modal"];

#[derive(Default)]
pub(super) struct Patterns {
    /// Parts of paths, in whole words, with whether each has matched. There may be tens of thousands.
    paths: BTreeMap<String, Cell<bool>>,
    expressions: Vec<Expression>,
}

struct Expression {
    text: String,
    /// `None` if it cannot be compiled, as one that looks ahead cannot.
    regex: Option<Regex>,
    has_matched: Cell<bool>,
}

impl Patterns {
    /// A name such as `model.layers.3.mlp`, `model.layers.*.self_attn`, `mtp*` or `re:.*mlp.gate$`.
    pub(super) fn add(&mut self, name: &str) {
        if let Some(expression) = name.strip_prefix("re:") {
            self.add_expression(expression);
        } else if pattern::is_expression(name) {
            // A star after a letter is a glob's. After a dot, the two readings agree.
            let expression = name.replace(".*", "*").replace('*', ".*");
            self.compile(name, &format!(r"(^|\.)(?:{expression})(\.|$)"));
        } else {
            self.paths.insert(name.trim_matches('.').to_owned(), false.into());
        }
    }

    /// One that must match from the start of a path, as in Python's `re.match`.
    pub(super) fn add_expression(&mut self, expression: &str) {
        self.compile(expression, &format!("^(?:{expression})"));
    }

    fn compile(&mut self, text: &str, expression: &str) {
        let regex =
            (self.expressions.len() < MOST_EXPRESSIONS).then(|| pattern::compile(expression)).flatten();
        self.expressions.push(Expression { text: text.to_owned(), regex, has_matched: false.into() });
    }

    /// Whether any pattern matches any of a matrix's `paths`. Each that does is marked.
    pub(super) fn cover(&self, paths: &[String], is_tower: bool) -> bool {
        let mut matched: Vec<&Cell<bool>> = Vec::new();
        for path in paths {
            if !self.paths.is_empty() {
                matched.extend(runs_of_words(path).filter_map(|run| self.paths.get(run)));
            }
            let matches = |it: &&Expression| it.regex.as_ref().is_some_and(|it| it.is_match(path.as_bytes()));
            matched.extend(self.expressions.iter().filter(matches).map(|it| &it.has_matched));
        }
        if is_tower {
            let means_tower = |text: &str| TOWER_WORDS.iter().any(|word| text.contains(word));
            matched
                .extend(self.all().filter(|(text, _)| means_tower(text)).map(|(_, has_matched)| has_matched));
        }
        matched.iter().for_each(|has_matched| has_matched.set(true));
        !matched.is_empty()
    }

    pub(super) fn unmatched(&self) -> impl Iterator<Item = &str> {
        self.all().filter(|(_, has_matched)| !has_matched.get()).map(|(text, _)| text)
    }

    /// The first that cannot be followed: it does not compile, or tells one expert of a layer from another.
    pub(super) fn unfollowed(&self) -> Option<&str> {
        let broken = self.expressions.iter().find(|it| it.regex.is_none()).map(|it| it.text.as_str());
        broken.or_else(|| self.all().map(|(text, _)| text).find(|text| picks_experts(text)))
    }

    fn all(&self) -> impl Iterator<Item = (&str, &Cell<bool>)> {
        let paths = self.paths.iter().map(|(text, has_matched)| (text.as_str(), has_matched));
        paths.chain(self.expressions.iter().map(|it| (it.text.as_str(), &it.has_matched)))
    }
}

impl<'a> FromIterator<&'a str> for Patterns {
    fn from_iter<T: IntoIterator<Item = &'a str>>(names: T) -> Self {
        let mut patterns = Self::default();
        names.into_iter().for_each(|name| patterns.add(name));
        patterns
    }
}

/// For `a.b.c`, that is `a`, `a.b`, `a.b.c`, `b`, `b.c` and `c`.
fn runs_of_words(path: &str) -> impl Iterator<Item = &str> {
    fn dots(text: &str) -> impl Iterator<Item = usize> {
        text.match_indices('.').map(|(place, _)| place)
    }
    let tails = [path].into_iter().chain(dots(path).map(|dot| &path[dot + 1..]));
    tails.flat_map(|tail| dots(tail).map(|dot| &tail[..dot]).chain([tail]))
}

fn picks_experts(pattern: &str) -> bool {
    let pattern = pattern.replace("[0-9]", "d").replace(['\\', '(', '[', '?', ':'], "");
    pattern.split("experts.").skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// `mlp.experts.7.up_proj` becomes `mlp.experts.up_proj`.
pub(super) fn without_expert_number(path: &str) -> String {
    let mut words: Vec<&str> = path.split('.').collect();
    words.dedup_by(|word, before| *before == "experts" && word.parse::<u64>().is_ok());
    words.join(".")
}
