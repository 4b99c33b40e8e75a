//! What the estimate command knows beside its findings.

use memfit_estimate::{Field, Naming, Setting, Settings, TrainerConfig};

use crate::card::Card;
use crate::cli::naming::AsFlags;
use crate::source::Source;

/// How the model and the card were found.
pub(crate) struct Context {
    /// The model as the user or their config named it.
    pub(crate) model: String,
    pub(crate) source: Source,
    /// What to install so that the model is recorded, where that would say more.
    pub(crate) to_record: Option<String>,
    /// How llama.cpp finds the model, if it is one GGUF.
    pub(crate) gguf_arguments: Vec<String>,
    pub(crate) trusts_remote_code: bool,
    pub(crate) card: Card,
    pub(crate) trainer: Option<TrainerContext>,
}

/// The trainer that runs the job.
pub(crate) struct TrainerContext {
    pub(crate) config: TrainerConfig,
    /// `None` where the user only named the trainer.
    pub(crate) file: Option<String>,
    /// Whether the file only stands for an object in Python.
    pub(crate) is_unsaved: bool,
    /// What the flags said, without the config.
    pub(crate) flags: Settings,
}

impl Context {
    /// The config in whose keys a `field` is best named: there is a file, and no flag overrules it.
    fn config_for(&self, field: Field) -> Option<&TrainerConfig> {
        let trainer = self.trainer.as_ref().filter(|it| it.file.is_some() && it.flags.get(field).is_none());
        trainer.map(|trainer| &trainer.config)
    }
}

impl Naming for Context {
    fn field(&self, field: Field) -> String {
        let key = self.config_for(field).and_then(|config| config.key_of(field));
        key.map_or_else(|| AsFlags.field(field), str::to_owned)
    }

    fn setting(&self, setting: &Setting) -> String {
        let line = self.config_for(setting.field()).and_then(|config| config.line(setting));
        line.unwrap_or_else(|| AsFlags.setting(setting))
    }
}
