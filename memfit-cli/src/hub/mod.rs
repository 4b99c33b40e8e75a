//! The Hugging Face hub: its local cache, and its HTTP interface. Nothing is written to the cache.

mod http;
mod ranged;
mod repo;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::folders;

pub(crate) use http::{Client, Missing};
pub(crate) use ranged::Ranged;
pub(crate) use repo::RepoId;

/// Takes a line about work that is slow or is being tried again. Any thread may call it.
pub(crate) type Progress = Arc<dyn Fn(&str) + Send + Sync>;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// The hub as the user's environment sets it up, by the variables that `huggingface_hub` reads.
pub(crate) struct Hub {
    cache: Option<PathBuf>,
    token_file: Option<PathBuf>,
    endpoint: String,
    offline: bool,
    timeout: Duration,
}

impl Hub {
    pub(crate) fn from_environment() -> Self {
        let offline = variable("HF_HUB_OFFLINE").or_else(|| variable("TRANSFORMERS_OFFLINE"));
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse::<u16>().ok());
        Self {
            cache: folders::hub_models(),
            token_file: folders::hugging_face(&["HF_TOKEN_PATH"], "token"),
            endpoint: variable("HF_ENDPOINT")
                .as_deref()
                .unwrap_or(DEFAULT_ENDPOINT)
                .trim_end_matches('/')
                .to_owned(),
            offline: offline
                .is_some_and(|text| ["1", "on", "yes", "true"].contains(&text.to_lowercase().as_str())),
            timeout: seconds
                .filter(|&seconds| seconds > 0)
                .map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.into())),
        }
    }

    /// The folder with what is cached of the main branch.
    pub(crate) fn cached(&self, repo: &RepoId) -> Option<PathBuf> {
        let folder = self.cache.as_ref()?.join(repo.cache_folder());
        let commit = std::fs::read_to_string(folder.join("refs/main")).ok()?;
        Some(folder.join("snapshots").join(commit.trim())).filter(|path| path.is_dir())
    }

    pub(crate) fn is_offline(&self) -> bool {
        self.offline
    }

    pub(crate) fn client(&self, repo: &RepoId, progress: &Progress) -> Result<Client> {
        if self.offline {
            bail!(
                "it is not in {}, and HF_HUB_OFFLINE is set; unset that, or give a local folder",
                self.cache.as_ref().map_or("a cache".into(), |folder| folder.to_string_lossy())
            );
        }
        let token = variable("HF_TOKEN")
            .or_else(|| not_blank(&std::fs::read_to_string(self.token_file.as_ref()?).ok()?));
        Client::new(self.endpoint.clone(), repo.clone(), token, self.timeout, progress.clone())
    }
}

fn not_blank(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn variable(name: &str) -> Option<String> {
    not_blank(&std::env::var(name).ok()?)
}
