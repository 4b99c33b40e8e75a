//! A row of measurements: a model, a job and a card.

use memfit_estimate::sleap::Training;
use memfit_estimate::{Error, Gpu, Job, Model};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::{config, model_from};

#[derive(Deserialize)]
pub(crate) struct Case {
    /// A built-in name, `torchvision:NAME`, `sleap:` with any label, or any label for a row with a `config`.
    pub(crate) model: String,
    /// The config of a model that is not built in, or of such an encoder in a SLEAP network.
    config: Option<Map<String, Value>>,
    /// Changes to a built-in config, or a whole training config of sleap-nn's.
    #[serde(default, rename = "override")]
    changes: Value,
    /// The card whose kernels ran. Its size was unlimited.
    pub(crate) gpu: Option<String>,
    #[serde(deserialize_with = "as_measured")]
    pub(crate) job: Job,
}

/// A training row's loop kept its outputs only if the row says so.
fn as_measured<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Job, D::Error> {
    let mut job = Map::deserialize(deserializer)?;
    if job.get("mode").is_none_or(|mode| mode == "train") {
        job.entry("keep_outputs").or_insert(false.into());
    }
    serde_json::from_value(job.into()).map_err(serde::de::Error::custom)
}

impl Case {
    pub(crate) fn model(&self) -> Model {
        self.try_model().unwrap()
    }

    pub(crate) fn try_model(&self) -> Result<Model, Error> {
        match self.model.split_once(':') {
            Some(("torchvision", name)) => Model::torchvision(name),
            Some(_) => {
                let mut training = Training::from_config(self.changes.to_string().as_bytes()).unwrap();
                if let Some(encoder) = &self.config {
                    training =
                        training.with_encoder_config(serde_json::to_vec(encoder).unwrap().as_slice())?;
                }
                (training.image, training.crop) = (self.job.image, self.job.image.map(|[side, _]| side));
                training.model()
            }
            None => {
                let mut config = self.config.clone().unwrap_or_else(|| config(&self.model, &Value::Null));
                config.extend(self.changes.as_object().cloned().unwrap_or_default());
                model_from(&config)
            }
        }
    }

    pub(crate) fn gpu(&self) -> Gpu {
        let mut gpu = self.gpu.as_deref().map_or(Ok(Gpu::unlimited()), Gpu::named).unwrap();
        gpu.capacity_bytes = None;
        gpu
    }
}
