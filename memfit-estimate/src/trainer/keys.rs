//! One mapping of a config. Its keys are taken one by one, so that those left over can be accounted for.

use serde_json::{Map, Value};

use crate::error::Error;
use crate::gap::printable;

pub(super) struct Keys {
    /// The keys above it, each with a dot.
    prefix: String,
    left: Map<String, Value>,
    /// All that were asked for, whether they were there or not.
    asked: Vec<&'static str>,
}

impl Keys {
    pub(super) fn new(prefix: &str, mapping: Map<String, Value>) -> Self {
        Self { prefix: prefix.to_owned(), left: mapping, asked: Vec::new() }
    }

    /// The same keys without a `start` that some of them have.
    pub(super) fn without_start(self, start: &str) -> Self {
        let rename =
            |(key, value): (String, Value)| (key.strip_prefix(start).unwrap_or(&key).to_owned(), value);
        Self { left: self.left.into_iter().map(rename).collect(), ..self }
    }

    pub(super) fn path(&self, key: &str) -> String {
        format!("{}{}", self.prefix, printable(key))
    }

    pub(super) fn left(&self) -> &Map<String, Value> {
        &self.left
    }

    pub(super) fn asked(&self) -> &[&'static str] {
        &self.asked
    }

    /// Whether a key that stays to be taken is on.
    pub(super) fn has(&self, key: &str) -> bool {
        self.left.get(key).is_some_and(is_on)
    }

    /// A key with no value is as good as none.
    pub(super) fn take(&mut self, key: &'static str) -> Option<Value> {
        self.asked.push(key);
        self.left.remove(key).filter(|value| !value.is_null())
    }

    /// Whether a key of any type is on.
    pub(super) fn take_as_switch(&mut self, key: &'static str) -> bool {
        self.take(key).is_some_and(|value| is_on(&value))
    }

    pub(super) fn switch(&mut self, key: &'static str) -> Result<Option<bool>, Error> {
        self.read(key, as_switch, "true or false")
    }

    pub(super) fn is_true(&mut self, key: &'static str) -> Result<bool, Error> {
        Ok(self.switch(key)? == Some(true))
    }

    /// A whole number from 1.
    pub(super) fn count(&mut self, key: &'static str) -> Result<Option<u64>, Error> {
        self.read(key, |value| as_size(value).filter(|&count| count > 0), "a whole number from 1")
    }

    pub(super) fn number(&mut self, key: &'static str) -> Result<Option<f64>, Error> {
        self.read(key, as_number, "a number")
    }

    /// Text as it is. YAML reads a bare `no` as false, which is then "false".
    pub(super) fn text(&mut self, key: &'static str) -> Result<Option<String>, Error> {
        self.read(key, as_text, "one name")
    }

    /// The same in lower case.
    pub(super) fn word(&mut self, key: &'static str) -> Result<Option<String>, Error> {
        Ok(self.text(key)?.map(|text| text.trim().to_lowercase()))
    }

    /// A list of names, or one alone.
    pub(super) fn names(&mut self, key: &'static str) -> Result<Vec<String>, Error> {
        let as_names = |value: &Value| match value {
            Value::Array(items) => items.iter().map(as_text).collect(),
            one => Some(vec![as_text(one)?]),
        };
        Ok(self.read(key, as_names, "a list of names")?.unwrap_or_default())
    }

    /// A mapping within this one, which is empty if it is not there.
    pub(super) fn section(&mut self, key: &'static str) -> Result<Self, Error> {
        let mapping = self.read(key, as_mapping, "keys with values, indented under it")?;
        Ok(Self::new(&format!("{}.", self.path(key)), mapping.unwrap_or_default()))
    }

    pub(super) fn read<T>(
        &mut self,
        key: &'static str,
        convert: impl Fn(&Value) -> Option<T>,
        wanted: &str,
    ) -> Result<Option<T>, Error> {
        let Some(value) = self.take(key) else { return Ok(None) };
        convert(&value).map(Some).ok_or_else(|| self.wrong(key, &shown(&value), wanted))
    }

    pub(super) fn wrong(&self, key: &str, value: &str, wanted: &str) -> Error {
        Error::Key { key: self.path(key), problem: format!("is {}; give {wanted}", printable(value)) }
    }
}

/// A value as YAML's flow style has it.
pub(super) fn shown(value: &Value) -> String {
    let all = |items: Vec<String>| items.join(", ");
    match value {
        Value::String(text) if text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c)) => {
            text.clone()
        }
        Value::Array(items) => format!("[{}]", all(items.iter().map(shown).collect())),
        Value::Object(mapping) => {
            format!(
                "{{{}}}",
                all(mapping.iter().map(|(key, value)| format!("{key}: {}", shown(value))).collect())
            )
        }
        _ => value.to_string(),
    }
}

/// Whether a value asks for something.
pub(super) fn is_on(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(mapping) => mapping.values().any(|value| !value.is_null()),
        Value::String(text) if ["", "none", "null"].contains(&text.trim().to_lowercase().as_str()) => false,
        _ => as_switch(value) != Some(false) && as_number(value) != Some(0.0),
    }
}

/// The spellings that YAML 1.1, pydantic and transformers' parser take.
pub(super) fn as_switch(value: &Value) -> Option<bool> {
    match as_text(value)?.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "y" | "t" | "1" => Some(true),
        "false" | "no" | "off" | "n" | "f" | "0" => Some(false),
        _ => None,
    }
}

/// YAML 1.1 leaves `1e-4` as text, and the trainers convert it.
fn as_number(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().replace('_', "").parse().ok());
    number.filter(|number| number.is_finite())
}

/// A whole number from 0, which may be written as `5e8`.
pub(super) fn as_size(value: &Value) -> Option<u64> {
    as_number(value).filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64)
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// transformers also takes a mapping as a string of JSON.
pub(super) fn as_mapping(value: &Value) -> Option<Map<String, Value>> {
    value.as_object().cloned().or_else(|| serde_json::from_str(value.as_str()?).ok())
}
