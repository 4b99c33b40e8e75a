//! The files of a repository, as `list_repo_files` in huggingface_hub finds them.

use anyhow::{Result, bail};
use serde::Deserialize;

use super::http::{Client, Missing, Want};

/// A page has 1,000 files.
const MOST_PAGES: usize = 1000;

#[derive(Deserialize)]
#[serde(untagged)]
enum Page {
    Tree(Vec<Entry>),
    About { siblings: Vec<Entry> },
}

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    r#type: String,
    #[serde(alias = "rfilename")]
    path: String,
}

impl Client {
    /// The names of all files.
    pub(crate) fn list(&self) -> Result<Vec<String>> {
        let about = format!("{}/api/models/{}", self.endpoint, self.repo());
        match self.list_from(format!("{about}/tree/main?recursive=true&expand=false")) {
            // Some mirrors have no tree, and name the files where they describe the repository.
            Err(error) if error.is::<Missing>() => self.list_from(about),
            names => names,
        }
    }

    fn list_from(&self, mut address: String) -> Result<Vec<String>> {
        let endpoint = &self.endpoint;
        let mut names = Vec::new();
        for _ in 0..MOST_PAGES {
            let page = self.get("folder", Want::Page(&address))?;
            let Ok(Page::Tree(entries) | Page::About { siblings: entries }) =
                serde_json::from_slice(&page.bytes)
            else {
                break;
            };
            let files =
                entries.into_iter().filter(|entry| entry.r#type != "directory").map(|entry| entry.path);
            names.extend(files.filter(|name| !name.contains(char::is_control)));
            let Some(next) = page.next_page else { return Ok(names) };
            // A mirror passes on the hub's own address, and the token is only for the endpoint.
            let Some(start) = next.rfind("/api/models/") else { break };
            address = format!("{endpoint}{}", &next[start..]);
        }
        bail!("{endpoint} sent no whole list of files; check HF_ENDPOINT, or give a local folder")
    }
}
