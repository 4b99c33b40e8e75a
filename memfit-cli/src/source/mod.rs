//! Finds the model that a MODEL argument names.

mod gguf;
mod model;
mod recording;
mod served;
mod sleap;
mod store;
pub(crate) mod trainer;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use memfit_estimate::sleap::{Labels, Training};
use memfit_estimate::{Configs, Engine, Error, Mode, Model, TrainerFile};
use serde::Serialize;

use self::recording::Files;
pub(crate) use self::recording::Recording;
use self::served::GgufChoice;
use self::store::Store;
use crate::answer::Subject;
use crate::hub::{Hub, Progress, RepoId};

const CONFIG: &str = "config.json";
/// What marks a diffusers pipeline.
const PIPELINE_INDEX: &str = "model_index.json";
const ADAPTER_CONFIG: &str = "adapter_config.json";
const DEFAULT_BACKBONE: &str = "unet_medium_rf";

/// Where a model's description came from.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    Builtin,
    File,
    HubCache,
    Hub,
}

/// What is known of the job before its model is found.
pub(crate) struct Options {
    pub(crate) mode: Option<Mode>,
    pub(crate) engine: Option<Engine>,
    pub(crate) progress: Progress,
    pub(crate) recording: Recording,
}

/// A model, or what stands for one, with how it was found.
pub(crate) struct Found<T> {
    pub(crate) model: T,
    pub(crate) source: Source,
    /// The command that installs what it takes to record it, if it would have been recorded.
    pub(crate) to_record: Option<String>,
    /// The arguments with which llama.cpp finds a GGUF and its projector.
    pub(crate) gguf_arguments: Vec<String>,
}

impl<T> Found<T> {
    fn new(model: T, source: Source) -> Self {
        Self { model, source, to_record: None, gguf_arguments: Vec::new() }
    }

    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Found<U> {
        let Self { model, source, to_record, gguf_arguments } = self;
        Found { model: change(model), source, to_record, gguf_arguments }
    }
}

/// Weights are looked at only for a model that is to be served, or that has nothing else.
pub(crate) fn find(argument: &Path, options: &Options) -> Result<Found<Subject>> {
    let Options { mode, engine, ref progress, .. } = *options;
    let name = argument.to_string_lossy();
    let (place, tag) = split_tag(argument, &name);
    let sleap_config = sleap::config_at(argument);
    let is_folder_without_config =
        argument.is_dir() && sleap_config.is_none() && model::main_file_in(argument).is_none();
    if mode == Some(Mode::Serve) || tag.is_some() || mode.is_none() && is_folder_without_config {
        let choice = GgufChoice { prefers_gguf: engine == Some(Engine::LlamaCpp), tag };
        if let Some(found) = find_served(place, choice, progress)? {
            return Ok(found);
        }
        anyhow::ensure!(
            tag.is_none(),
            "{name}: it has no GGUF files to choose from; leave out the colon and what follows"
        );
    }
    let sleap = |training, source| Ok(Found::new(Subject::Sleap(Box::new(training)), source));
    let extension = argument.extension().map(|extension| extension.to_string_lossy().to_lowercase());
    match (argument.to_string_lossy().split_once(':'), extension.as_deref()) {
        (Some(("torchvision", name)), _) => {
            let model =
                Model::torchvision(name).map_err(|error| anyhow!("{error}. See \"memfit list models\""))?;
            let files = Files::Torchvision(name.to_lowercase());
            Ok(recording::if_needed(Some(Ok(model)), files, name, Source::Builtin, options)?
                .map(Subject::from))
        }
        (Some(("sleap", name)), _) => sleap(Training::named(name)?, Source::Builtin),
        (_, Some("gguf" | "safetensors")) if argument.is_file() => served::file(argument, progress),
        (_, Some("bin" | "pt" | "pth" | "ckpt" | "onnx" | "h5")) if argument.is_file() => {
            bail!(
                "{name}: only safetensors and GGUF weights are read; give the config.json, or size a script with memfit rehearse"
            )
        }
        (_, Some("slp")) => {
            sleap(Training::named(DEFAULT_BACKBONE)?.with_labels(&labels(argument)?), Source::File)
        }
        (_, Some("yaml" | "yml")) if sleap_config.is_none() && read(argument, TrainerFile::read).is_ok() => {
            bail!(
                "{name}: its keys are not those of TRL, the Trainer, axolotl, LLaMA-Factory or SLEAP. If it is for one of the first four, add --trainer"
            )
        }
        (_, extension) if sleap_config.is_some() || matches!(extension, Some("yaml" | "yml")) => {
            sleap(sleap::training(sleap_config.as_deref().unwrap_or(argument), progress)?, Source::File)
        }
        _ => Ok(model::find(argument, options)?.map(Subject::from)),
    }
}

/// Splits a GGUF's type off a folder or a repository, as in `unsloth/Qwen3-8B-GGUF:Q4_K_M`.
fn split_tag<'a>(argument: &'a Path, name: &'a str) -> (&'a Path, Option<&'a str>) {
    if !argument.exists()
        && let Some((place, tag)) = name.rsplit_once(':')
        && (Path::new(place).is_dir() || RepoId::parse(place).is_some())
    {
        return (Path::new(place), Some(tag));
    }
    (argument, None)
}

pub(crate) fn labels(path: &Path) -> Result<Labels> {
    read(path, Labels::read)
}

fn read<T>(path: &Path, parse: impl FnOnce(File) -> Result<T, Error>) -> Result<T> {
    File::open(path).map_err(Error::Read).and_then(parse).with_context(|| path.display().to_string())
}

/// `None` for a MODEL that is neither a folder with files to serve nor a repository.
fn find_served(place: &Path, choice: GgufChoice, progress: &Progress) -> Result<Option<Found<Subject>>> {
    if place.is_dir() {
        return served::find(&Store::Folder(place.to_owned()), choice, progress);
    }
    let hub = Hub::from_environment();
    let Some(repo) = repository(place, &hub) else { return Ok(None) };
    let in_cache = |folder| {
        let found = served::find(&Store::Folder(folder), choice, progress).transpose()?;
        Some(found.map(|found| Found { source: Source::HubCache, ..found }))
    };
    // The cache may have only the config, some of the shards, or one GGUF of many.
    let is_whole = |found: &Found<Subject>| match &found.model {
        Subject::Model(model) => {
            model.weights().is_some_and(|weights| !weights.is_gguf() || choice.tag.is_some())
        }
        Subject::Sleap(_) | Subject::Files(_) => false,
    };
    let fallback = match hub.cached(&repo).and_then(in_cache) {
        Some(found) if hub.is_offline() || found.as_ref().is_ok_and(is_whole) => return found.map(Some),
        cached => cached.or_else(|| hub.latest_snapshot(&repo).and_then(in_cache)).and_then(Result::ok),
    };
    let client = hub.client(&repo, progress).with_context(|| repo.to_string());
    match (client.and_then(|client| served::find(&Store::Hub(client), choice, progress)), fallback) {
        (Ok(None), _) if choice.tag.is_none() => {
            bail!("{repo}: it has no {CONFIG}, safetensors or GGUF; for an adapter, give its base model")
        }
        (Ok(found), _) => Ok(found),
        (Err(error), Some(found)) => {
            progress(&format!("{error:#}. Using the files in the cache instead."));
            Ok(Some(found))
        }
        (Err(error), None) => bail!("{error:#}{}", offline_alternative(&repo)),
    }
}

/// The repository that a MODEL names, unless it is a path or a built-in name.
fn repository(argument: &Path, hub: &Hub) -> Option<RepoId> {
    let name = argument.to_string_lossy();
    if argument.exists() {
        return None;
    }
    // The oldest repositories have no owner, as in `distilgpt2`. Most such words are slips for a built-in name.
    let without_owner =
        || RepoId::without_owner(&name).filter(|repo| Configs::builtin(&name).is_none() && hub.has(repo));
    RepoId::parse(&name).or_else(without_owner)
}

fn offline_alternative(repo: &RepoId) -> String {
    let same_id = Model::builtins().find(|(_, hub_id)| hub_id.eq_ignore_ascii_case(&repo.to_string()));
    let same_name = Model::builtin(repo.name()).is_ok().then(|| repo.name().to_lowercase());
    let builtin = same_id.map(|(name, _)| name.to_owned()).or(same_name);
    builtin.map(|name| format!(". The built-in {name} needs no network or token")).unwrap_or_default()
}
