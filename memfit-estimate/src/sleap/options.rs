//! What only a config can set.

use super::frames::ExtraFrames;
use super::heads::HeadOptions;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Options {
    pub(super) kernel: u64,
    pub(super) convs: u64,
    /// Whether the decoder enlarges by interpolation, or by a transposed convolution.
    pub(super) interpolates: bool,
    pub(super) stem_stride: Option<u64>,
    pub(super) stem_kernel: u64,
    pub(super) window: u64,
    pub(super) head: HeadOptions,
    /// Those of the data loader that has more.
    pub(super) workers: u64,
    /// Whether it trains on tiles, whose side is then the run's `crop`.
    pub(super) is_tiled: bool,
    pub(super) extra_frames: ExtraFrames,
    /// Whether the backbone reads three channels, whatever the frames have.
    pub(super) needs_rgb: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            kernel: 3,
            convs: 2,
            interpolates: true,
            stem_stride: None,
            stem_kernel: 4,
            window: 7,
            head: HeadOptions::default(),
            workers: 0,
            is_tiled: false,
            extra_frames: ExtraFrames::default(),
            needs_rgb: false,
        }
    }
}
