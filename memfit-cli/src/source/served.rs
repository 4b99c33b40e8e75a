//! Finds what a folder or a repository has to serve: a config with its safetensors, or GGUF files.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use memfit_estimate::{Configs, Error, Model, Weights};

use super::store::Store;
use super::{CONFIG, Found, PIPELINE_INDEX, gguf};
use crate::answer::Subject;
use crate::hub::Progress;
use crate::threads::joined;

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// Where ModelOpt states a checkpoint's quantization.
const QUANTIZATION: &str = "hf_quant_config.json";

/// Which GGUF files are asked for.
#[derive(Clone, Copy)]
pub(super) struct GgufChoice<'a> {
    /// Whether they come before a config's weights.
    pub(super) prefers_gguf: bool,
    /// A part of one's name, such as `Q4_K_M`.
    pub(super) tag: Option<&'a str>,
}

/// A weights file, with the other shards that its name implies and the config beside it.
pub(super) fn file(path: &Path, progress: &Progress) -> Result<Found<Subject>> {
    let store = Store::Folder(path.parent().unwrap_or(path).to_owned());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let names = Weights::shards_beside(&name);
    let weights = store.shards(&names)?;
    // Other files beside a config, such as an adapter, are not that model.
    let is_the_model =
        !weights.is_gguf() && ["model", "consolidated"].iter().any(|start| name.starts_with(start));
    let config = if is_the_model { store.parse(CONFIG, Model::from_config) } else { Ok(None) };
    let gguf_arguments = if weights.is_gguf() { store.gguf_arguments(&names[0], None) } else { Vec::new() };
    let found = join(&store, config, Quantization::open(&store), weights, progress);
    Ok(Found { gguf_arguments, ..found.with_context(|| path.display().to_string())? })
}

/// `None` if it has neither a config nor weights.
pub(super) fn find(store: &Store, choice: GgufChoice, progress: &Progress) -> Result<Option<Found<Subject>>> {
    if choice.prefers_gguf || choice.tag.is_some() {
        let names = store.list()?;
        refuse_pipeline(store, &names)?;
        let found = gguf::find(store, &names, choice.tag, progress)?;
        if found.is_some() || choice.tag.is_some() {
            return Ok(found);
        }
    }
    // Asking for all four at once saves three round trips.
    let (config, index, single, quantization) = std::thread::scope(|scope| {
        let config = scope.spawn(|| store.parse(CONFIG, Model::from_config));
        let index = scope.spawn(|| store.parse(INDEX, Weights::shards_in_index));
        let single = scope.spawn(|| store.header(SINGLE));
        let quantization = Quantization::open(store);
        (joined(config), joined(index), joined(single), quantization)
    });
    if config.as_ref().is_err_and(|error| !is_undescribed(error)) {
        return config.map(|_| None);
    }
    if matches!(config, Ok(None)) && store.parse(PIPELINE_INDEX, |_| Ok(()))?.is_some() {
        return Err(is_a_pipeline(&store.label(PIPELINE_INDEX)));
    }
    // As in transformers, a single file comes before an index.
    let weights = match single? {
        Some(single) => Some(single),
        None => index?.map(|shards| store.shards(&shards)).transpose()?,
    };
    if let Some(weights) = weights {
        return join(store, config, quantization, weights, progress).map(Some);
    }
    let names = store.list()?;
    let others: Vec<&String> = names
        .iter()
        .filter(|name| name.ends_with(".safetensors") && !name.contains('/') && !name.starts_with("adapter"))
        .collect();
    if let Some(found) = gguf::find(store, &names, None, progress)? {
        return Ok(Some(found));
    }
    let shards = others.first().map(|first| Weights::shards_beside(first));
    if let Some(shards) = shards.filter(|shards| others.iter().all(|name| shards.contains(name))) {
        let weights = store.shards(&shards)?;
        if !matches!(&config, Ok(Some(model)) if is_too_small(&weights, model)) {
            return join(store, config, quantization, weights, progress).map(Some);
        }
    }
    let model = config?.map(|model| with_processor(quantization.apply(model)?, store)).transpose()?;
    Ok(model.map(|model| Found::new(Subject::from(model), store.source())))
}

/// A file that no index names may be any part of the model, or something else that was left beside it.
fn is_too_small(weights: &Weights, model: &Model) -> bool {
    Model::from_weights(weights.clone()).is_ok_and(|own| own.params() < model.params() / 2)
}

fn refuse_pipeline(store: &Store, names: &[String]) -> Result<()> {
    let has = |file: &str| names.iter().any(|name| name == file);
    if has(PIPELINE_INDEX) && !has(CONFIG) {
        Err(is_a_pipeline(&store.label(PIPELINE_INDEX)))
    } else {
        Ok(())
    }
}

/// Its models are in folders. Any weights at its root are a copy of some of them, or an adapter.
pub(super) fn is_a_pipeline(label: &str) -> anyhow::Error {
    anyhow!("{label}: this is a diffusers pipeline, which is not served; use --mode generate")
}

/// Whether a config is sound, but of a model that is not described.
pub(super) fn is_undescribed(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(Error::UnknownFamily { .. } | Error::Unknown { .. } | Error::NotDescribed(_))
    )
}

/// Weights that are beside such a config still say what the model needs at least.
fn join(
    store: &Store,
    config: Result<Option<Model>>,
    quantization: Quantization,
    weights: Weights,
    progress: &Progress,
) -> Result<Found<Subject>> {
    let model = match config {
        Ok(Some(model)) => with_processor(quantization.apply(model)?, store)?.with_weights(weights),
        Ok(None) => Model::from_weights(weights)?,
        Err(error) => match error.downcast_ref() {
            Some(Error::UnknownFamily(name)) => Model::from_weights(weights)?.of_family(&name.given),
            _ if is_undescribed(&error) => {
                progress(&format!("{error:#}. Going on with the weights alone."));
                Model::from_weights(weights)?
            }
            _ => return Err(error),
        },
    };
    Ok(Found::new(Subject::from(model), store.source()))
}

/// The files beside a config may limit the size of images.
pub(super) fn with_processor(mut model: Model, store: &Store) -> Result<Model> {
    if !model.has_tower() {
        return Ok(model);
    }
    for name in Configs::PROCESSOR_FILES {
        model = store.parse(name, |file| model.clone().with_processor_file(file))?.unwrap_or(model);
    }
    Ok(model)
}

/// The file beside a config that may state its quantization. A fault in it matters only if the config is used.
pub(super) struct Quantization {
    file: Result<Option<Box<dyn Read>>>,
    label: String,
}

impl Quantization {
    pub(super) fn open(store: &Store) -> Self {
        Self { file: store.parse(QUANTIZATION, Ok), label: store.label(QUANTIZATION) }
    }

    pub(super) fn apply(self, model: Model) -> Result<Model> {
        match self.file? {
            Some(file) => model.with_quantization_file(file).context(self.label),
            None => Ok(model),
        }
    }
}
