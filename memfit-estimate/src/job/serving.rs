//! The values of the fields that only a serving engine has.

use std::fmt;

use serde::{Serialize, Serializer};

use super::value::{Value, parse_count};
use crate::choice::Engine;

/// A release of an engine. It is written `0.19` for vLLM, and `b9222` for llama.cpp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EngineVersion {
    /// The minor number of one of vLLM's.
    Vllm(u64),
    /// The number of one of llama.cpp's builds.
    LlamaCpp(u64),
}

impl EngineVersion {
    pub(crate) fn engine(self) -> Engine {
        match self {
            Self::Vllm(_) => Engine::Vllm,
            Self::LlamaCpp(_) => Engine::LlamaCpp,
        }
    }
}

impl fmt::Display for EngineVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vllm(minor) => write!(f, "0.{minor}"),
            Self::LlamaCpp(build) => write!(f, "b{build}"),
        }
    }
}

impl Serialize for EngineVersion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Value for EngineVersion {
    fn read(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let version = match text.trim_start_matches(['v', 'b']).split('.').collect::<Vec<_>>()[..] {
            ["0", minor, ..] => minor.parse().ok().map(Self::Vllm),
            [build] => build.parse().ok().filter(|&build| build >= 1000).map(Self::LlamaCpp),
            _ => None,
        };
        version.ok_or_else(|| {
            "give vLLM's release, such as 0.19, or llama.cpp's build, such as b9222".to_owned()
        })
    }

    fn write(&self) -> String {
        self.to_string()
    }
}

/// How many layers llama.cpp puts on the cards. They are the last ones, and the head counts as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuLayers {
    /// Every layer.
    All,
    /// This many, or all if there are fewer.
    #[serde(untagged)]
    Last(u64),
}

impl Value for GpuLayers {
    fn read(text: &str) -> Result<Self, String> {
        // llama-cpp-python writes -1.
        if ["all", "-1"].contains(&text.trim().to_lowercase().as_str()) {
            return Ok(Self::All);
        }
        let problem = "give a number of layers, or all; to have the best split found, leave it out";
        parse_count(text).map(Self::Last).map_err(|_| problem.to_owned())
    }

    fn write(&self) -> String {
        match self {
            Self::All => "all".to_owned(),
            Self::Last(count) => count.to_string(),
        }
    }
}
