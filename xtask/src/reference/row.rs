//! One reference row, and what it means to the estimator.

use std::fmt;

use anyhow::{Context, Result, ensure};
use memfit_estimate::{Gpu, Job, Model, Settings, TrainerConfig, TrainerFile};
use serde_json::{Map, Value};

pub(crate) type Object = Map<String, Value>;

const BUILTIN_MODELS: &str = include_str!("../../../memfit-estimate/data/models.json");
/// The names that transformers' configs have for a number of layers.
const LAYER_COUNTS: [&str; 6] =
    ["num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_decoder_layers", "depth"];

/// A `model` with an optional `config` and `override`, a `job`, an optional `gpu`, and the measured figures.
///
/// A row with a `trainer` has that trainer's `settings` too. Its `job` is then only what the config cannot say.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Row(pub(crate) Object);

impl Row {
    pub(crate) fn parse(line: &str) -> Result<Self> {
        Ok(Self(serde_json::from_str(line)?))
    }

    pub(crate) fn name(&self) -> &str {
        self.text("model").unwrap_or_default()
    }

    /// Some files have rows with no model. SLEAP's networks need sleap-nn, which the recipe does not run.
    pub(crate) fn can_be_measured(&self) -> bool {
        let has_model = self.0.contains_key("model") || self.0.contains_key("config");
        has_model && !self.name().starts_with("sleap:")
    }

    pub(crate) fn trainer(&self) -> Option<&str> {
        self.text("trainer")
    }

    /// The card whose kernels run. Its size plays no part.
    pub(crate) fn gpu_name(&self) -> &str {
        self.text("gpu").unwrap_or("unlimited")
    }

    /// The model and the job in a line, without the figures.
    pub(crate) fn title(&self) -> String {
        if let (Some(trainer), Some(settings)) = (self.trainer(), self.0.get("settings")) {
            return format!("{} in {trainer} {settings}", self.name());
        }
        match self.0.get("job") {
            Some(job) => format!("{} {job}", self.name()),
            None => format!("the cache of {}", self.0.get("config").unwrap_or_default()["model_type"]),
        }
    }

    /// The row's own config or its built-in model's, with the row's changes.
    pub(crate) fn config(&self) -> Result<Object> {
        let mut config = match self.object("config") {
            Some(own) => own.clone(),
            None => builtin_config(self.name()).with_context(|| {
                format!("{:?} is neither a config file nor a model of `memfit list models`", self.name())
            })?,
        };
        config.extend(self.object("override").cloned().unwrap_or_default());
        Ok(config)
    }

    /// Adds to the row's `override`.
    pub(crate) fn change_config(&mut self, changes: Object) {
        let mut all = self.object("override").cloned().unwrap_or_default();
        all.extend(changes);
        self.0.insert("override".to_owned(), all.into());
    }

    pub(crate) fn cut_to(&mut self, layers: usize) -> Result<()> {
        ensure!(self.torchvision_name().is_none(), "--layers cannot cut {}; leave it out", self.name());
        let changes = changes_for_layers(&self.config()?, layers);
        ensure!(
            !changes.is_empty(),
            "--layers finds none of {} in the config; set the depth with --override",
            LAYER_COUNTS.join(", ")
        );
        self.change_config(changes);
        Ok(())
    }

    pub(crate) fn torchvision_name(&self) -> Option<&str> {
        self.name().strip_prefix("torchvision:")
    }

    pub(crate) fn model_and_job(&self) -> Result<(Model, Job)> {
        let Some(trainer) = self.trainer() else { return Ok((self.model()?, self.job()?)) };
        let mut given: Settings =
            serde_json::from_value(self.object("job").cloned().unwrap_or_default().into())?;
        given.trainer = Some(trainer.parse()?);
        let settings = self.0.get("settings").context("the row has no \"settings\"")?.to_string();
        let config = TrainerConfig::new(TrainerFile::read(settings.as_bytes())?, &given, |path| {
            std::fs::File::open(path)
        })?;
        let (model, settings) = config.apply(self.model()?);
        let job = settings.job_for(&model);
        Ok((model, job))
    }

    fn model(&self) -> Result<Model> {
        Ok(match self.torchvision_name() {
            Some(name) => Model::torchvision(name)?,
            None => Model::from_config(serde_json::to_vec(&self.config()?)?.as_slice())?,
        })
    }

    /// A training row's loop keeps its outputs only if the row says so.
    fn job(&self) -> Result<Job> {
        let mut job = self.object("job").context("the row has no \"job\"")?.clone();
        if job.get("mode").is_none_or(|mode| mode == "train") {
            job.entry("keep_outputs").or_insert(false.into());
        }
        serde_json::from_value(job.into()).context("cannot read the job")
    }

    pub(crate) fn gpu(&self) -> Result<Gpu> {
        let mut gpu = self.text("gpu").map_or(Ok(Gpu::unlimited()), Gpu::named)?;
        gpu.capacity_bytes = None;
        Ok(gpu)
    }

    fn text(&self, field: &str) -> Option<&str> {
        self.0.get(field)?.as_str()
    }

    fn object(&self, field: &str) -> Option<&Object> {
        self.0.get(field)?.as_object()
    }
}

/// The row as a line of its file.
impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        Value::Object(self.0.clone()).fmt(formatter)
    }
}

fn builtin_config(name: &str) -> Option<Object> {
    let entries: Vec<Value> = serde_json::from_str(BUILTIN_MODELS).ok()?;
    entries.iter().find(|entry| entry["name"] == name)?["config"].as_object().cloned()
}

/// Sets each count of layers, here and in nested configs, and cuts the lists that have an entry for each layer.
fn changes_for_layers(config: &Object, layers: usize) -> Object {
    let old_count = LAYER_COUNTS.iter().find_map(|&field| config.get(field)?.as_u64());
    let mut changes = Object::new();
    for (field, value) in config {
        let new = match value {
            Value::Number(_) if LAYER_COUNTS.contains(&field.as_str()) => layers.into(),
            Value::Array(list) if field.contains("layer") && Some(list.len() as u64) == old_count => {
                list.iter().cycle().take(layers).cloned().collect()
            }
            Value::Object(nested) => {
                let mut cut = nested.clone();
                cut.extend(changes_for_layers(nested, layers));
                if cut == *nested {
                    continue;
                }
                cut.into()
            }
            _ => continue,
        };
        changes.insert(field.clone(), new);
    }
    changes
}
