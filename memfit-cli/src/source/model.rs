//! Finds one model's configs, and describes it or has it recorded.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use memfit_estimate::{Configs, Error, Model};

use super::recording::{self, Files};
use super::served::{Quantization, with_processor};
use super::store::Store;
use super::{
    ADAPTER_CONFIG, CONFIG, Found, Options, PIPELINE_INDEX, Source, offline_alternative, repository,
};
use crate::hub::{Hub, Missing, RepoId};

/// A path that holds a config wins, as it does in transformers. Then come built-in names and hub ids.
pub(super) fn find(argument: &Path, options: &Options) -> Result<Found<Model>> {
    let name = argument.to_string_lossy();
    if let Some(path) = main_file_in(argument).or(argument.is_file().then(|| argument.to_owned())) {
        return from_file(&path, Source::File, options);
    }
    if Configs::builtin(&name).is_some() {
        return builtin(&name, options);
    }
    if argument.is_dir() {
        bail!("the folder {name} has no {CONFIG}; give the model's own folder, or the file");
    }
    if argument.exists() {
        return from_file(argument, Source::File, options);
    }
    let hub = Hub::from_environment();
    if let Some(repo) = repository(argument, &hub) {
        return from_hub(&repo, &hub, options);
    }
    if name.contains(['/', '\\']) || [".json", ".gguf", ".safetensors"].iter().any(|end| name.ends_with(end))
    {
        bail!(
            "{name}: no such file or folder; check the path, or give a hub id as OWNER/NAME, with no revision"
        );
    }
    builtin(&name, options)
}

pub(super) fn builtin(name: &str, options: &Options) -> Result<Found<Model>> {
    const HINT: &str =
        "Give a name from \"memfit list models\", a config file or folder, or a hub id as OWNER/NAME";
    let configs = Configs::builtin(name).unwrap_or_default();
    let described = match configs.is_pipeline() {
        true => None,
        false => Some(Ok(Model::builtin(name).map_err(|error| anyhow!("{error}. {HINT}"))?)),
    };
    recording::if_needed(described, Files::Stored(configs, None), name, Source::Builtin, options)
}

/// The file that says what a folder holds.
pub(super) fn main_file_in(folder: &Path) -> Option<PathBuf> {
    [PIPELINE_INDEX, CONFIG, ADAPTER_CONFIG]
        .map(|file| folder.join(file))
        .into_iter()
        .find(|path| path.exists())
}

/// Only a file under its usual name is taken to belong with the files beside it.
fn from_file(path: &Path, source: Source, options: &Options) -> Result<Found<Model>> {
    let label = path.display().to_string();
    let has_usual_name = [CONFIG, PIPELINE_INDEX].iter().any(|name| path.ends_with(name));
    let store = path.parent().filter(|_| has_usual_name).map(|folder| Store::Folder(folder.to_owned()));
    let main = if path.ends_with(PIPELINE_INDEX) { PIPELINE_INDEX } else { CONFIG };
    let mut configs = Configs::default();
    File::open(path)
        .map_err(Error::Read)
        .and_then(|file| configs.add(main, file))
        .with_context(|| label.clone())?;
    from_configs(configs, store, &label, source, options)
}

fn from_hub(repo: &RepoId, hub: &Hub, options: &Options) -> Result<Found<Model>> {
    let config_in = |folder: PathBuf| main_file_in(&folder).filter(|path| !path.ends_with(ADAPTER_CONFIG));
    if let Some(path) = hub.cached(repo).and_then(config_in) {
        return from_file(&path, Source::HubCache, options);
    }
    let fetch = || {
        let client = hub.client(repo, &options.progress)?;
        let (main, bytes) = match client.whole(CONFIG) {
            Err(error) if error.is::<Missing>() => {
                (PIPELINE_INDEX, client.whole(PIPELINE_INDEX).or(Err(error))?)
            }
            config => (CONFIG, config?),
        };
        anyhow::Ok((client, main, bytes))
    };
    let (client, main, bytes) = match fetch() {
        Ok(fetched) => fetched,
        Err(error) if let Some(path) = hub.latest_snapshot(repo).and_then(config_in) => {
            (options.progress)(&format!("{repo}: {error:#}. Using the files in the cache instead."));
            return from_file(&path, Source::HubCache, options);
        }
        Err(error) => bail!("{repo}: {error:#}{}", offline_alternative(repo)),
    };
    let label = format!("{repo}/{main}");
    let mut configs = Configs::default();
    configs.add(main, bytes.as_slice()).with_context(|| label.clone())?;
    from_configs(configs, Some(Store::Hub(client)), &label, Source::Hub, options)
}

fn from_configs(
    configs: Configs,
    store: Option<Store>,
    label: &str,
    source: Source,
    options: &Options,
) -> Result<Found<Model>> {
    let describe = |text: &str| {
        let model = Model::from_config(text.as_bytes()).with_context(|| label.to_owned())?;
        store.iter().try_fold(model, with_files_beside)
    };
    let described = configs.files().find(|&(path, _)| path == CONFIG).map(|(_, text)| describe(text));
    recording::if_needed(described, Files::Stored(configs, store), label, source, options)
}

fn with_files_beside(mut model: Model, store: &Store) -> Result<Model> {
    // On the hub, each file costs a round trip, and this one matters to few but those who serve.
    if matches!(store, Store::Folder(_)) {
        model = Quantization::open(store).apply(model)?;
    }
    with_processor(model, store)
}
