//! Layer 1: models, as short forward functions over shared blocks.

mod blocks;
mod builtin;
mod caveat;
mod class;
mod common_fields;
mod config;
mod description;
mod families;
mod files;
mod footprint;
mod gaps;
mod llama_like;
mod notes;
mod outline;
mod packing;
mod positions;
mod text;
mod timm;
pub mod vision;

use std::io::Read;
use std::sync::Arc;

pub(crate) use caveat::{Caveat, When};
pub(crate) use config::Config;
pub(crate) use description::{Description, Input};
pub(crate) use footprint::{Footprint, Memory, Span};
pub(crate) use packing::Packing;
use positions::Positions;
pub(crate) use text::read_yaml;

use crate::step::{self, Architecture, Caching, Parameters};
use crate::{Attention, Error, Head, Job, Precision, Weights};

/// A model's architecture. It holds no weights, and is cheap to clone.
#[derive(Clone, Debug)]
pub struct Model {
    family: String,
    /// Without one, only the weights' files say what it is.
    has_config: bool,
    weights: Option<Arc<Weights>>,
    description: Arc<Description>,
    /// The config's first `architectures` entry.
    class: Option<String>,
    /// The config's `dtype`.
    stored_as: Option<Precision>,
    packing: Option<Arc<Packing>>,
    use_cache: bool,
    /// The sizes that the config leaves out, with the family's defaults.
    defaulted: Vec<String>,
    /// What its config or files turn on, and the description does not follow.
    caveats: Vec<Caveat>,
}

impl Model {
    /// Reads a Hugging Face `config.json`.
    ///
    /// The config must have `model_type` and the model's widths and depth. Other fields take the
    /// defaults of that family in transformers, and the estimate's notes name any size that did.
    ///
    /// # Errors
    /// If it cannot be read or is no config, the family is unknown, or a field is missing or unusable.
    pub fn from_config(reader: impl Read) -> Result<Self, Error> {
        Self::describe(&Config::new(text::read_object(reader)?))
    }

    fn describe(config: &Config) -> Result<Self, Error> {
        if timm::is_timm(config) {
            return timm::describe(config);
        }
        let (family, description) = families::describe(config)?;
        let mut description = common_fields::apply(config, family, description)?;
        description.classes = config.classes()?;
        let text = config.part("text_config")?;
        let dtype = [config, &text]
            .into_iter()
            .find_map(|config| ["dtype", "torch_dtype"].iter().find_map(|field| config.get(field)?.as_str()));
        let model = Self {
            family: family.to_owned(),
            has_config: true,
            weights: None,
            description: Arc::new(description),
            class: class::named_in(config)?.map(str::to_owned),
            stored_as: dtype.and_then(|name| name.parse().ok()),
            packing: None,
            use_cache: config.flag("use_cache", true)?,
            defaulted: config.defaulted(),
            caveats: config.caveats(),
        };
        let packing = Packing::read(config, &model)?;
        Ok(Self { packing: packing.map(Arc::new), ..model })
    }

    /// A model that has no config.
    pub(crate) fn described(family: &'static str, description: Description) -> Self {
        let description = Arc::new(description);
        Self {
            family: family.to_owned(),
            has_config: true,
            weights: None,
            description,
            class: None,
            stored_as: None,
            packing: None,
            use_cache: true,
            defaulted: Vec::new(),
            caveats: Vec::new(),
        }
    }

    pub(crate) fn with_caveats(self, caveats: Vec<Caveat>) -> Self {
        Self { caveats, ..self }
    }

    /// Refuses layers that cannot be made.
    pub(crate) fn checked(self) -> Result<Self, Error> {
        self.inventory().map(|_| self)
    }

    /// The config's `model_type`, such as `llama`.
    pub fn family(&self) -> &str {
        &self.family
    }

    /// The number of parameters, without adapters. Tied weights count once.
    pub fn params(&self) -> u64 {
        match self.weights().filter(|_| !self.has_config) {
            Some(weights) => weights.params(),
            None => self.inventory().map_or(0, |inventory| inventory.count),
        }
    }

    /// Its parameters, with the head that the config names.
    fn inventory(&self) -> Result<Parameters, Error> {
        let head = self.head(None).unwrap_or(self.description.heads[0]);
        step::inventory(self.architecture(), &Job::train().head(head).classes(self.description.classes))
    }

    pub(crate) fn description(&self) -> &Description {
        &self.description
    }

    pub(crate) fn architecture(&self) -> &dyn Architecture {
        &*self.description.architecture
    }

    /// The channels of its images, if it reads any.
    pub(crate) fn channels(&self) -> Option<u64> {
        if let Input::Images { channels, .. } = self.description.input { Some(channels) } else { None }
    }

    pub(crate) fn caching(&self) -> Caching {
        if self.use_cache { self.description.caching } else { Caching::Off }
    }

    /// The head that was `asked` for, or else the one that the config names.
    pub(crate) fn head(&self, asked: Option<Head>) -> Result<Head, Error> {
        let heads = &self.description.heads;
        let head = asked.or_else(|| self.class.as_deref().map_or(Some(heads[0]), class::head));
        // A decoder behind an image encoder is "for conditional generation" too.
        let is_decoder = asked.is_none() && head == Some(Head::Seq2SeqLm) && heads[0] == Head::CausalLm;
        let head = if is_decoder { Some(Head::CausalLm) } else { head };
        head.filter(|head| heads.contains(head)).ok_or_else(|| {
            let known = heads.iter().map(Head::to_string).collect::<Vec<_>>().join(", ");
            match (asked, &self.class) {
                (Some(head), _) => Error::setting(
                    "head",
                    format!("{head} is not described for {}; use {known}", self.family),
                ),
                (None, class) => Error::Config {
                    field: "architectures",
                    problem: format!(
                        "names {}, whose head is not described; use `head` with one of {known}",
                        class.as_deref().unwrap_or_default()
                    ),
                },
            }
        })
    }

    /// The attention that transformers would run, if `asked` for one or left to choose.
    pub(crate) fn attention(&self, asked: Option<Attention>) -> Result<Attention, Error> {
        match (asked.or(self.description.attention), self.description.has_sdpa) {
            (Some(Attention::Sdpa), false) => Err(Error::setting(
                "attention",
                format!("sdpa is refused by transformers for this {} model; use eager", self.family),
            )),
            (Some(Attention::Flash), _) if !self.description.has_flash => Err(Error::setting(
                "attention",
                format!("flash cannot add the bias that {} has; use sdpa", self.family),
            )),
            (Some(asked), _) => Ok(asked),
            (None, true) => Ok(Attention::Sdpa),
            (None, false) => Ok(Attention::Eager),
        }
    }
}
