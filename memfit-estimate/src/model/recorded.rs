//! Models that are not described, and whose jobs are recorded instead.

use std::sync::Arc;

use super::caveat::When;
use super::configs::Configs;
use super::description::{Description, Images};
use super::inventory::Inventory;
use super::outline::Outline;
use super::positions::Positions;
use super::{Model, common_fields};
use crate::choice::{Attention, Head};
use crate::error::Error;
use crate::gap::{Gap, Part, printable};
use crate::gpu::Gpu;
use crate::nn::{Footprint, Matrix, MatrixKind};
use crate::recipe::{Profile, Recipe, Recordings};

impl Model {
    /// A model whose jobs the `recipe` runs on the real library. Each estimate of a new job then takes seconds.
    ///
    /// The recipe must be for these `configs`. `head` is the one that jobs will ask for, and `gpu` the card that they
    /// are recorded on. Other cards replay those recordings, unless only one of the two predates Ampere.
    ///
    /// # Errors
    /// If the library cannot make the model.
    pub fn recorded(
        recipe: Arc<dyn Recipe>,
        configs: &Configs,
        head: Option<Head>,
        gpu: &Gpu,
    ) -> Result<Self, Error> {
        let recordings = Recordings::new(recipe, head, gpu)?;
        let profile = &recordings.profile;
        let config = configs.config();
        if !profile.runs_own_code {
            common_fields::note_remote_code(&config, &profile.family)?;
        }
        common_fields::note_generation(&config)?;
        if let Some(method) = profile.quantization.as_deref().filter(|&method| method != "bitsandbytes") {
            let what = format!("the checkpoint's quantization ({})", printable(method));
            config.not_modelled(Gap::less(what, Part::Weights), When::Always);
        }

        let mut description = description_of(profile);
        common_fields::stretch_positions(&config.text_part()?, &profile.family, &mut description)?;
        let model = Self::new(&printable(&profile.family), description, inventory_of(profile));
        Ok(Self {
            has_other_code: config.get("auto_map").is_some() && !profile.runs_own_code,
            stored_as: config.dtype()?,
            caveats: config.caveats(),
            recordings: Some(Arc::new(recordings)),
            ..model
        })
    }

    /// Whether a recording would say more of a job with this `head` than its description does: that is only an
    /// outline, or lacks the head.
    pub fn needs_recording(&self, head: Option<Head>) -> bool {
        self.description.is_outline || self.head(head).is_err()
    }

    /// The libraries that record it, each with its version. `None` for a described model.
    pub fn recorded_with(&self) -> Option<&[String]> {
        self.profile().map(|profile| profile.libraries.as_slice())
    }

    pub(crate) fn is_recorded(&self) -> bool {
        self.recordings.is_some()
    }

    pub(crate) fn recordings(&self) -> Option<&Recordings> {
        self.recordings.as_deref()
    }

    pub(crate) fn with_recordings(&self, recordings: Recordings) -> Self {
        Self { recordings: Some(Arc::new(recordings)), ..self.clone() }
    }

    pub(crate) fn profile(&self) -> Option<&Profile> {
        self.recordings().map(|recordings| &*recordings.profile)
    }
}

/// It only fills in and checks a job's fields, and is never simulated.
fn description_of(profile: &Profile) -> Description {
    let heads = [&[profile.head], profile.other_heads.as_slice()].concat();
    Description {
        text: profile.text.map(|text| match text.most {
            Some(most) if text.is_learned => Positions::Learned(most),
            Some(most) => Positions::Rotary(most),
            None => Positions::Relative,
        }),
        images: profile.image.map(|size| Images { channels: 3, size, is_fixed: false }),
        classes: profile.classes.unwrap_or(0).max(1),
        is_transformer: profile.attention.is_some(),
        has_sdpa: profile.attention == Some(Attention::Sdpa),
        has_flash: profile.has_flash,
        ..Description::transformer(&heads, Outline::default())
    }
}

/// What the ceilings of gaps are computed from.
fn inventory_of(profile: &Profile) -> Inventory {
    let largest_matrix = Matrix {
        path: String::new(),
        kind: MatrixKind::Linear,
        in_features: profile.text.map_or(profile.params, |text| text.largest_matrix),
        out_features: 1,
        copies: 1,
    };
    let vocab_size = profile.text.map_or(0, |text| text.vocab_size);
    Inventory {
        params: profile.params,
        layers: profile.text.map_or(0, |text| text.layers),
        matrices: vec![largest_matrix],
        footprint: Some(Footprint { vocab_size, ..Footprint::default() }),
        ..Inventory::default()
    }
}
