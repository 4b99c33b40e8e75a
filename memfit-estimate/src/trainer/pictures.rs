//! What a config says of images and of the tower that reads them. It only counts for a model that has one.

use crate::gap::Gap;
use crate::job::Settings;
use crate::model::Model;
use crate::note::Note;

/// The parameters that LLaMA-Factory's `get_forbidden_modules` leaves to be trained beside a frozen tower.
const ALL_BUT_THE_TOWER: [&str; 3] =
    [r".*language_model\.", "lm_head", r".*\.(merger|multi_modal_projector|embed_vision)\."];

#[derive(Clone, Debug, Default)]
pub(super) struct Pictures {
    /// Whether the trainer hands the model images, if the data has any.
    pub(super) are_read: bool,
    /// The size that they are scaled to, or kept within.
    pub(super) size: Option<[u64; 2]>,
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

        let size = settings.image.or(self.size);
        let tokens = model.processor().map(|it| it.process(size.unwrap_or(it.usual_size())).tokens);
        // A trainer drops or cuts an example whose image is longer than its sequence.
        let has_room =
            settings.image.is_some() || tokens.zip(settings.seq).is_none_or(|(image, seq)| image < seq);
        let is_assumed = self.are_read && has_room && settings.images.is_none();
        if is_assumed {
            settings.images = Some(1);
        }
        if settings.images > Some(0) {
            settings.image = size;
        }
        is_assumed.then_some(Note::OneImage)
    }
}
