//! Tells a leak from a warm-up, a single jump and a sawtooth.

use std::time::Duration;

use crate::record::{Memory, Sample};

/// The second half of a run is cut into this many stretches.
const STRETCHES: usize = 6;
/// Every job grows as it starts, so a shorter run says nothing.
const SHORTEST_RUN: Duration = Duration::from_secs(5);
/// Growth under this share of the level is not worth a word.
const LEAST_SHARE: f64 = 0.01;

/// Memory that keeps rising.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Growth {
    /// How fast.
    pub bytes_per_second: f64,
    /// How long after the latest sample the recent peaks would reach the limit, if there is one.
    pub time_left: Option<Duration>,
}

/// Growth is steady if the floor rises from each stretch to the next, and no one rise is half of the
/// whole. The floor leaves out what a job takes and gives back.
pub(super) fn steady(samples: &[Sample], memory: Memory, limit: Option<u64>) -> Option<Growth> {
    let end = samples.last()?.time;
    let recent: Vec<(u64, Duration)> = samples
        .iter()
        .filter(|sample| sample.time >= end / 2)
        .filter_map(|sample| Some((sample.level(memory)?, sample.time)))
        .collect();
    if end < SHORTEST_RUN || recent.len() < STRETCHES {
        return None;
    }
    let stretches: Vec<_> = (0..STRETCHES)
        .map(|n| &recent[n * recent.len() / STRETCHES..(n + 1) * recent.len() / STRETCHES])
        .collect();
    let floors: Vec<(f64, f64)> = stretches
        .iter()
        .filter_map(|stretch| stretch.iter().min())
        .map(|(bytes, time)| (*bytes as f64, time.as_secs_f64()))
        .collect();

    let first = floors[0];
    let last = floors[STRETCHES - 1];
    let rise = last.0 - first.0;
    let is_even = floors.windows(2).all(|pair| pair[1].0 > pair[0].0 && pair[1].0 - pair[0].0 < rise / 2.0);
    if !is_even || rise < last.0 * LEAST_SHARE || last.1 <= first.1 {
        return None;
    }
    let bytes_per_second = rise / (last.1 - first.1);
    let ceiling = stretches[STRETCHES - 1].iter().max()?.0;
    let time_left = limit.and_then(|limit| {
        Duration::try_from_secs_f64(limit.saturating_sub(ceiling) as f64 / bytes_per_second).ok()
    });
    Some(Growth { bytes_per_second, time_left })
}
