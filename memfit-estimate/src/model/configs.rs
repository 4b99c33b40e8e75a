//! The config files of a model or a pipeline, as text, for the real library to read.

use std::collections::BTreeMap;
use std::io::Read;

use serde_json::{Map, Value};

use super::config::Config;
use crate::error::Error;
use crate::text;

const CONFIG: &str = "config.json";
const PIPELINE_INDEX: &str = "model_index.json";

/// The JSON files that say what a model is, by their paths in its folder.
#[derive(Clone, Debug, Default)]
pub struct Configs {
    texts: BTreeMap<String, String>,
}

impl Configs {
    /// The files that say how images and sound are prepared. transformers 5 writes the second.
    pub const PROCESSOR_FILES: [&str; 2] = ["preprocessor_config.json", "processor_config.json"];

    /// Adds a file as clean UTF-8, however it was saved.
    ///
    /// # Errors
    /// If it cannot be read, or is no JSON object.
    pub fn add(&mut self, path: &str, reader: impl Read) -> Result<(), Error> {
        let text = text::read_text(reader)?;
        text::read_object(text.as_bytes())?;
        self.texts.insert(path.to_owned(), text);
        Ok(())
    }

    /// Whether they are those of a diffusers pipeline.
    pub fn is_pipeline(&self) -> bool {
        self.texts.contains_key(PIPELINE_INDEX)
    }

    /// Whether they are those of one of timm's networks.
    pub fn is_timm(&self) -> bool {
        let fields = self.fields(CONFIG);
        fields.contains_key("architecture") && !fields.contains_key("model_type")
    }

    /// Whether the config names code in the model's own repository.
    pub fn names_own_code(&self) -> bool {
        self.fields(CONFIG).contains_key("auto_map")
    }

    /// The paths of the files that go with a `config.json` or a `model_index.json`. A model need not have them all.
    pub fn companions(&self) -> Vec<String> {
        if !self.is_pipeline() {
            return Self::PROCESSOR_FILES.map(str::to_owned).into();
        }
        let is_component = |(name, value): &(String, Value)| {
            value.get(1).is_some_and(Value::is_string)
                && !name.is_empty()
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let config_of = |(name, _): (String, Value)| {
            let kind = ["tokenizer", "scheduler"].into_iter().find(|kind| name.contains(kind));
            kind.map_or(format!("{name}/{CONFIG}"), |kind| format!("{name}/{kind}_{CONFIG}"))
        };
        self.fields(PIPELINE_INDEX).into_iter().filter(is_component).map(config_of).collect()
    }

    /// Each path with its text.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.texts.iter().map(|(path, text)| (path.as_str(), text.as_str()))
    }

    pub(super) fn of(files: impl IntoIterator<Item = (String, Value)>) -> Self {
        Self { texts: files.into_iter().map(|(path, fields)| (path, fields.to_string())).collect() }
    }

    /// The model's own. It is empty for a pipeline.
    pub(super) fn config(&self) -> Config {
        Config::new(self.fields(CONFIG))
    }

    fn fields(&self, path: &str) -> Map<String, Value> {
        self.texts.get(path).and_then(|text| text::read_object(text.as_bytes()).ok()).unwrap_or_default()
    }
}
