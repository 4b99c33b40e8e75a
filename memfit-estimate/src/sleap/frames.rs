//! Which of a labels file's frames a run trains on. After sleap-nn's `training/model_trainer.py`.

use crate::choice::Head;

/// A labels file's frames, counted by what a user has marked in them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Frames {
    pub(super) poses: u64,
    pub(super) poses_or_centroids: u64,
    pub(super) masks: u64,
    pub(super) boxes: u64,
    /// Those whose poses are all predictions.
    pub(super) predicted: u64,
    /// Those with any pose or mask, predicted or not.
    pub(super) detected: u64,
    /// Those that are marked as having no animal.
    pub(super) negative: u64,
}

/// The frames that a config adds to those that a user has labelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ExtraFrames {
    pub(super) predicted: bool,
    pub(super) negative: bool,
}

impl Frames {
    pub(super) fn trained_on(self, head: Option<Head>, extra: ExtraFrames) -> u64 {
        let predicted = if extra.predicted { self.predicted } else { 0 };
        let with_animals = match head {
            Some(Head::Centroid) => self.poses_or_centroids + predicted,
            Some(Head::Embedding) => self.detected,
            Some(head) if head.is_segmentation() => self.masks,
            // Where a file has no boxes, sleap-nn draws them around its poses, or else around its masks.
            Some(head) if head.is_detection() => {
                [self.boxes, self.poses, self.masks].into_iter().find(|&count| count > 0).unwrap_or(0)
            }
            Some(_) | None => self.poses + predicted,
        };
        with_animals + if extra.negative { self.negative } else { 0 }
    }
}
