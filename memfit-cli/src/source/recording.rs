//! Decides whether a model is recorded, and gathers what the recipe needs of it.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use memfit_estimate::{Configs, Error, Gpu, Head, Mode, Model};

use super::served::{is_a_pipeline, is_undescribed};
use super::store::{Store, in_parallel};
use super::{Found, Options, Source};
use crate::hub::Progress;
use crate::process::record::{Libraries, ModelFiles, Python, recipe_for};

/// What the user said about recording, and what a recording must know of the job beforehand.
pub(crate) struct Recording {
    /// Whether a described model is recorded too.
    pub(crate) always: bool,
    pub(crate) python: Option<PathBuf>,
    pub(crate) trusts_remote_code: bool,
    pub(crate) head: Option<Head>,
    pub(crate) gpu: Gpu,
    /// Takes a line that replaces the one before it.
    pub(crate) status: Progress,
}

/// Where a model's files are.
pub(super) enum Files {
    /// Its main config, and the place that has the rest, if there is more.
    Stored(Configs, Option<Store>),
    Torchvision(String),
}

/// The `described` model if that is enough, and else a recorded one. A pipeline has no description at all.
pub(super) fn if_needed(
    described: Option<Result<Model>>,
    files: Files,
    label: &str,
    source: Source,
    options: &Options,
) -> Result<Found<Model>> {
    let recording = &options.recording;
    let runs_own_code = recording.trusts_remote_code && files.configs().is_some_and(Configs::names_own_code);
    let is_asked_for = recording.always || runs_own_code;
    let is_needed = match &described {
        Some(Ok(model)) => model.needs_recording(recording.head),
        Some(Err(error)) => is_undescribed(error),
        None => true,
    };
    let described = match described {
        None if options.mode == Some(Mode::Serve) => return Err(is_a_pipeline(label)),
        Some(described) if options.mode == Some(Mode::Serve) || !is_needed && !is_asked_for => {
            return Ok(Found::new(described?, source));
        }
        described => described,
    };

    let libraries = files.libraries();
    let Some(python) = Python::choose(recording.python.as_deref(), libraries)? else {
        let install = libraries.install_command();
        let why = match described {
            Some(Ok(model)) if !is_asked_for => {
                return Ok(Found { to_record: Some(install), ..Found::new(model, source) });
            }
            Some(Ok(_)) => "a recording was asked for".to_owned(),
            Some(Err(error)) => format!("{}, so it must be recorded", why_not_described(&error)),
            None => "this is a diffusers pipeline, so it must be recorded".to_owned(),
        };
        bail!("{label}: {why}. That needs PyTorch for CUDA, and no GPU: {install}, or give --python");
    };
    let (configs, files) = files.gather(runs_own_code)?;
    let recipe = recipe_for(python, files, recording.status.clone())?;
    let model = Model::recorded(recipe, &configs, recording.head, &recording.gpu);
    Ok(Found::new(model.with_context(|| label.to_owned())?, source))
}

fn why_not_described(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(Error::UnknownFamily(name)) => name.to_string(),
        _ => error.root_cause().to_string(),
    }
}

impl Files {
    fn configs(&self) -> Option<&Configs> {
        match self {
            Self::Stored(configs, _) => Some(configs),
            Self::Torchvision(_) => None,
        }
    }

    fn libraries(&self) -> Libraries {
        match self.configs() {
            None => Libraries::Torchvision,
            Some(configs) if configs.is_pipeline() => Libraries::Diffusers,
            Some(configs) if configs.is_timm() => Libraries::Timm,
            Some(_) => Libraries::Transformers,
        }
    }

    /// The recipe sees only this copy. So a model's own code is not even there, unless it is trusted.
    fn gather(self, trusts_its_code: bool) -> Result<(Configs, ModelFiles)> {
        let mut model = ModelFiles { trusts_its_code, ..ModelFiles::default() };
        let (mut configs, store) = match self {
            Self::Stored(configs, store) => (configs, store),
            Self::Torchvision(name) => {
                model.torchvision = Some(name);
                (Configs::default(), None)
            }
        };
        if let Some(store) = store {
            for (name, bytes) in read_all(&store, &configs.companions())? {
                configs.add(&name, bytes.as_slice()).with_context(|| store.label(&name))?;
            }
            if trusts_its_code {
                let is_module = |name: &String| name.ends_with(".py") && !name.contains(['/', '\\']);
                let modules: Vec<String> = store.list()?.into_iter().filter(is_module).collect();
                model.files.extend(read_all(&store, &modules)?);
            }
        }
        model.files.extend(configs.files().map(|(path, text)| (path.to_owned(), text.into())));
        Ok((configs, model))
    }
}

/// Those that are there.
fn read_all(store: &Store, names: &[String]) -> Result<Vec<(String, Vec<u8>)>> {
    let read = |name: &String| {
        store.parse(name, |mut file| {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).map_err(Error::Read)?;
            Ok((name.clone(), bytes))
        })
    };
    Ok(in_parallel(names, read)?.into_iter().flatten().collect())
}
