//! What a config says of images and of the tower that reads them. It only counts for a model that has one.

use crate::gap::Gap;
use crate::job::Settings;
use crate::model::Model;
use crate::note::Note;

/// The parameters that LLaMA-Factory's `get_forbidden_modules` leaves to be trained beside a frozen tower.
const ALL_BUT_THE_TOWER: [&str; 3] =
    [r".*language_model\.", "lm_head", r".*\.(merger|multi_modal_projector|embed_vision)\."];

/// How many sizes of image are tried, evenly spaced up to the largest.
const SIZES: u64 = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Pictures {
    /// Whether the trainer hands the model images, if the data has any.
    pub(super) are_read: bool,
    /// The size that they are scaled to.
    pub(super) size: Option<[u64; 2]>,
    /// The area that larger ones are scaled down to.
    pub(super) most_pixels: Option<u64>,
    pub(super) freezes_tower: bool,
    /// Whether the projector of a frozen tower is trained.
    pub(super) trains_projector: bool,
    /// What is not modelled if the model has no tower for images, and so reads something else.
    pub(super) other_media: Option<Gap>,
}

impl Pictures {
    /// Fills in what the `settings` leave open. A config does not say how many images an example has, so one is assumed.
    pub(super) fn apply(&self, model: &Model, settings: &mut Settings) -> Option<Note> {
        if !model.has_tower() {
            return None;
        }
        let trains_all = settings.lora_rank.is_none() && settings.train_only.is_none();
        if self.freezes_tower && self.trains_projector && trains_all && settings.freeze_tower.is_none() {
            settings.train_only = Some(ALL_BUT_THE_TOWER.map(str::to_owned).into());
        } else if self.freezes_tower {
            settings.freeze_tower.get_or_insert(true);
        }

        let is_assumed = self.are_read && settings.images.is_none();
        if is_assumed {
            settings.images = Some(1);
        }
        if settings.images > Some(0) {
            settings.image =
                settings.image.map(|size| self.capped(size)).or_else(|| self.largest(model, settings));
        }
        is_assumed.then_some(Note::OneImage)
    }

    fn capped(&self, size: [u64; 2]) -> [u64; 2] {
        let area = size[0] as f64 * size[1] as f64;
        self.most_pixels.map_or(size, |most| scaled(size, (most as f64 / area).sqrt().min(1.0)))
    }

    /// The largest image that the config allows, and that leaves its tokens room in the sequence.
    fn largest(&self, model: &Model, settings: &Settings) -> Option<[u64; 2]> {
        let allowed = self.size.or(self.most_pixels.map(|pixels| [pixels.isqrt(); 2]));
        let (None, Some(processor), Some(seq)) = (self.size, model.processor(), settings.seq) else {
            return allowed;
        };
        let start = allowed.unwrap_or(processor.usual_size());
        let has_room = |&size: &[u64; 2]| processor.process(size).tokens < seq / settings.images.unwrap_or(1);
        (1..=SIZES).rev().map(|share| scaled(start, share as f64 / SIZES as f64)).find(has_room).or(allowed)
    }
}

fn scaled(size: [u64; 2], factor: f64) -> [u64; 2] {
    size.map(|side| ((side as f64 * factor) as u64).max(1))
}
