//! Finds the quantizations of a model among the GGUF files of a folder or a repository.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use memfit_estimate::{Model, Weights};

use super::Found;
use super::store::{Store, in_parallel};
use crate::answer::{ModelFile, Subject};
use crate::hub::{Progress, Unreachable};

/// How llama.cpp's own downloader tells drafts for speculative decoding, and how people name others.
const DRAFTS: [&str; 5] = ["mtp", "dflash", "dspark", "eagle3", "draft"];

/// `None` if none of the files of these `names` is a model.
pub(super) fn find(
    store: &Store,
    names: &[String],
    tag: Option<&str>,
    progress: &Progress,
) -> Result<Option<Found<Subject>>> {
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
    let projector_names: BTreeSet<&str> =
        all.iter().filter_map(|parts| projector_for(&parts[0], names)).collect();
    let read_projector =
        |&name: &&str| Ok((name.to_owned(), unless_unreachable(store.shards(&[name.to_owned()]))?));
    let projectors = BTreeMap::from_iter(in_parallel(&Vec::from_iter(projector_names), read_projector)?);
    let read = |parts: &Vec<String>| {
        let name = &parts[0];
        let projector = projector_for(name, names);
        let model = |weights| {
            let model = Model::from_weights(weights).with_context(|| store.label(name))?;
            match projector.and_then(|name| projectors.get(name)) {
                Some(Ok(projector)) => Ok(model.with_projector(projector)),
                Some(Err(error)) => bail!("{error:#}"),
                None => Ok(model),
            }
        };
        Ok(match unless_unreachable(store.shards(parts))? {
            Ok(weights) if weights.is_companion() => None,
            weights => Some(ModelFile {
                name: name.clone(),
                arguments: store.gguf_arguments(name, projector),
                model: weights.and_then(model),
            }),
        })
    };
    let mut files: Vec<ModelFile> = in_parallel(&all, read)?.into_iter().flatten().collect();
    match (files.len(), all.first()) {
        (0, Some(parts)) if tag.is_some() => {
            bail!(
                "{}: it only goes with a model (as a projector or an adapter does), and is not one itself; pick another file",
                store.label(&parts[0])
            )
        }
        (0, _) => Ok(None),
        (1, _) => {
            let ModelFile { arguments, model, .. } = files.remove(0);
            Ok(Some(Found { gguf_arguments: arguments, ..Found::new(Subject::from(model?), store.source()) }))
        }
        _ => Ok(Some(Found::new(Subject::Files(files), store.source()))),
    }
}

/// A broken file is left out of an answer, with its reason. One that could not be fetched may be the best of all, so
/// that fails the whole answer.
fn unless_unreachable(read: Result<Weights>) -> Result<Result<Weights>> {
    match read {
        Err(error) if Unreachable::is_cause_of(&error) => Err(error),
        read => Ok(read),
    }
}

/// The projector that llama.cpp takes for a model (`find_best_sibling` in `common/download.cpp`): one in the deepest
/// folder on the way to it, with the nearest number of bits.
fn projector_for<'a>(model: &str, names: &'a [String]) -> Option<&'a str> {
    let folder = |path: &str| path.rfind('/').map_or(0, |slash| slash + 1);
    let is_projector = |name: &&String| {
        let is_named_so = name[folder(name)..].to_lowercase().contains("mmproj") && name.ends_with(".gguf");
        is_named_so && model.starts_with(&name[..folder(name)])
    };
    let rank =
        |name: &&String| (Reverse(folder(name)), bits_in(name).abs_diff(bits_in(model)), (*name).clone());
    names.iter().filter(is_projector).min_by_key(rank).map(String::as_str)
}

/// The first number in the last word of a name, such as 4 for `m-Q4_K_M.gguf`.
fn bits_in(name: &str) -> u64 {
    let stem = name.split("-00001-of-").next().unwrap_or(name).trim_end_matches(".gguf");
    let tag = stem.rsplit(['-', '.']).next().unwrap_or(stem);
    tag.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok()).unwrap_or(0)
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
