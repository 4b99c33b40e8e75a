//! Bars and plots out of block characters.

use anstyle::Style;

use super::{DIM, paint};

const PART_WIDTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
const PART_HEIGHTS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Horizontal bars to one scale.
pub(super) struct Bars {
    pub(super) width: usize,
    /// The value that fills the width.
    pub(super) full: u64,
    /// Dots lead up to a line at this value.
    pub(super) mark: Option<u64>,
}

impl Bars {
    pub(super) fn bar(&self, value: u64, style: Style) -> String {
        let eighths = self.eighths(value).max(usize::from(value > 0));
        let mut cells: Vec<&str> = vec!["█"; eighths / 8];
        cells.extend(Some(PART_WIDTHS[eighths % 8]).filter(|part| !part.is_empty()));
        let Some(mark) = self.mark.map(|mark| self.eighths(mark).div_ceil(8)) else {
            return paint(style, cells.concat());
        };
        let (within, beyond) = cells.split_at(mark.min(cells.len()));
        let dots = "·".repeat(mark - within.len());
        [paint(style, within.concat()), paint(DIM, dots + "│"), paint(style, beyond.concat())].concat()
    }

    fn eighths(&self, value: u64) -> usize {
        (value as f64 / self.full.max(1) as f64 * self.width as f64 * 8.0).round() as usize
    }
}

/// `values` stretched or squeezed to `width`. Squeezing keeps the highest, so the peak survives.
pub(super) fn resample(values: &[u64], width: usize) -> Vec<u64> {
    let column = |column: usize| {
        let start = column * values.len() / width;
        let end = ((column + 1) * values.len() / width).max(start + 1);
        values[start..end].iter().copied().max().unwrap_or(0)
    };
    (0..width).map(column).collect()
}

/// An area plot from `low` to `high`, top row first. Even the lowest value shows as a thin line.
pub(super) fn plot(values: &[u64], [low, high]: [u64; 2], rows: usize) -> Vec<String> {
    let eighths = |value: u64| {
        1 + ((value - low) as f64 / (high - low).max(1) as f64 * (rows * 8 - 1) as f64).round() as usize
    };
    let row = |row: usize| {
        values.iter().map(|&value| PART_HEIGHTS[eighths(value).saturating_sub(row * 8).min(8)]).collect()
    };
    (0..rows).rev().map(row).collect()
}
