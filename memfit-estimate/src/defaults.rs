//! The defaults that follow from a model's checkpoint or from a trainer: the mode, the precision and the batch.

use crate::choice::{Autocast, Engine, Mode, Precision, Trainer};
use crate::job::{Job, Probability, Settings};
use crate::model::Model;

impl Settings {
    /// The job that these describe. A model that comes with its weights is served unless they say otherwise,
    /// and a served model keeps its checkpoint's precision. A trainer brings its own defaults.
    pub fn job_for(&self, model: &Model) -> Job {
        let usual_mode =
            if model.weights().is_some() && self.trainer.is_none() { Mode::Serve } else { Mode::Train };
        let mut job = Job::new(self.implied_mode().unwrap_or(usual_mode));
        if job.mode == Mode::Serve {
            job.precision = self.served_precision(model).unwrap_or(job.precision);
        }
        // What vLLM keeps free of a card is the rest of its utilization.
        if self.implied_engine() == Some(Engine::Vllm) {
            let share = |percent: f64| Probability::new((100.0 - percent) / 100.0);
            job.gpu_memory_utilization = self.headroom.and_then(share);
        }
        if let Some(trainer) = self.trainer {
            job = self.as_trainer_starts(trainer, job, model);
        }
        job.with(self)
    }

    /// The defaults that a job cannot leave open. The others are in `resolve/trainer.rs`.
    fn as_trainer_starts(&self, trainer: Trainer, job: Job, model: &Model) -> Job {
        let description = model.description();
        let stored = model.stored_precision().unwrap_or(Precision::Fp32);
        let job = job.padded(description.text.is_some());
        match trainer {
            Trainer::Transformers => job.batch(8).precision(stored),
            Trainer::Trl => job.batch(8).autocast(Autocast::Bf16).checkpointing(true),
            Trainer::Axolotl => {
                let autocast = match self.precision {
                    Some(Precision::Fp32) => Autocast::Off,
                    Some(Precision::Fp16) => Autocast::Fp16,
                    _ => Autocast::Bf16,
                };
                job.precision(Precision::Bf16)
                    .autocast(autocast)
                    .expandable_segments(self.alloc_conf.is_none())
            }
            Trainer::LlamaFactory => {
                // Its launcher sets this for the processes that it starts, which it does on several cards.
                let is_launched = self.gpus.is_some_and(|gpus| gpus > 1);
                job.batch(8)
                    .precision(stored)
                    .checkpointing(true)
                    .upcast_trained(true)
                    .expandable_segments(is_launched)
            }
        }
    }

    /// transformers loads a checkpoint as it is stored. The other engines narrow fp32 to 16 bits.
    fn served_precision(&self, model: &Model) -> Option<Precision> {
        let in_transformers = self.implied_engine().is_none_or(|engine| engine == Engine::Transformers);
        model.stored_precision().filter(|&stored| stored != Precision::Fp32 || in_transformers)
    }
}
