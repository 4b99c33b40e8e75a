//! How a row is given on the command line.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::row::{Object, Row};

#[derive(clap::Args)]
pub(crate) struct RowFlags {
    /// A built-in name, torchvision:NAME, the path of a config.json, or a whole reference row in JSON
    model: String,
    /// Cut the model to this many layers
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    layers: Option<u16>,
    /// Change fields of the config, as in '{"sliding_window": 64}'
    #[arg(long = "override", value_name = "JSON", value_parser = object)]
    changes: Option<Object>,
    /// The card whose kernels run [default: an A100]
    #[arg(long, value_name = "NAME")]
    gpu: Option<String>,
    /// Run this trainer itself, with its own keys in place of a job's fields. The key "job" holds fields beside them
    #[arg(long, value_name = "NAME", value_parser = ["transformers", "trl", "axolotl", "llama-factory"])]
    trainer: Option<String>,
}

impl RowFlags {
    /// The row that these flags describe. A `job` replaces that of a whole row.
    pub(crate) fn row(&self, job: Option<&Object>) -> Result<Row> {
        let mut row = self.model_row()?;
        if let Some(changes) = &self.changes {
            row.change_config(changes.clone());
        }
        if let Some(layers) = self.layers {
            row.cut_to(layers.into())?;
        }
        if let Some(gpu) = &self.gpu {
            row.0.insert("gpu".to_owned(), gpu.as_str().into());
        }
        if let (Some(trainer), Some(settings)) = (&self.trainer, job) {
            let mut settings = settings.clone();
            let job = settings.remove("job").unwrap_or_else(|| Object::new().into());
            let fields = [("trainer", trainer.as_str().into()), ("settings", settings.into()), ("job", job)];
            row.0.extend(fields.map(|(name, value)| (name.to_owned(), value)));
        } else if let Some(job) = job {
            row.0.insert("job".to_owned(), job.clone().into());
        }
        // A row of caches.jsonl has no job, and no model's name.
        if row.0.contains_key("model") && !row.0.contains_key("job") {
            bail!(r#"give a job after the model, such as '{{"batch": 2, "seq": 200, "precision": "bf16"}}'"#);
        }
        Ok(row)
    }

    fn model_row(&self) -> Result<Row> {
        let mut row = if self.model.trim_start().starts_with('{') {
            Row::parse(&self.model).context("the row is not valid JSON")?
        } else {
            Row(Object::from_iter([("model".to_owned(), self.model.as_str().into())]))
        };
        // A config file is copied into the row, which then needs nothing beside it.
        let path = Path::new(row.name()).to_owned();
        if path.is_file() {
            let config = std::fs::read_to_string(&path).map_err(Into::into).and_then(|text| object(&text));
            let config = config.with_context(|| format!("cannot read the config {}", path.display()))?;
            let family = config.get("model_type").cloned();
            let family = family.with_context(|| format!("{} has no \"model_type\"", path.display()))?;
            row.0.insert("model".to_owned(), family);
            row.0.insert("config".to_owned(), config.into());
        }
        if row.torchvision_name().is_none() {
            // A wrong name is reported now, and not after PyTorch has started.
            row.config()?;
        }
        Ok(row)
    }
}

pub(crate) fn object(text: &str) -> Result<Object> {
    Ok(serde_json::from_str(text)?)
}
