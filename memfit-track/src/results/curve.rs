//! Any number of samples in a bounded number of points.

use crate::record::{Memory, Sample};

const MOST_POINTS: usize = 2048;

/// Each point stands for the same number of samples, which doubles whenever the points run out.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Curve {
    points: Vec<Sample>,
    count: u64,
    /// A point stands for 2 to this power.
    halvings: u32,
}

impl Curve {
    pub(super) fn add(&mut self, sample: Sample) {
        if self.count >> self.halvings == MOST_POINTS as u64 {
            self.points = self.points.chunks(2).map(|pair| merged(pair[0], pair[1])).collect();
            self.halvings += 1;
        }
        match self.points.get_mut((self.count >> self.halvings) as usize) {
            Some(point) => *point = merged(*point, sample),
            None => self.points.push(sample),
        }
        self.count += 1;
    }

    pub(super) fn points(&self) -> &[Sample] {
        &self.points
    }

    pub(super) fn count(&self) -> u64 {
        self.count
    }
}

/// The highest of each level, at the later time.
fn merged(earlier: Sample, later: Sample) -> Sample {
    let host = earlier.host.max(later.host);
    let highest = earlier.highest(Memory::Host).max(later.highest(Memory::Host));
    Sample {
        time: later.time,
        host,
        host_spike: if highest > host { highest } else { None },
        host_mapped_files: earlier.host_mapped_files.max(later.host_mapped_files),
        gpu: earlier.gpu.max(later.gpu),
    }
}
