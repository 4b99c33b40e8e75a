//! The Hugging Face hub: its local cache, and its HTTP interface. Nothing is written to the cache.

mod http;
mod listing;
mod ranged;
mod repo;
mod transfer;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::folders;

pub(crate) use http::{Client, Missing, Unreachable};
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
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse::<u32>().ok());
        Self {
            cache: folders::hub_models(),
            token_file: folders::hugging_face(&["HF_TOKEN_PATH"], "token"),
            endpoint: variable("HF_ENDPOINT")
                .as_deref()
                .unwrap_or(DEFAULT_ENDPOINT)
                .trim_end_matches('/')
                .to_owned(),
            offline: offline.is_some_and(is_true),
            timeout: seconds
                .filter(|&seconds| seconds > 0)
                .map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.into())),
        }
    }

    /// The folder with what is cached of the main branch. Offline, any other revision will do.
    pub(crate) fn cached(&self, repo: &RepoId) -> Option<PathBuf> {
        let folder = self.cache.as_ref()?.join(repo.cache_folder());
        let commit = std::fs::read_to_string(folder.join("refs/main")).ok();
        let main =
            commit.map(|commit| folder.join("snapshots").join(commit.trim())).filter(|path| path.is_dir());
        main.or_else(|| self.latest_snapshot(repo).filter(|_| self.offline))
    }

    /// The folder of any revision, the newest first. A download by commit, as llama.cpp and vLLM can make, leaves no
    /// word of which one is the main branch.
    pub(crate) fn latest_snapshot(&self, repo: &RepoId) -> Option<PathBuf> {
        let snapshots = self.cache.as_ref()?.join(repo.cache_folder()).join("snapshots").read_dir().ok()?;
        let folders = snapshots.flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
        folders.max_by_key(|path| path.metadata().and_then(|about| about.modified()).ok())
    }

    /// Whether there is such a repository with a config, by the cache or by one quiet request.
    pub(crate) fn has(&self, repo: &RepoId) -> bool {
        let quiet: Progress = Arc::new(|_| {});
        self.latest_snapshot(repo).is_some()
            || self.client(repo, &quiet).is_ok_and(|client| client.has("config.json"))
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
        Client::new(self.endpoint.clone(), repo.clone(), self.token(), self.timeout, progress.clone())
    }

    fn token(&self) -> Option<String> {
        if variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").is_some_and(is_true) {
            return None;
        }
        let in_file = || not_blank(&std::fs::read_to_string(self.token_file.as_ref()?).ok()?);
        variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")).or_else(in_file)
    }
}

fn is_true(text: String) -> bool {
    ["1", "on", "yes", "true"].contains(&text.to_lowercase().as_str())
}

fn not_blank(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn variable(name: &str) -> Option<String> {
    not_blank(&std::env::var(name).ok()?)
}
