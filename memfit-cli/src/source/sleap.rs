//! Finds a SLEAP run's config in a model's folder, and the config of the pretrained encoder that it names.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use memfit_estimate::sleap::Training;

use super::{CONFIG, read};
use crate::hub::{Hub, Progress, RepoId};

/// What sleap-nn leaves in a trained model's folder.
const TRAINING_CONFIG: &str = "training_config.yaml";
/// What the older SLEAP left. Other trainers use this name too.
const LEGACY_CONFIG: &str = "training_config.json";

/// The config in a trained model's folder, or the argument itself if it is one. A config may have any name.
pub(super) fn config_at(argument: &Path) -> Option<PathBuf> {
    // Only a plain file is looked into, since a pipe can be read only once.
    let is_config = |path: &PathBuf| path.is_file() && File::open(path).is_ok_and(Training::is_config);
    let in_folder = Some(argument.join(TRAINING_CONFIG)).filter(|path| path.is_file());
    in_folder.or_else(|| [argument.join(LEGACY_CONFIG), argument.to_owned()].into_iter().find(is_config))
}

pub(super) fn training(path: &Path, progress: &Progress) -> Result<Training> {
    let training = read(path, Training::from_config)?;
    let Some(name) = training.missing_encoder().map(str::to_owned) else { return Ok(training) };
    with_encoder(training, &name, progress)
        .with_context(|| format!("{}: the config's \"model_name\", {name:?}", path.display()))
}

/// A folder wins over a hub id, as it does in transformers.
fn with_encoder(training: Training, name: &str, progress: &Progress) -> Result<Training> {
    let from_folder =
        |folder: &Path| read(&folder.join(CONFIG), |file| training.clone().with_encoder_config(file));
    if Path::new(name).is_dir() {
        return from_folder(Path::new(name));
    }
    let Some(repo) = RepoId::parse(name) else {
        bail!("no such folder; check the path, or give a hub id as OWNER/NAME")
    };
    let hub = Hub::from_environment();
    if let Some(folder) = hub.cached(&repo).filter(|folder| folder.join(CONFIG).is_file()) {
        return from_folder(&folder);
    }
    let config = hub.client(&repo, progress)?.whole(CONFIG)?;
    Ok(training.with_encoder_config(config.as_slice())?)
}
