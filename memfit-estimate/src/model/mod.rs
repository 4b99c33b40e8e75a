//! Models, as short forward functions over shared blocks.

mod blocks;
mod builtin;
mod caveat;
mod class;
mod common_fields;
mod config;
mod configs;
mod decoder;
mod description;
mod families;
mod files;
mod gaps;
mod gguf;
mod inventory;
mod notes;
mod outline;
mod positions;
mod processor;
mod quantization;
mod recorded;
mod timm;
mod towers;
pub mod vision;

use std::io::Read;
use std::sync::Arc;

pub use builtin::BuiltinPipeline;
pub(crate) use caveat::{Caveat, When};
pub(crate) use config::Config;
pub use configs::Configs;
pub(crate) use description::{Caching, Description, Images};
pub(crate) use gguf::{Gguf, Projector};
pub(crate) use positions::Positions;

use self::decoder::Experts;
use self::gguf::Depth;
use self::inventory::Inventory;
use self::processor::Processor;
use self::quantization::QuantizationConfig;
use crate::arithmetic::{product, sum};
use crate::choice::{Attention, Head, Precision, Quantization};
use crate::error::Error;
use crate::gap::Gap;
use crate::job::Field;
use crate::nn::{CacheLayer, Footprint, MatrixKind, Storage};
use crate::note::Note;
use crate::plan::Plan;
use crate::recipe::Recordings;
use crate::text;
use crate::weights::Weights;

/// A model's architecture. It holds no weights, and is cheap to clone.
#[derive(Clone, Debug)]
pub struct Model {
    family: String,
    /// Without one, only the weights' files say what it is.
    has_config: bool,
    weights: Option<Arc<Weights>>,
    /// Of a GGUF.
    stated_depth: Depth,
    projector: Option<Projector>,
    description: Arc<Description>,
    /// With the head that the config names.
    inventory: Arc<Inventory>,
    /// The config's first `architectures` entry.
    class: Option<String>,
    /// The config's `dtype`.
    stored_as: Option<Precision>,
    quantization: Option<Arc<QuantizationConfig>>,
    /// The description's, with the limits of the model's own files.
    processor: Option<Processor>,
    /// What stands in for the description, for a model that is recorded.
    recordings: Option<Arc<Recordings>>,
    use_cache: bool,
    /// Whether its config names code in its repository, which the figures are not for.
    has_other_code: bool,
    /// The sizes that the config leaves out, with the family's defaults.
    defaulted: Vec<String>,
    /// What its config or files turn on, and the description does not follow.
    caveats: Vec<Caveat>,
    /// What its reader should know of the config that trains it.
    config_notes: Vec<Note>,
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
            let (family, description) = timm::describe(config)?;
            return Self::described(family, description);
        }
        let (family, mut description) = families::describe(config)?;
        description.classes = config.classes()?;
        let class = class::named_in(config)?;
        let head = class::head_of(class, &description).unwrap_or(description.heads[0]);
        let inventory = Inventory::take(&description, head)?;
        common_fields::apply(config, family, &mut description, &inventory)?;

        let stored_as = config.dtype()?;
        let quantization = QuantizationConfig::read(config, &description, &inventory, stored_as)?;
        Ok(Self {
            class: class.map(str::to_owned),
            stored_as,
            quantization: quantization.map(Arc::new),
            use_cache: config.flag("use_cache", true)?,
            has_other_code: config.get("auto_map").is_some(),
            defaulted: config.defaulted(),
            caveats: config.caveats(),
            ..Self::new(family, description, inventory)
        })
    }

    /// A model that has no config.
    pub(crate) fn described(family: &str, description: Description) -> Result<Self, Error> {
        let inventory = Inventory::take(&description, description.heads[0])?;
        Ok(Self::new(family, description, inventory))
    }

    fn new(family: &str, description: Description, inventory: Inventory) -> Self {
        Self {
            family: family.to_owned(),
            has_config: true,
            weights: None,
            stated_depth: Depth::default(),
            projector: None,
            processor: description.processor,
            recordings: None,
            description: Arc::new(description),
            inventory: Arc::new(inventory),
            class: None,
            stored_as: None,
            quantization: None,
            use_cache: true,
            has_other_code: false,
            defaulted: Vec::new(),
            caveats: Vec::new(),
            config_notes: Vec::new(),
        }
    }

    pub(crate) fn with_caveats(self, caveats: Vec<Caveat>) -> Self {
        Self { caveats, ..self }
    }

    /// This model in a job whose trainer's config has these gaps and notes.
    pub(crate) fn trained_by_config(mut self, gaps: Vec<Gap>, config_notes: Vec<Note>) -> Self {
        self.caveats.extend(gaps.into_iter().map(|gap| Caveat { gap, when: When::Always }));
        Self { config_notes, ..self }
    }

    /// Whether several heads of queries share their keys and values.
    pub(crate) fn has_grouped_queries(&self) -> bool {
        self.footprint().is_some_and(|footprint| {
            let is_grouped = |layer: &CacheLayer| matches!(*layer, CacheLayer::KeyValue { heads, .. } if Some(heads) < footprint.num_attention_heads);
            footprint.layers.iter().any(is_grouped)
        })
    }

    /// Whether any layer keeps a state in place of keys and values, and is simulated.
    pub(crate) fn has_recurrence(&self) -> bool {
        !self.description.is_outline && self.footprint().is_some_and(Footprint::has_states)
    }

    /// What transformers expects the weights to take, with so many bytes for each that is not quantized. It leaves
    /// the scales out.
    pub(crate) fn bytes_as_loaded(&self, plan: &Plan, bytes_per_weight: u64) -> u64 {
        let storage = self.storage(plan);
        let quantized = self.inventory.matrices.iter().filter_map(|matrix| {
            let values = product(&[matrix.in_features, matrix.out_features, matrix.copies]);
            match storage {
                Storage::Nf4OnLoad { .. } if matrix.is_plain_linear() => Some([values, values / 2]),
                Storage::Int8OnLoad if matrix.is_plain_linear() => Some([values, values]),
                Storage::Checkpoint(schemes) => Some([values, schemes.get(&matrix.path)?.bytes(matrix)]),
                Storage::Nf4OnLoad { .. } | Storage::Int8OnLoad | Storage::Unquantized => None,
            }
        });
        let [values, bytes] =
            quantized.fold([0; 2], |all, one| [sum([all[0], one[0]]), sum([all[1], one[1]])]);
        // A config may name a head that the job does without.
        let unused_head = self
            .inventory
            .matrices
            .iter()
            .find(|matrix| matrix.kind == MatrixKind::LmHead && !plan.head.generates());
        let values = values + unused_head.map_or(0, |head| head.in_features * head.out_features);
        sum([product(&[self.inventory.params.saturating_sub(values), bytes_per_weight]), bytes])
    }

    pub(crate) fn has_other_code(&self) -> bool {
        self.has_other_code
    }

    /// How many layers it has.
    pub(crate) fn depth(&self) -> usize {
        if self.has_config { self.inventory.layers } else { self.stated_depth.layers as usize }
    }

    /// The config's `model_type`, such as `llama`.
    pub fn family(&self) -> &str {
        &self.family
    }

    /// The number of parameters, without adapters. Tied weights count once.
    pub fn params(&self) -> u64 {
        match self.weights() {
            Some(weights) if !self.has_config => weights.params(),
            Some(_) | None => self.inventory.params,
        }
    }

    pub(crate) fn description(&self) -> &Description {
        &self.description
    }

    /// What it keeps of each sequence, if that is known.
    pub(crate) fn footprint(&self) -> Option<&Footprint> {
        self.inventory.footprint.as_ref()
    }

    pub(crate) fn has_experts(&self) -> bool {
        self.inventory.has_experts() || self.footprint().is_some_and(|footprint| footprint.experts.is_some())
    }

    /// Whether it has experts, and these LoRA targets reach them.
    pub(crate) fn adapts_experts(&self, targets: &[String]) -> bool {
        self.inventory.has_adaptable_experts && targets.iter().any(|target| Experts::are_adapted_by(target))
    }

    pub(crate) fn caching(&self) -> Caching {
        if self.use_cache { self.description.caching } else { Caching::Off }
    }

    /// How its matrices lie on the card. As in transformers, a quantized checkpoint overrules the job.
    pub(crate) fn storage(&self, plan: &Plan) -> Storage<'_> {
        let as_the_job_asks = match plan.quantize {
            Some(Quantization::Nf4) => Storage::Nf4OnLoad { double_quant: plan.double_quant },
            Some(Quantization::Int8) => Storage::Int8OnLoad,
            // The engines that have other quantizations size them themselves.
            Some(_) | None => Storage::Unquantized,
        };
        self.quantization.as_ref().and_then(|checkpoint| checkpoint.storage(plan)).unwrap_or(as_the_job_asks)
    }

    /// The head that was `asked` for, or else the one that the config names.
    pub(crate) fn head(&self, asked: Option<Head>) -> Result<Head, Error> {
        let heads = &self.description.heads;
        let known = || heads.iter().map(Head::to_string).collect::<Vec<_>>().join(", ");
        let problem = match (asked, class::head_of(self.class.as_deref(), &self.description)) {
            (Some(head), _) if heads.contains(&head) => return Ok(head),
            (None, Some(head)) => return Ok(head),
            (Some(head), _) => format!("{head} is not supported for {}; use {}", self.family, known()),
            (None, None) => format!(
                "is needed, since the config's \"architectures\" names {}, whose head is not supported; use one of {}",
                self.class.as_deref().unwrap_or_default(),
                known()
            ),
        };
        Err(Error::setting(Field::Head, problem))
    }

    /// The attention that transformers would run, if `asked` for one or left to choose.
    pub(crate) fn attention(&self, asked: Option<Attention>) -> Result<Attention, Error> {
        let Description { attention, has_sdpa, has_flash, .. } = *self.description;
        let usual = if has_sdpa { Attention::Sdpa } else { Attention::Eager };
        let problem = match asked.or(attention).unwrap_or(usual) {
            Attention::Sdpa if !has_sdpa => {
                format!("sdpa is refused by transformers for this {} model; use eager", self.family)
            }
            Attention::Flash if !has_flash => {
                format!("flash cannot add the bias that {} has; use sdpa", self.family)
            }
            chosen @ (Attention::Sdpa | Attention::Flash | Attention::Eager) => return Ok(chosen),
        };
        Err(Error::setting(Field::Attention, problem))
    }
}
