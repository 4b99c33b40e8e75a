//! Reads the config of a trainer into a job's settings, and words settings as that trainer's keys.
//!
//! Each trainer's reader takes the keys that are modelled. All others are looked up in a table, which says whether
//! one is harmless or which way it would move the figure. A key that is in neither is named as unknown.

mod accelerate;
mod arguments;
mod axolotl;
mod deepspeed;
mod detect;
mod fsdp;
mod keys;
mod llama_factory;
mod pictures;
mod reading;
mod tables;
mod trl;
mod words;

use std::io::Read;

use serde_json::{Map, Value};

use self::keys::{Keys, is_on, shown};
use self::llama_factory::Freeze;
use self::pictures::Pictures;
use self::reading::Reading;
use crate::choice::Trainer;
use crate::error::Error;
use crate::gap::{Gap, printable};
use crate::job::{Field, Job, Setting, Settings};
use crate::model::Model;
use crate::note::Note;
use crate::text;

/// The config of TRL, transformers' Trainer, axolotl or LLaMA-Factory. Reading one runs no code from it.
///
/// ```
/// use memfit_estimate::{Budget, Gpu, Model, Settings, TrainerConfig, TrainerFile, estimate};
///
/// let file = TrainerFile::read("base_model: qwen3-8b\nadapter: qlora\nload_in_4bit: yes".as_bytes())?;
/// let config = TrainerConfig::new(file, &Settings::default(), |path| std::fs::File::open(path))?;
/// let (model, settings) = config.apply(Model::builtin("qwen3-8b")?);
/// let found = estimate(&model, &settings.job_for(&model), &Budget::new(Gpu::named("rtx-4090")?))?;
/// assert!(found.verdict.runs());
/// # Ok::<(), memfit_estimate::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TrainerConfig {
    trainer: Trainer,
    file: TrainerFile,
    /// The keys that a reader took.
    modelled: Vec<String>,
    model: Option<String>,
    settings: Settings,
    /// Whether the weights keep the checkpoint's type, where the trainer would cast them.
    loads_as_stored: bool,
    freeze: Option<Freeze>,
    pictures: Pictures,
    gaps: Vec<Gap>,
    notes: Vec<Note>,
}

/// The keys of a YAML or JSON file, before it is known whose config it is. The default has none.
#[derive(Clone, Debug, Default)]
pub struct TrainerFile(Map<String, Value>);

impl TrainerFile {
    /// Reads YAML or JSON.
    ///
    /// # Errors
    /// If it is neither, or holds no keys.
    pub fn read(reader: impl Read) -> Result<Self, Error> {
        text::read_yaml(reader).map(Self)
    }

    /// The trainer whose keys it has. `None` for any other file, such as a model's config.
    ///
    /// # Errors
    /// If it is a file that only goes with a trainer's config, or the config of a trainer that is not read.
    pub fn trainer(&self) -> Result<Option<Trainer>, Error> {
        Ok(detect::trainer_of(&self.0)?.map(|found| found.trainer))
    }

    /// The same config without a `key`, which has dots if it is under others. `None` if it has no such key.
    pub fn without(mut self, key: &str) -> Option<Self> {
        let mut path = key.split('.');
        let last = path.next_back()?;
        path.try_fold(&mut self.0, |mapping, above| mapping.get_mut(above)?.as_object_mut())?.remove(last)?;
        Some(self)
    }

    /// The same config for a job that `accelerate launch` starts with the file at `path`.
    #[must_use]
    pub fn launched_with(mut self, path: &str) -> Self {
        self.0.insert(accelerate::KEY.to_owned(), path.into());
        self
    }
}

impl TrainerConfig {
    /// Reads a `file` as the `given` trainer would, or else the one whose keys it has. All that is `given` overrules
    /// it. `open` opens the files that it names, for DeepSpeed, FSDP or accelerate.
    ///
    /// # Errors
    /// If the trainer is not known, a file cannot be read, or a key that matters has a value that it cannot have.
    pub fn new<R: Read + 'static>(
        file: TrainerFile,
        given: &Settings,
        open: impl Fn(&str) -> std::io::Result<R>,
    ) -> Result<Self, Error> {
        let mut notes = Vec::new();
        let trainer = match given.trainer {
            Some(trainer) => trainer,
            None => {
                let unknown = || {
                    Error::setting(
                        Field::Trainer,
                        "is needed, since the config's keys do not say whose it is",
                    )
                };
                let found = detect::trainer_of(&file.0)?.ok_or_else(unknown)?;
                notes.extend(found.is_guess.then_some(Note::TrainerGuessed(found.trainer)));
                found.trainer
            }
        };
        let mut keys = Keys::new("", file.0.clone());
        let mut reading = Reading {
            open: &|path| Ok(Box::new(open(path)?)),
            given,
            settings: Settings { trainer: Some(trainer), ..Settings::default() },
            model: None,
            gaps: Vec::new(),
            notes,
            pictures: Pictures::default(),
        };
        let mut loads_as_stored = false;
        let mut freeze = None;
        match trainer {
            Trainer::Transformers => arguments::read(&mut keys, &mut reading)?,
            Trainer::Trl => loads_as_stored = trl::read(&mut keys, &mut reading)?,
            Trainer::Axolotl => axolotl::read(&mut keys, &mut reading)?,
            Trainer::LlamaFactory => freeze = llama_factory::read(&mut keys, &mut reading)?,
        }

        let Reading { settings, model, gaps, mut notes, pictures, .. } = reading;
        let settings: Settings = settings.iter().chain(given.iter()).collect();
        if settings.parallel.is_some() && settings.gpus.is_none() {
            notes.push(Note::CardsNotCounted);
        }
        let is_modelled = |key: &&String| !keys.left().contains_key(*key) && !file.0[*key].is_null();
        let modelled = file.0.keys().filter(is_modelled).cloned().collect();
        Ok(Self { trainer, file, modelled, model, settings, loads_as_stored, freeze, pictures, gaps, notes })
    }

    /// Whose config it is.
    pub fn trainer(&self) -> Trainer {
        self.trainer
    }

    /// The hub id or the path of the model that it names.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// Whether the config itself has this `key`, as [`TrainerFile::without`] takes it.
    pub fn has(&self, key: &str) -> bool {
        self.file.clone().without(key).is_some()
    }

    /// The `model` with all that is not modelled about this config, and the settings of the job on it.
    pub fn apply(&self, model: Model) -> (Model, Settings) {
        let mut settings = self.settings.clone();
        if self.loads_as_stored {
            settings.precision = settings.precision.or(model.stored_precision());
        }
        if let Some(freeze) = &self.freeze {
            settings.train_only.get_or_insert_with(|| freeze.expressions(model.depth()));
        }
        let mut notes = self.notes.clone();
        notes.extend(self.pictures.apply(&model, &mut settings));
        let trusts_code = self.file.0.get("trust_remote_code").is_some_and(is_on);
        notes.extend((trusts_code && model.has_other_code()).then_some(Note::OwnCodeNotRun));
        let other_media = self.pictures.other_media.iter().filter(|_| !model.has_tower());
        let gaps = self.gaps.iter().chain(other_media).cloned().collect();
        (model.trained_by_config(gaps, notes), settings)
    }

    /// The keys that were read into the job, as `key: value`. A long value is cut short.
    pub fn modelled_lines(&self) -> Vec<String> {
        const LONGEST: usize = 48;
        let names_model = |value: &Value| value.as_str().is_some_and(|name| Some(name) == self.model());
        let line = |key: &String| {
            let value = self.file.0.get(key).filter(|value| !names_model(value))?;
            let text = shown(value);
            Some(format!("{key}: {}", if text.len() > LONGEST { "...".to_owned() } else { printable(&text) }))
        };
        self.modelled.iter().filter_map(line).collect()
    }

    /// One of the trainer's defaults as its config would say it. `None` if it has no key for that.
    pub fn line(&self, setting: &Setting) -> Option<String> {
        let lines = self.trainer.lines(setting, false)?;
        let (key, value) = lines.iter().find(|(_, value)| is_on(value)).or(lines.first())?;
        Some(format!("{key}: {}", shown(value)))
    }

    /// The key that has set a `field`, if the config itself has one for it.
    pub fn key_of(&self, field: Field) -> Option<&'static str> {
        let lines = self.trainer.lines(&self.settings.get(field)?, false)?;
        lines
            .into_iter()
            .map(|(key, _)| self.own_word_for(key))
            .rfind(|key| self.file.0.get(*key).is_some_and(is_on))
    }

    /// The lines that change this config's `job` by these `settings`, each in place of any line with its key.
    /// Settings that no config has, such as the card, get none.
    pub fn lines_to_set(&self, settings: &[Setting], job: &Job) -> Vec<String> {
        let has_fsdp = job.parallel.is_some_and(|parallel| parallel.is_fsdp());
        let mut lines: Vec<words::Line> = Vec::new();
        let after = job.clone().with(&settings.iter().cloned().collect());
        let beside = self.trainer.lines_beside(&after).filter(|_| self.trainer.lines_beside(job).is_none());
        let own = settings.iter().filter_map(|setting| self.trainer.lines(setting, has_fsdp)).flatten();
        for (key, value) in own.chain(beside) {
            let key = self.own_word_for(key);
            let value = self.merged(key, value);
            match lines.iter_mut().find(|(own, _)| *own == key) {
                Some(line) => line.1 = value,
                None => lines.push((key, value)),
            }
        }
        // A line that turns a key off is only needed where the config has it on.
        lines.retain(|(key, value)| is_on(value) || self.file.0.get(*key).is_some_and(is_on));
        lines.iter().map(|(key, value)| format!("{key}: {}", shown(value))).collect()
    }

    /// The synonym of a `key` that this config uses.
    fn own_word_for(&self, key: &'static str) -> &'static str {
        let mut synonyms = words::SYNONYMS.into_iter().filter(|all| all.contains(&key)).flatten();
        synonyms.find(|own| self.file.0.contains_key(**own)).unwrap_or(&key)
    }

    /// A value that adds to what the config has under its key.
    fn merged(&self, key: &str, value: Value) -> Value {
        match (self.file.0.get(key).cloned(), value) {
            (Some(Value::Array(mut plugins)), Value::Array(new)) if key == "plugins" => {
                plugins.retain(|plugin| !new.contains(plugin));
                plugins.into_iter().chain(new).collect()
            }
            (Some(Value::Object(mut mapping)), Value::Object(new)) => {
                mapping.retain(|own, _| !new.contains_key(own.trim_start_matches("fsdp_")));
                mapping.into_iter().chain(new).collect()
            }
            (_, value) => value,
        }
    }
}
