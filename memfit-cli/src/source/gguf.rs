//! Finds the quantizations of a model among the GGUF files of a folder or a repository.

use anyhow::{Context, Result, bail};
use memfit_estimate::{Model, Weights};

use super::store::{Store, in_parallel};
use crate::answer::{ModelFile, Subject};
use crate::hub::Progress;

/// How llama.cpp's own downloader tells drafts for speculative decoding, and how people name others.
const DRAFTS: [&str; 5] = ["mtp", "dflash", "dspark", "eagle3", "draft"];

/// `None` if none of the files of these `names` is a model.
pub(super) fn find(
    store: &Store,
    names: &[String],
    tag: Option<&str>,
    progress: &Progress,
) -> Result<Option<Subject>> {
    let mut all = candidates(names);
    if let Some(tag) = tag
        && !all.is_empty()
    {
        let known = all.iter().map(|parts| parts[0].as_str()).collect::<Vec<_>>().join(", ");
        all.retain(|parts| has_words(&parts[0], tag));
        if all.is_empty() {
            bail!("no GGUF file has {tag} in its name; there are {known}");
        }
    }
    if let (Store::Hub(client), count @ 2..) = (store, all.len()) {
        progress(&format!("Reading the headers of {count} GGUF files in {}", client.repo()));
    }
    let read = |parts: &Vec<String>| {
        let model = |weights| Model::from_weights(weights).with_context(|| store.label(&parts[0]));
        Ok(match store.shards(parts) {
            Ok(weights) if weights.is_companion() => None,
            weights => Some(ModelFile { name: parts[0].clone(), model: weights.and_then(model) }),
        })
    };
    let mut files: Vec<ModelFile> = in_parallel(&all, read)?.into_iter().flatten().collect();
    match (files.len(), all.first()) {
        (0, None) => Ok(None),
        (0, Some(parts)) if tag.is_some() => {
            bail!(
                "{}: it only goes with a model (as a projector or an adapter does), and is not one itself; pick another file",
                store.label(&parts[0])
            )
        }
        (0, Some(_)) => Ok(None),
        (1, _) => Ok(Some(Subject::Model(files.remove(0).model?))),
        _ => Ok(Some(Subject::Files(files))),
    }
}

/// The parts of each GGUF that, by its name, may be the model.
fn candidates(names: &[String]) -> Vec<Vec<String>> {
    let may_be_model =
        |name: &&String| name.to_lowercase().ends_with(".gguf") && !is_named_as_companion(name);
    let mut all: Vec<Vec<String>> =
        names.iter().filter(may_be_model).map(|name| Weights::shards_beside(name)).collect();
    all.sort();
    all.dedup();
    // A small model that was made to be a draft has a repository of its own, in which every file says so.
    // "MTP" in the middle of a name is mostly a whole model that has such layers too.
    let says_draft = |parts: &Vec<String>| {
        DRAFTS.iter().any(|&word| word != "mtp" && has_words(&parts[0].replace('_', "-"), word))
    };
    if !all.iter().all(says_draft) {
        all.retain(|parts| !says_draft(parts));
    }
    all
}

fn is_named_as_companion(path: &str) -> bool {
    let path = path.to_lowercase();
    let file = path.rsplit('/').next().unwrap_or_default();
    let first_word = file.split(['-', '_', '.']).next().unwrap_or_default();
    file.contains("mmproj")
        || first_word == "imatrix"
        || file.ends_with(".imatrix.gguf")
        || DRAFTS.contains(&first_word)
}

fn has_words(name: &str, wanted: &str) -> bool {
    let words = |text: &str| format!("-{}-", text.to_lowercase().replace(['.', '/'], "-"));
    words(name).contains(&words(wanted))
}
