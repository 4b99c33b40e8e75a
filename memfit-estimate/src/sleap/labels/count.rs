//! Counts the frames that somebody has labelled, apart from those on which a model has only predicted.

use std::collections::HashSet;

use hdf5_reader::Hdf5File;
use hdf5_reader::error::Result;

use super::table::columns;
use crate::sleap::frames::Frames;

/// sleap-io's `InstanceType.USER`.
const USER_INSTANCE: i64 = 0;

/// A video's number, and a frame's number in it.
type Frame = (i64, i64);

pub(super) fn count(file: &Hdf5File) -> Result<Frames> {
    let [instance_types] = columns(file, "instances", ["instance_type"])?;
    let [videos, indices, starts, ends] =
        columns(file, "frames", ["video", "frame_idx", "instance_id_start", "instance_id_end"])?;
    let mut poses = Marked::default();
    for (frame, (start, end)) in videos.into_iter().zip(indices).zip(starts.into_iter().zip(ends)) {
        let instances = instance_types.get(start as usize..end as usize).unwrap_or_default();
        if !instances.is_empty() {
            poses.add(frame, instances.contains(&USER_INSTANCE));
        }
    }
    let masks = Marked::read(file, "masks")?;
    let [negatives] = columns(file, "negative_frames", ["frame_idx"])?;
    Ok(Frames {
        poses: poses.by_user.len() as u64,
        poses_or_centroids: poses.by_user.union(&Marked::read(file, "centroids")?.by_user).count() as u64,
        masks: masks.by_user.len() as u64,
        boxes: Marked::read(file, "bboxes")?.by_user.len() as u64,
        predicted: (poses.all.len() - poses.by_user.len()) as u64,
        detected: poses.all.union(&masks.all).count() as u64,
        negative: negatives.len() as u64,
    })
}

/// The frames that have one kind of mark.
#[derive(Default)]
struct Marked {
    all: HashSet<Frame>,
    by_user: HashSet<Frame>,
}

impl Marked {
    fn read(file: &Hdf5File, table: &str) -> Result<Self> {
        let [videos, indices, is_predicted] = columns(file, table, ["video", "frame_idx", "is_predicted"])?;
        let mut marked = Self::default();
        for ((video, index), is_predicted) in videos.into_iter().zip(indices).zip(is_predicted) {
            // A row that belongs to no frame has -1 for its number.
            if index >= 0 {
                marked.add((video, index), is_predicted == 0);
            }
        }
        Ok(marked)
    }

    fn add(&mut self, frame: Frame, is_by_user: bool) {
        self.all.insert(frame);
        self.by_user.extend(is_by_user.then_some(frame));
    }
}
