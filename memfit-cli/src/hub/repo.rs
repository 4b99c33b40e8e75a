//! The id of a model repository.

/// `OWNER/NAME` or `NAME`, with only the characters that the hub allows. It is safe in a URL and in a path.
#[derive(Clone)]
pub(crate) struct RepoId(String);

impl RepoId {
    /// Takes an id with its owner, or the address of the model's page.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let page = ["https://huggingface.co/", "https://hf.co/", "huggingface.co/", "hf.co/"];
        let id = page.iter().find_map(|start| text.strip_prefix(start)).unwrap_or(text);
        let id = id.trim_end_matches('/').trim_end_matches("/tree/main");
        let (owner, name) = id.split_once('/')?;
        (is_word(owner) && is_name(name)).then(|| Self(id.to_owned()))
    }

    pub(crate) fn without_owner(name: &str) -> Option<Self> {
        is_name(name).then(|| Self(name.to_owned()))
    }

    pub(crate) fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub(super) fn cache_folder(&self) -> String {
        format!("models--{}", self.0.replace('/', "--"))
    }
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// The name of a file that is not there is no repository's.
fn is_name(text: &str) -> bool {
    is_word(text) && ![".json", ".safetensors", ".gguf"].iter().any(|end| text.ends_with(end))
}

impl std::fmt::Display for RepoId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
