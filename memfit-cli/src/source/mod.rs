//! Finds the model that a MODEL argument names.

mod gguf;
mod served;
mod sleap;
mod store;
pub(crate) mod trainer;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use memfit_estimate::sleap::{Labels, Training};
use memfit_estimate::{Engine, Error, Mode, Model, TrainerFile};
use serde::Serialize;

use self::served::GgufChoice;
use self::store::Store;
use crate::answer::Subject;
use crate::hub::{Hub, Progress, RepoId};

const CONFIG: &str = "config.json";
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
}

/// Weights are looked at only for a model that is to be served, or that has nothing else.
pub(crate) fn find(argument: &Path, options: &Options) -> Result<(Subject, Source)> {
    let Options { mode, engine, ref progress } = *options;
    let name = argument.to_string_lossy();
    let (place, tag) = split_tag(argument, &name);
    let sleap_config = sleap::config_at(argument);
    let is_folder_without_config = argument.is_dir()
        && sleap_config.is_none()
        && [CONFIG, ADAPTER_CONFIG].iter().all(|file| !argument.join(file).exists());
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
    let sleap = |training, source| Ok((Subject::Sleap(Box::new(training)), source));
    let extension = argument.extension().map(|extension| extension.to_string_lossy().to_lowercase());
    match (argument.to_string_lossy().split_once(':'), extension.as_deref()) {
        (Some(("torchvision", name)), _) => {
            let model =
                Model::torchvision(name).map_err(|error| anyhow!("{error}. See \"memfit list models\""))?;
            Ok((Subject::Model(model), Source::Builtin))
        }
        (Some(("sleap", name)), _) => sleap(Training::named(name)?, Source::Builtin),
        (_, Some("gguf" | "safetensors")) if argument.is_file() => {
            Ok((served::file(argument, progress)?, Source::File))
        }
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
        _ => find_model(argument, progress).map(|(model, source)| (Subject::Model(model), source)),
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

/// A path that holds a config wins, as it does in transformers. Then come built-in names and hub ids.
fn find_model(argument: &Path, progress: &Progress) -> Result<(Model, Source)> {
    let name = argument.to_string_lossy();
    let builtin = Model::builtin(&name);
    if argument.is_dir() {
        let config =
            [CONFIG, ADAPTER_CONFIG].map(|file| argument.join(file)).into_iter().find(|path| path.exists());
        return match (config, builtin) {
            (Some(config), _) => Ok((read_config(&config)?, Source::File)),
            (None, Ok(model)) => Ok((model, Source::Builtin)),
            (None, Err(_)) => {
                bail!("the folder {name} has no {CONFIG}; give the model's own folder, or the file")
            }
        };
    }
    if argument.exists() {
        return Ok((read_config(argument)?, Source::File));
    }
    match (builtin, RepoId::parse(&name)) {
        (Ok(model), _) => Ok((model, Source::Builtin)),
        (_, Some(repo)) => from_hub(&repo, progress),
        _ if name.contains(['/', '\\'])
            || [".json", ".gguf", ".safetensors"].iter().any(|end| name.ends_with(end)) =>
        {
            bail!(
                "{name}: no such file or folder; check the path, or give a hub id as OWNER/NAME, with no revision"
            )
        }
        (Err(error), None) => bail!(
            "{error}. Give a name from \"memfit list models\", a config file or folder, or a hub id as OWNER/NAME"
        ),
    }
}

/// Only a config under its usual name is taken to belong with the files beside it.
fn read_config(path: &Path) -> Result<Model> {
    let model = read(path, Model::from_config)?;
    match path.parent() {
        Some(folder) if path.ends_with(CONFIG) => {
            served::Quantization::open(&Store::Folder(folder.to_owned())).apply(model)
        }
        _ => Ok(model),
    }
}

fn read<T>(path: &Path, parse: impl FnOnce(File) -> Result<T, Error>) -> Result<T> {
    File::open(path).map_err(Error::Read).and_then(parse).with_context(|| path.display().to_string())
}

fn from_hub(repo: &RepoId, progress: &Progress) -> Result<(Model, Source)> {
    let hub = Hub::from_environment();
    if let Some(path) = hub.cached(repo).map(|folder| folder.join(CONFIG)).filter(|path| path.is_file()) {
        return Ok((read_config(&path)?, Source::HubCache));
    }
    let config = hub.client(repo, progress).and_then(|client| client.whole(CONFIG));
    let config = config.map_err(|error| anyhow!("{repo}: {error:#}{}", offline_alternative(repo)))?;
    let model = Model::from_config(config.as_slice()).with_context(|| format!("{repo}/{CONFIG}"))?;
    Ok((model, Source::Hub))
}

/// `None` for a MODEL that is neither a folder with files to serve nor a repository.
fn find_served(place: &Path, choice: GgufChoice, progress: &Progress) -> Result<Option<(Subject, Source)>> {
    if place.is_dir() {
        return Ok(served::find(&Store::Folder(place.to_owned()), choice, progress)?
            .map(|found| (found, Source::File)));
    }
    if place.exists() {
        return Ok(None);
    }
    let Some(repo) = RepoId::parse(&place.to_string_lossy()) else { return Ok(None) };
    let hub = Hub::from_environment();
    let cached = hub
        .cached(&repo)
        .and_then(|folder| served::find(&Store::Folder(folder), choice, progress).transpose());
    // The cache may have only the config, some of the shards, or one GGUF of many.
    let is_whole = |found: &Subject| match found {
        Subject::Model(model) => {
            model.weights().is_some_and(|weights| !weights.is_gguf() || choice.tag.is_some())
        }
        Subject::Sleap(_) | Subject::Files(_) => false,
    };
    let fallback = match cached {
        Some(found) if hub.is_offline() || found.as_ref().is_ok_and(is_whole) => {
            return Ok(Some((found?, Source::HubCache)));
        }
        cached => cached.and_then(Result::ok),
    };
    let client = hub.client(&repo, progress).with_context(|| repo.to_string());
    match (client.and_then(|client| served::find(&Store::Hub(client), choice, progress)), fallback) {
        (Ok(Some(found)), _) => Ok(Some((found, Source::Hub))),
        (Ok(None), _) if choice.tag.is_some() => Ok(None),
        (Ok(None), _) => {
            bail!("{repo}: it has no {CONFIG}, safetensors or GGUF; for an adapter, give its base model")
        }
        (Err(error), Some(found)) => {
            progress(&format!("{error:#}. Using the files in the cache instead."));
            Ok(Some((found, Source::HubCache)))
        }
        (Err(error), None) => bail!("{error:#}{}", offline_alternative(&repo)),
    }
}

fn offline_alternative(repo: &RepoId) -> String {
    let same_id = Model::builtins().find(|(_, hub_id)| hub_id.eq_ignore_ascii_case(&repo.to_string()));
    let same_name = Model::builtin(repo.name()).is_ok().then(|| repo.name().to_lowercase());
    let builtin = same_id.map(|(name, _)| name.to_owned()).or(same_name);
    builtin.map(|name| format!(". The built-in {name} needs no network or token")).unwrap_or_default()
}
