//! Reads JSON and YAML as editors, shells and Python really save them.

use std::borrow::Cow;
use std::io::Read;

use serde_json::{Map, Value};

use crate::error::Error;

/// Real configs stay under 2 MiB, even with a label for each of 20,000 classes.
const LARGEST_FILE: u64 = 8 << 20;

pub(crate) fn read_object(reader: impl Read) -> Result<Map<String, Value>, Error> {
    let text = read_text(reader)?;
    match serde_json::from_str(&without_python_numbers(&text)) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => problem("it is JSON, but not an object of fields in braces"),
        Err(error) if error.is_eof() => {
            problem(&format!("it is cut short at line {}; download it again", error.line()))
        }
        Err(error) => problem(&format!("its JSON is broken ({error}); fix that place")),
    }
}

/// The parser limits nesting and the expansion of anchors. Of two lines with one key the last counts, as in PyYAML.
pub(crate) fn read_yaml(reader: impl Read) -> Result<Map<String, Value>, Error> {
    let options = serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    match serde_saphyr::from_str_with_options(&read_text(reader)?, options) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => problem("it has no fields"),
        Err(error) => problem(&format!("its YAML is broken ({}); fix that place", error.without_snippet())),
    }
}

pub(crate) fn read_text(reader: impl Read) -> Result<String, Error> {
    let mut bytes = Vec::new();
    reader.take(LARGEST_FILE + 1).read_to_end(&mut bytes).map_err(Error::Read)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return problem("it is larger than 8 MiB; if these are weights, give the config.json beside them");
    }
    let text = decode(&bytes).or_else(problem)?;
    if text.trim().is_empty() {
        problem("it is empty; download it again")
    } else if text.trim_start().starts_with('<') {
        problem("it is a web page; download the raw file instead")
    } else if text.starts_with("version https://git-lfs") {
        problem("it is a Git LFS pointer; run git lfs pull")
    } else {
        Ok(text.into_owned())
    }
}

fn problem<T>(text: &str) -> Result<T, Error> {
    Err(Error::NotAConfig(text.to_owned().into()))
}

/// Reads UTF-8, or the UTF-16 that a byte-order mark announces. An error says what is wrong with the file.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, &'static str> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // JSON and YAML never hold a zero byte. UTF-16 without its mark, UTF-32 and weights do.
    if is_malformed || text.contains('\0') {
        return Err(
            "it is binary, or its encoding is neither UTF-8 nor UTF-16 with a byte-order mark. Save it as \
                    UTF-8; or, if these are weights, give the config.json beside them",
        );
    }
    Ok(text)
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. This puts them in quotes.
fn without_python_numbers(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len());
    let (mut rest, mut in_string, mut escaped) = (text, false, false);
    while let Some(next) = rest.chars().next() {
        if let Some(word) =
            ["NaN", "Infinity", "-Infinity"].iter().find(|word| !in_string && rest.starts_with(**word))
        {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        in_string ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        quoted.push(next);
        rest = &rest[next.len_utf8()..];
    }
    quoted
}
