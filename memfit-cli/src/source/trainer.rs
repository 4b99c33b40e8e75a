//! A trainer's config as MODEL, and the model that it names.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use memfit_estimate::{Model, Settings, TrainerConfig, TrainerFile};

use super::{Found, Options, model};

/// A trainer's config is a page or two. A larger file is something else, and is not parsed twice.
const LARGEST_BYTES: u64 = 1 << 20;

/// What the command line says about a job that a trainer runs.
pub(crate) struct Arguments<'a> {
    /// MODEL: a config, or with a trainer among the `given` settings, a model.
    pub(crate) subject: &'a Path,
    /// It overrules the config's model.
    pub(crate) model: Option<&'a Path>,
    pub(crate) accelerate_config: Option<&'a Path>,
    /// Keys of the config to pass over.
    pub(crate) ignored: &'a [String],
    pub(crate) given: &'a Settings,
}

/// A job that a trainer runs.
pub(crate) struct Trained {
    pub(crate) config: TrainerConfig,
    /// `None` where the user only named the trainer.
    pub(crate) file: Option<String>,
    pub(crate) found: Found<Model>,
    /// The model as it was named.
    pub(crate) model_name: String,
}

/// `None` if MODEL is no trainer's config and no trainer is named.
pub(crate) fn find(arguments: &Arguments, options: &Options) -> Result<Option<Trained>> {
    let Arguments { subject, model, accelerate_config, ignored, given } = *arguments;
    let name = subject.display().to_string();
    let keys = read_keys(arguments).with_context(|| name.clone())?;
    let file = keys.is_some().then(|| name.clone());
    if file.is_none() && model.is_some() {
        bail!(
            "--model overrules the model in a trainer's config, and {name} has no trainer's keys; leave one of them out"
        );
    }
    if file.is_none() && given.trainer.is_none() {
        anyhow::ensure!(
            accelerate_config.is_none(),
            "--accelerate-config needs a trainer's config as MODEL, or --trainer"
        );
        anyhow::ensure!(ignored.is_empty(), "--ignore needs a trainer's config as MODEL; leave it out");
        return Ok(None);
    }

    let mut keys = keys.unwrap_or_default();
    for key in ignored {
        keys =
            keys.without(key).with_context(|| format!("--ignore names {key}, which is no key of {name}"))?;
    }
    if let Some(path) = accelerate_config {
        keys = keys.launched_with(&path.to_string_lossy());
    }
    let config =
        TrainerConfig::new(keys, given, |path| open_near(subject, path)).with_context(|| name.clone())?;
    let (model_name, found) = match (model.or(file.is_none().then_some(subject)), config.model()) {
        (Some(path), _) => (path.display().to_string(), model::find(path, options)?),
        (None, Some(named)) => {
            let found = find_named(subject, named, options);
            (
                named.to_owned(),
                found.with_context(|| format!("cannot get the model of {name} (--model gives another)"))?,
            )
        }
        (None, None) => bail!("{name} names no model; give one with --model"),
    };
    Ok(Some(Trained { config, file, found, model_name }))
}

/// `None` for any other file, whose own reader then says what is wrong with it.
fn read_keys(arguments: &Arguments) -> Result<Option<TrainerFile>> {
    let path = arguments.subject;
    let is_yaml = path
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"));
    let is_surely_config =
        arguments.model.is_some() && path.is_file() || is_yaml && arguments.given.trainer.is_some();
    if is_surely_config {
        let keys = TrainerFile::read(File::open(path).map_err(memfit_estimate::Error::Read)?)?;
        return Ok((keys.trainer()?.or(arguments.given.trainer).is_some()).then_some(keys));
    }
    let is_small_file = path.metadata().is_ok_and(|about| about.is_file() && about.len() <= LARGEST_BYTES);
    let keys = is_small_file.then(|| TrainerFile::read(File::open(path).ok()?).ok()).flatten();
    match keys {
        Some(keys) if keys.trainer()?.is_some() => Ok(Some(keys)),
        _ => Ok(None),
    }
}

/// A trainer takes a path from where it is started. That is here, or else a folder above its `config`.
fn near(config: &Path, path: &str) -> Option<PathBuf> {
    let config = std::path::absolute(config).ok()?;
    let above = config.ancestors().skip(1).map(|folder| folder.join(path));
    [PathBuf::from(path)].into_iter().chain(above).find(|path| path.exists())
}

fn open_near(config: &Path, path: &str) -> io::Result<File> {
    match near(config, path) {
        Some(found) if found.is_file() => File::open(found),
        Some(_) => Err(io::Error::other("it is no plain file")),
        None => Err(io::Error::other("there is no such file")),
    }
}

/// A built-in model stands for its hub id and for its makers' chat version, which spares the network and a token.
fn find_named(config: &Path, name: &str, options: &Options) -> Result<Found<Model>> {
    if let Some(path) = near(config, name).filter(|path| path.is_file() || path.join(super::CONFIG).is_file())
    {
        return model::find(&path, options);
    }
    Model::builtin_name_for(name)
        .map_or_else(|| model::find(Path::new(name), options), |it| model::builtin(it, options))
}
