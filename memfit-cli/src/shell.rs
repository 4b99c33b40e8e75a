//! Commands as a shell would read them.

/// Words as a shell would need them quoted.
pub(crate) fn quoted(words: impl IntoIterator<Item: AsRef<str>>) -> String {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@%{}".contains(c))
    };
    let quote = |word: &str| {
        if is_plain(word) { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}
