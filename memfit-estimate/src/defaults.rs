//! The defaults that follow from a model's checkpoint: its mode and its precision.

use crate::choice::{CacheDtype, Engine, Mode, Precision};
use crate::job::{Job, Settings};
use crate::model::Model;

impl Settings {
    /// The job that these describe. A model that comes with its weights is served unless they say otherwise,
    /// and a served model keeps its checkpoint's precision.
    pub fn job_for(&self, model: &Model) -> Job {
        let usual_mode = if model.weights().is_some() { Mode::Serve } else { Mode::Train };
        let mut job = Job::new(self.implied_mode().unwrap_or(usual_mode));
        if job.mode == Mode::Serve {
            job.precision = self.served_precision(model).unwrap_or(job.precision);
        }
        job.with(self)
    }

    /// transformers loads a checkpoint as it is stored. The other engines narrow fp32 to 16 bits.
    fn served_precision(&self, model: &Model) -> Option<Precision> {
        let in_transformers = match self.engine {
            Some(engine) => engine == Engine::Transformers,
            None => self.cache_dtype.is_none_or(|dtype| dtype == CacheDtype::Half),
        };
        model.stored_precision().filter(|&stored| stored != Precision::Fp32 || in_transformers)
    }
}
