//! Popular models by name, so that they need no download and no licence agreement.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Model;
use super::config::Config;
use super::configs::Configs;
use crate::error::Error;
use crate::suggest::plain;

/// An entry of `data/models.json`.
#[derive(Deserialize)]
struct Entry {
    name: &'static str,
    hub_id: &'static str,
    config: Map<String, Value>,
}

static TABLE: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../data/models.json")).expect("the built-in models are valid")
});

/// An entry of `data/pipelines.json`.
#[derive(Debug, Deserialize)]
#[non_exhaustive]
pub struct BuiltinPipeline {
    /// Its name, such as `sdxl`.
    pub name: &'static str,
    /// The Hugging Face repository that it describes.
    pub hub_id: &'static str,
    /// The parameters of all its networks.
    pub params: u64,
    files: Map<String, Value>,
}

static PIPELINES: LazyLock<Vec<BuiltinPipeline>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../data/pipelines.json")).expect("the built-in pipelines are valid")
});

/// The words that mark a model's chat version, which has the same sizes.
const TUNINGS: [&str; 3] = ["instruct", "chat", "it"];

fn entry(name: &str) -> Option<&'static Entry> {
    let is_tuning = |word: &&str| TUNINGS.contains(&plain(word).as_str());
    let wanted: String = name.split(['-', '_', ' ']).filter(|word| !is_tuning(word)).map(plain).collect();
    TABLE.iter().find(|entry| plain(entry.name) == wanted)
}

impl Configs {
    /// Those of a [built-in model](Model::builtin), or of a built-in pipeline by its name or hub id.
    pub fn builtin(name: &str) -> Option<Self> {
        if let Some(entry) = entry(name) {
            return Some(Self::of([("config.json".to_owned(), entry.config.clone().into())]));
        }
        let is_named =
            |own: &&BuiltinPipeline| plain(own.name) == plain(name) || own.hub_id.eq_ignore_ascii_case(name);
        Self::builtin_pipelines().find(is_named).map(|pipeline| Self::of(pipeline.files.clone()))
    }

    /// The diffusers pipelines that are built in. They are [recorded](Model::recorded).
    pub fn builtin_pipelines() -> impl Iterator<Item = &'static BuiltinPipeline> {
        PIPELINES.iter()
    }
}

impl Model {
    /// A built-in model, such as `llama-3.1-8b`. Case and separators do not matter, and neither does
    /// `-instruct`, `-chat` or `-it`: tuning leaves a model's shape as it was.
    ///
    /// # Errors
    /// [`Error::Unknown`], with the nearest name.
    pub fn builtin(name: &str) -> Result<Self, Error> {
        let pipelines = || Configs::builtin_pipelines().map(|pipeline| pipeline.name);
        match entry(name) {
            Some(entry) => Self::describe(&Config::new(entry.config.clone())),
            None => {
                Err(Error::unknown("model", name, TABLE.iter().map(|entry| entry.name).chain(pipelines())))
            }
        }
    }

    /// The name of the built-in model that has this hub id, or of which it is its makers' chat version.
    pub fn builtin_name_for(hub_id: &str) -> Option<&'static str> {
        let untuned = |id: &str| {
            let id = id.to_lowercase();
            let base = id.rsplit_once('-').filter(|(_, last)| TUNINGS.contains(last));
            base.map_or(id.as_str(), |(base, _)| base).to_owned()
        };
        Self::builtins().find(|(_, own)| untuned(own) == untuned(hub_id)).map(|(name, _)| name)
    }

    /// The Hugging Face repository that a built-in name stands for. `None` for a chat version that it is not.
    pub fn builtin_hub_id(name: &str) -> Option<&'static str> {
        let is_tuned =
            |text: &str| text.split(['-', '_', ' ']).any(|word| TUNINGS.contains(&plain(word).as_str()));
        entry(name).map(|entry| entry.hub_id).filter(|hub_id| is_tuned(hub_id) || !is_tuned(name))
    }

    /// The name of each built-in model, with the Hugging Face repository that it describes.
    pub fn builtins() -> impl Iterator<Item = (&'static str, &'static str)> {
        TABLE.iter().map(|entry| (entry.name, entry.hub_id))
    }
}
