//! What has been found in a config so far, and what the readers of all trainers have in common.

use std::io::Read;

use serde_json::{Map, Value};

use super::keys::{Keys, as_mapping, is_on, shown};
use super::pictures::Pictures;
use super::tables::{self, HARMLESS, Table};
use crate::choice::{Attention, Autocast, Optimizer, Precision};
use crate::error::Error;
use crate::gap::{Ceiling, Gap, Part, printable};
use crate::job::{Probability, Settings};
use crate::note::Note;
use crate::plan::ALL_LINEAR;
use crate::suggest::is_slip;
use crate::text;

/// Opens a file that a config names.
pub(super) type Open<'a> = &'a dyn Fn(&str) -> std::io::Result<Box<dyn Read>>;

pub(super) struct Reading<'a> {
    pub(super) open: Open<'a>,
    /// What the user has said beside the config, which overrules it.
    pub(super) given: &'a Settings,
    pub(super) settings: Settings,
    pub(super) model: Option<String>,
    pub(super) pictures: Pictures,
    pub(super) gaps: Vec<Gap>,
    pub(super) notes: Vec<Note>,
}

impl Reading<'_> {
    /// Lists something that `key` asks for and that is not modelled.
    pub(super) fn not_modelled(&mut self, key: &str, value: &str, gap: impl FnOnce(String) -> Gap) {
        self.gaps.push(gap(format!("{key}: {}", printable(value))).of_key(key));
    }

    /// The same where nothing is known of what it does.
    pub(super) fn unknown_value(&mut self, key: &str, value: &str) {
        self.not_modelled(key, value, |what| Gap::either(what, Part::Everything));
    }

    /// Accounts for each key that is left: it is harmless, not modelled, or unknown.
    pub(super) fn account_for(&mut self, keys: &Keys, tables: &[&Table]) {
        for (key, value) in keys.left() {
            let path = keys.path(key);
            let gap = match tables::heading_of(key, tables) {
                Some(heading) => tables::gap(heading, path.clone()).filter(|_| is_on(value)),
                None if value.is_null() => None,
                None => self.unknown_key(keys, key, tables),
            };
            self.gaps.extend(gap.map(|gap| gap.of_key(&path)));
        }
    }

    /// A slip in the name of a harmless key is harmless too, and gets a note.
    fn unknown_key(&mut self, keys: &Keys, key: &str, tables: &[&Table]) -> Option<Gap> {
        let listed = tables.iter().flat_map(|table| table.keys()).filter(|name| !name.ends_with('*'));
        let plain = key.to_lowercase().replace('-', "_");
        let nearest = keys.asked().iter().chain(listed).min_by_key(|name| strsim::osa_distance(&plain, name));
        let nearest = nearest.filter(|name| is_slip(&plain, name));
        let path = keys.path(key);
        let Some(meant) = nearest else {
            return Some(Gap::either(format!("{path}, which is no key that memfit knows"), Part::Everything));
        };
        if !keys.asked().contains(meant) && tables::heading_of(meant, tables) == Some(HARMLESS) {
            self.notes.push(Note::MisspeltKey { key: path, meant });
            return None;
        }
        Some(Gap::either(format!("{path}, which looks like a slip for {meant}"), Part::Everything))
    }

    /// The mapping that a `key` holds, or that is in the JSON or YAML file which it names.
    pub(super) fn mapping_or_file(&self, key: &str, value: &Value) -> Result<Keys, Error> {
        let wrong = |problem| Error::Key { key: key.to_owned(), problem };
        let mapping: Map<String, Value> = match (as_mapping(value), value.as_str()) {
            (Some(mapping), _) => mapping,
            (None, Some(path)) => {
                let name = printable(path);
                let file = (self.open)(path).map_err(|error| {
                    wrong(format!("names {name}, which cannot be opened: {error}. Run memfit where you start the trainer"))
                })?;
                text::read_yaml(file).map_err(|error| wrong(format!("names {name}: {error}")))?
            }
            (None, None) => {
                return Err(wrong(format!("is {}; give the path of a file", printable(&shown(value)))));
            }
        };
        Ok(Keys::new(&format!("{key}."), mapping))
    }

    /// A name from transformers' `OptimizerNames`, or one of axolotl's own.
    pub(super) fn optimizer(&mut self, keys: &mut Keys, key: &'static str) -> Result<(), Error> {
        /// These keep no more than two moments of each weight, and work on one weight at a time.
        const NO_LARGER_THAN_ADAMW: [&str; 13] = [
            "galore",
            "q_galore",
            "apollo",
            "lomo",
            "adalomo",
            "muon",
            "dion",
            "sinkgd",
            "came",
            "flash_",
            "paged_",
            "schedule_free",
            "optimi",
        ];
        let Some(name) = keys.word(key)?.filter(|_| self.given.optimizer.is_none()) else { return Ok(()) };
        self.settings.optimizer = Some(match name.as_str() {
            "adamw_hf" | "adamw_apex_fused" | "adamw_torch_npu_fused" => Optimizer::AdamWFused,
            "adamc" | "adopt_adamw" | "stable_adamw" => Optimizer::AdamW,
            _ => name.parse().unwrap_or_else(|_| {
                if NO_LARGER_THAN_ADAMW.iter().any(|start| name.starts_with(start)) {
                    self.not_modelled(key, &name, lighter_optimizer);
                } else {
                    self.unknown_value(key, &name);
                }
                Optimizer::AdamWFused
            }),
        });
        Ok(())
    }

    /// A value of transformers' `attn_implementation`.
    pub(super) fn attention(&mut self, key: &str, name: &str) {
        // Compiled flex attention and xformers too save only their inputs, their output and a number for each query.
        let is_like_flash = ["flash", "flex", "xformers"].iter().any(|part| name.contains(part));
        self.settings.attention = if is_like_flash { Some(Attention::Flash) } else { name.parse().ok() };
        if self.settings.attention.or(self.given.attention).is_none() {
            self.unknown_value(key, name);
        }
    }

    /// `bf16` and `fp16` as the Trainer has them, where each turns autocast on.
    pub(super) fn mixed_precision(&mut self, bf16: Option<bool>, fp16: Option<bool>) {
        self.settings.autocast = match (bf16, fp16) {
            (Some(true), _) => Some(Autocast::Bf16),
            (_, Some(true)) => Some(Autocast::Fp16),
            (Some(false), _) => Some(Autocast::Off),
            (None, _) => self.settings.autocast,
        };
    }

    /// Whether the job has adapters, by the config or by what overrules it.
    pub(super) fn has_adapters(&self) -> bool {
        self.settings.lora_rank.or(self.given.lora_rank).is_some()
    }

    /// Takes the keys that say what adapters are like. They only count if the job has any.
    pub(super) fn adapters(
        &mut self,
        keys: &mut Keys,
        key_of_targets: &str,
        mut targets: Vec<String>,
        modules_to_save: Vec<String>,
    ) -> Result<(), Error> {
        let dropout = keys.number("lora_dropout")?;
        if !self.has_adapters() {
            return Ok(());
        }
        if let Some(rate) = dropout {
            let wrong = || keys.wrong("lora_dropout", &rate.to_string(), "a number from 0 to 1");
            self.settings.lora_dropout = Some(Probability::new(rate).ok_or_else(wrong)?);
        }
        if targets.len() > 1
            && let Some(place) = targets.iter().position(|target| target == "embed_tokens")
        {
            self.not_modelled(key_of_targets, &targets.remove(place), |what| {
                Gap::more(what).at_most(Ceiling::Matrices)
            });
        }
        if targets.len() > 1 && targets.iter().any(|target| target == ALL_LINEAR) {
            if targets.iter().any(|target| target == "lm_head") {
                self.not_modelled(key_of_targets, "lm_head", |what| Gap::more(what).at_most(Ceiling::Logits));
            }
            targets = vec![ALL_LINEAR.to_owned()];
        }
        self.settings.lora_targets = (!targets.is_empty()).then_some(targets);
        self.settings.modules_to_save = (!modules_to_save.is_empty()).then_some(modules_to_save);
        Ok(())
    }

    /// The `kwargs` of checkpointing.
    pub(super) fn checkpointing_kwargs(&mut self, keys: &mut Keys, key: &'static str) -> Result<(), Error> {
        let mut kwargs = keys.section(key)?;
        self.settings.reentrant = kwargs.switch("use_reentrant")?.or(self.settings.reentrant);
        for harmless in ["preserve_rng_state", "determinism_check", "debug"] {
            kwargs.take(harmless);
        }
        if kwargs.take_as_switch("selective") {
            self.not_modelled(&kwargs.path("selective"), "true", Gap::more);
        }
        self.account_for(&kwargs, &[]);
        Ok(())
    }

    /// Offloading is modelled for the inputs of checkpointed layers. Without those it can only save.
    pub(super) fn offload_activations(&mut self, key: &str, checkpoints_by_default: bool) {
        if self.given.checkpointing.or(self.settings.checkpointing).unwrap_or(checkpoints_by_default) {
            self.settings.offload_activations = Some(true);
        } else {
            self.not_modelled(key, "true", |what| Gap::less(what, Part::Activations));
        }
    }
}

/// An optimizer that is simulated as AdamW. Its step may decompose or project a matrix.
pub(super) fn lighter_optimizer(what: String) -> Gap {
    Gap::either(what, Part::TrainingState).at_most(Ceiling::Matrices)
}

/// A `dtype` as `from_pretrained` takes it. The inner `None` is `auto`: the checkpoint's own.
pub(super) fn dtype(keys: &mut Keys, key: &'static str) -> Result<Option<Option<Precision>>, Error> {
    let convert = |value: &Value| match value.as_str()?.trim_start_matches("torch.") {
        "auto" => Some(None),
        name => name.parse().ok().map(Some),
    };
    keys.read(key, convert, "auto, bfloat16, float16 or float32")
}
