//! What a model's processor makes of an image: its pixels for the tower, and the tokens that stand for it.

use super::config::Config;
use crate::arithmetic::product;
use crate::error::Error;
use crate::plan::Picture;

/// The size of image for a tower whose config names none.
const USUAL_PHOTO: u64 = 768;
const CHANNELS: u64 = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Processor {
    /// Qwen's `smart_resize`: the nearest size in whole tokens, within limits on its area. An image counts as a video
    /// of so many `frames`.
    Nearest { token_side: u64, frames: u64, min_pixels: u64, max_pixels: u64 },
    /// Pixtral's: scaled down to a longest edge, and rounded up to whole tokens.
    Bounded { token_side: u64, longest_edge: u64 },
    /// Gemma 3's: always the same square.
    Fixed { side: u64, tokens: u64 },
    /// Gemma 4's: scaled to fill so many tokens, and padded to all of them.
    Filling { token_side: u64, tokens: u64 },
}

impl Processor {
    /// This one, with the limits in a `preprocessor_config.json` or a `processor_config.json`.
    pub(super) fn with_config(self, file: &Config) -> Result<Self, Error> {
        let nested = file.part("image_processor")?;
        let config = if nested.names().is_empty() { file } else { &nested };
        let size = config.part("size")?;
        // An area may be larger than any size of a model.
        let limit =
            |config: &Config, field| Ok::<_, Error>(config.number(field)?.map(|limit| (limit as u64).max(1)));
        let area = |older, newer| {
            Ok::<_, Error>(limit(config, older)?.or(limit(&size, older)?).or(limit(&size, newer)?))
        };
        Ok(match self {
            Self::Nearest { token_side, frames, min_pixels, max_pixels } => Self::Nearest {
                token_side,
                frames,
                min_pixels: area("min_pixels", "shortest_edge")?.unwrap_or(min_pixels).min(1 << 32),
                max_pixels: area("max_pixels", "longest_edge")?.unwrap_or(max_pixels),
            },
            Self::Bounded { token_side, longest_edge } => Self::Bounded {
                token_side,
                longest_edge: size.optional_size("longest_edge")?.unwrap_or(longest_edge),
            },
            Self::Filling { token_side, tokens } => Self::Filling {
                token_side,
                tokens: config.optional_size("max_soft_tokens")?.unwrap_or(tokens),
            },
            Self::Fixed { .. } => self,
        })
    }

    pub(crate) fn usual_size(self) -> [u64; 2] {
        match self {
            Self::Bounded { longest_edge: side, .. } | Self::Fixed { side, .. } => [side; 2],
            Self::Nearest { .. } | Self::Filling { .. } => [USUAL_PHOTO; 2],
        }
    }

    /// The image that takes the most tokens.
    pub(crate) fn largest(self) -> Picture {
        // Qwen's published processors allow 16,384 tokens, and its configs do not say so.
        const QWEN_TOKENS_PER_SIDE: u64 = 128;
        let side = match self {
            Self::Nearest { token_side, max_pixels: u64::MAX, .. } => token_side * QWEN_TOKENS_PER_SIDE,
            Self::Nearest { max_pixels, .. } => max_pixels.isqrt().min(1 << 16),
            Self::Bounded { .. } | Self::Fixed { .. } | Self::Filling { .. } => self.usual_size()[0],
        };
        self.process([side; 2])
    }

    pub(crate) fn process(self, size: [u64; 2]) -> Picture {
        let sides = size.map(|side| side as f64);
        let area = sides[0] * sides[1];
        // The sides in tokens, after scaling and rounding.
        let grid = |token_side: u64, scale: f64, round: fn(f64) -> f64| {
            sides.map(|side| (round(side * scale / token_side as f64) as u64).max(1))
        };
        let of_grid = |channels, token_side: u64, [rows, columns]: [u64; 2]| Picture {
            pixels: [channels, rows * token_side, columns * token_side],
            tokens: rows.saturating_mul(columns),
        };
        match self {
            Self::Nearest { token_side, frames, min_pixels, max_pixels } => {
                let nearest = grid(token_side, 1.0, f64::round_ties_even);
                let grid = match (nearest[0] * token_side).saturating_mul(nearest[1] * token_side) {
                    pixels if pixels > max_pixels => {
                        grid(token_side, 1.0 / (area / max_pixels as f64).sqrt(), f64::floor)
                    }
                    pixels if pixels < min_pixels => {
                        grid(token_side, (min_pixels as f64 / area).sqrt(), f64::ceil)
                    }
                    _ => nearest,
                };
                of_grid(CHANNELS * frames, token_side, grid)
            }
            Self::Bounded { token_side, longest_edge } => {
                let ratio = (sides[0].max(sides[1]) / longest_edge as f64).max(1.0);
                of_grid(
                    CHANNELS,
                    token_side,
                    sides.map(|side| ((side / ratio) as u64).div_ceil(token_side).max(1)),
                )
            }
            Self::Fixed { side, tokens } => Picture { pixels: [CHANNELS, side, side], tokens },
            Self::Filling { token_side, tokens } => {
                let [rows, columns] =
                    grid(token_side, (tokens as f64 / area).sqrt() * token_side as f64, f64::floor);
                Picture { tokens: (rows * columns).min(tokens), ..of_grid(CHANNELS, token_side, [tokens, 1]) }
            }
        }
    }
}

/// The product of sizes that make up a patch or a token. Real ones are below 100, and pixels are counted by its square.
pub(super) fn small_product(field: &'static str, sizes: &[u64]) -> Result<u64, Error> {
    const LARGEST: u64 = 1024;
    match product(sizes) {
        side @ ..=LARGEST => Ok(side),
        side => Err(Error::Config {
            field,
            problem: format!("makes a token {side} pixels wide; the most is {LARGEST}"),
        }),
    }
}
