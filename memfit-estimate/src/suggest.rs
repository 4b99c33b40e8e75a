//! Which known name to suggest for an unknown one.
//!
//! Names that look alike are often different things: h20 and h200, bart and bert, fp8 and fp16. A wrong
//! suggestion is followed, and gives a wrong estimate, so only slips of the hand get one.

const SEPARATORS: [char; 3] = [' ', '-', '_'];

/// More suggestions than this are no help.
pub(crate) const MOST: usize = 4;

/// A name that is not among those known.
#[derive(Clone, Debug, thiserror::Error)]
#[error("unknown {what} {given:?}{}", self.help())]
#[non_exhaustive]
pub struct UnknownName {
    /// What the name was meant to be, such as "GPU" or "LoRA target".
    pub what: &'static str,
    /// The name as it was given.
    pub given: String,
    /// The known names of which it is a likely typo or the start: none, one or a few.
    pub nearest: Vec<String>,
    /// All known names.
    pub known: Vec<String>,
}

impl UnknownName {
    pub(crate) fn new(what: &'static str, given: &str, known: impl IntoIterator<Item: Into<String>>) -> Self {
        let known: Vec<String> = known.into_iter().map(Into::into).collect();
        Self { what, given: given.to_owned(), nearest: nearest(given, &known), known }
    }

    fn help(&self) -> String {
        const MOST_TO_LIST: usize = 16;
        let mut help = String::new();
        if !self.nearest.is_empty() {
            help += &format!("; the nearest is {}", self.nearest.join(" or "));
        }
        if self.known.len() <= MOST_TO_LIST {
            help += &format!(" (known: {})", self.known.join(", "));
        }
        help
    }
}

/// A name without its case and separators, so that `RTX 4090`, `rtx_4090` and `rtx4090` are one.
pub(crate) fn plain(name: &str) -> String {
    name.chars().filter(|c| !SEPARATORS.contains(c)).flat_map(char::to_lowercase).collect()
}

/// The known names that `given` is the start of, or else those of which it is a likely typo.
pub(crate) fn nearest(given: &str, known: &[String]) -> Vec<String> {
    let those = |test: fn(&str, &str) -> bool| -> Vec<String> {
        known.iter().filter(|name| test(given, name)).cloned().collect()
    };
    [those(is_start), those(is_typo)]
        .into_iter()
        .find(|all| (1..=MOST).contains(&all.len()))
        .unwrap_or_default()
}

/// Whether `given` is the first words of `name`, perhaps without a minor version: `llama-3` for `llama-3.1-8b`.
fn is_start(given: &str, name: &str) -> bool {
    let (given, name) = (given.to_lowercase(), name.to_lowercase());
    let mut words = name.split(SEPARATORS);
    given.split(SEPARATORS).all(|typed| {
        let is_major = |word: &str| word.split_once('.').is_some_and(|(major, _)| major == typed);
        words.next().is_some_and(|word| word == typed || is_major(word))
    })
}

/// Whether `given` is `name` with at most one slip, of a kind that does not tend to spell another real name.
pub(crate) fn is_typo(given: &str, name: &str) -> bool {
    // Any change to a shorter name makes another: opt and mpt, a10 and a16.
    const SHORTEST: usize = 4;
    // So does a wrong letter in one shorter than this: bert and bart, resnet and regnet.
    const SHORTEST_WITH_A_WRONG_LETTER: usize = 7;

    let [given, name] = [given, name].map(characters);
    let length = given.len().min(name.len());
    if length < SHORTEST {
        return given == name;
    }
    let start = given.iter().zip(&name).take_while(|(a, b)| a == b).count();
    let end = given[start..].iter().rev().zip(name[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    let before = given[..start].last().copied();
    let after = given.get(given.len() - end).copied();
    // Variants are named by what comes first or last: mllama, pixtral, gpt_neo, l40s.
    let is_inside = before.is_some() && after.is_some();
    let is_digit = |c: Option<char>| c.is_some_and(|c| c.is_ascii_digit());

    match (&given[start..given.len() - end], &name[start..name.len() - end]) {
        ([], []) => true,
        ([a, b], [c, d]) => (a, b) == (d, c),
        // A digit more or less is another number.
        (&[odd], []) | ([], &[odd]) => !odd.is_ascii_digit() && (is_inside || before == Some(odd)),
        // Real names differ in a number's only or leading digits (qwen2, 4050), but seldom in its last (bf17, 4091).
        ([typed], [meant]) if typed.is_ascii_digit() => {
            meant.is_ascii_digit() && is_digit(before) && !is_digit(after)
        }
        ([_], [_]) => is_inside && length >= SHORTEST_WITH_A_WRONG_LETTER,
        _ => false,
    }
}

/// A name in lower case, with only those separators that keep two numbers apart, as in `qwen2.5-3b`.
fn characters(name: &str) -> Vec<char> {
    let mut characters: Vec<char> = Vec::new();
    for word in name.to_lowercase().split(SEPARATORS) {
        if characters.last().is_some_and(char::is_ascii_digit)
            && word.starts_with(|c: char| c.is_ascii_digit())
        {
            characters.push('-');
        }
        characters.extend(word.chars());
    }
    characters
}

/// Whether a config's `key` is a slip of the hand for the one that is `meant`. A short key has room for fewer.
pub(crate) fn is_slip(key: &str, meant: &str) -> bool {
    const MOST_SLIPS: usize = 2;
    strsim::osa_distance(key, meant) <= MOST_SLIPS.min(key.len() / 4)
}
