//! A training run in its user's terms: the settings that they give, and advice that they can follow.

use super::Training;
use crate::advice::{Advice, Change};
use crate::budget::Budget;
use crate::choice::Head;
use crate::estimate::estimate;
use crate::job::{Job, Setting, Settings};
use crate::report::Estimate;

/// Advice rounds a scale down to a multiple of 0.05.
const SCALE_STEPS: f64 = 20.0;

impl Training {
    /// This run, with `given` in place of what its config says.
    #[must_use]
    pub fn with(self, given: &Settings) -> Self {
        // Edges that were read belong to the skeleton that was read.
        let has_same_skeleton = given.keypoints.is_none() || given.keypoints == self.keypoints;
        let own_edges = if has_same_skeleton { self.edges } else { None };
        let head = given.head.or(self.head);
        // Identities are no categories of boxes, nor the other way round.
        let has_same_classes =
            head.is_some_and(Head::is_detection) == self.head.is_some_and(Head::is_detection);
        let labelled = self.labelled.filter(|_| given.frames.is_none());
        let own_frames =
            labelled.map(|frames| frames.trained_on(head, self.options.extra_frames)).or(self.frames);
        let mut options = self.options;
        if head != self.head {
            // These are the strides of another head's layers.
            options.head.other_strides = [None; 2];
        }
        Self {
            head,
            batch: given.batch.or(self.batch),
            image: given.image.or(self.image),
            channels: given.channels.or(self.channels),
            keypoints: given.keypoints.or(self.keypoints),
            edges: given.edges.or(own_edges),
            classes: given.classes.or(self.classes.filter(|_| has_same_classes)),
            frames: given.frames.or(own_frames),
            crop: given.crop.or(self.crop),
            input_scale: given.input_scale.or(self.input_scale),
            output_stride: given.output_stride.or(self.output_stride),
            filters: given.filters.or(self.filters),
            filters_rate: given.filters_rate.or(self.filters_rate),
            max_stride: given.max_stride.or(self.max_stride),
            labelled,
            options,
            ..self
        }
    }

    /// Each of its fields that has a value.
    pub(crate) fn settings(&self) -> Settings {
        Settings {
            head: self.head,
            batch: self.batch,
            image: self.image,
            channels: self.channels,
            keypoints: self.keypoints,
            edges: self.edges,
            classes: self.classes,
            frames: self.frames,
            crop: self.crop,
            input_scale: self.input_scale,
            output_stride: self.output_stride,
            filters: self.filters,
            filters_rate: self.filters_rate,
            max_stride: self.max_stride,
            ..Settings::default()
        }
    }

    /// Its [job](Self::job), with those of the `given` settings that are not already a part of its model.
    pub fn job_with(&self, given: &Settings) -> Job {
        let mut job = self.job().with(&Settings { image: None, classes: None, ..given.clone() });
        job.mode = given.implied_mode().unwrap_or(job.mode);
        job
    }

    /// These `settings` as overrides for `sleap-nn train`, whose dotted names are the keys of its config.
    pub fn overrides(&self, settings: &[Setting]) -> Vec<String> {
        let crop = if self.options.is_tiled { "tiling.tile_size" } else { "crop_size" };
        let lines = |setting: &Setting| match setting {
            // An embedding's batch is made of groups, which have keys of their own.
            Setting::Batch(batch) if self.head != Some(Head::Embedding) => ["train", "val"]
                .map(|data| format!("trainer_config.{data}_data_loader.batch_size={batch}"))
                .into(),
            Setting::InputScale(scale) => vec![format!("data_config.preprocessing.scale={scale}")],
            Setting::Crop(side) => vec![format!("data_config.preprocessing.{crop}={side}")],
            _ => Vec::new(),
        };
        settings.iter().flat_map(lines).collect()
    }

    /// The size of a crop, or else of a frame, before scaling and padding.
    pub(crate) fn input_size(&self) -> Option<[u64; 2]> {
        self.resolved().crop.map(|side| [side; 2]).or(self.image)
    }

    pub(crate) fn with_input_size(&self, size: [u64; 2]) -> Self {
        match self.resolved().crop {
            Some(_) => Self { crop: Some(size[0]), ..self.clone() },
            None => Self { image: Some(size), ..self.clone() },
        }
    }

    /// Restates advice about the job of `known`. A SLEAP user cannot shrink the frames, but sets a crop or a scale.
    pub fn restate(&self, advice: Vec<Advice>, known: &Estimate, budget: &Budget) -> Vec<Advice> {
        let mut restated = Vec::new();
        for piece in advice {
            let place = piece.changes.iter().position(|change| matches!(change, Change::Image(_)));
            let (Some(place), Some([smaller, _]), Some([side, _])) =
                (place, piece.job.image, known.job.image)
            else {
                restated.push(piece);
                continue;
            };
            let share = smaller as f64 / side as f64;
            let crop = self.resolved().crop.map(|crop| Change::Crop((crop as f64 * share) as u64));
            let scale = (self.input_scale.unwrap_or(1.0) * share * SCALE_STEPS).floor() / SCALE_STEPS;
            // Tiles are cut after scaling, and an embedding's crops are not scaled.
            let scale = self.is_input_scaled().then_some(Change::InputScale(scale));
            for change in crop.into_iter().chain(scale) {
                let mut piece = piece.clone();
                piece.changes[place] = change;
                restated.extend(self.simulated_again(piece, known, budget));
            }
        }
        restated
    }

    /// Padding follows the crop and the scale, so the input may not be the one that the advice was found with.
    fn simulated_again(&self, advice: Advice, known: &Estimate, budget: &Budget) -> Option<Advice> {
        let settings: Vec<Setting> = advice.settings(&known.job);
        let model = self.clone().with(&settings.into_iter().collect()).model().ok()?;
        let after = estimate(&model, &Job { image: None, ..advice.job }, budget).ok()?;
        (after.verdict == advice.verdict).then(|| Advice {
            peak_allocated_bytes: after.peak_allocated_bytes,
            saving_bytes: known.peak_allocated_bytes.saturating_sub(after.peak_allocated_bytes),
            job: after.job,
            ..advice
        })
    }
}
