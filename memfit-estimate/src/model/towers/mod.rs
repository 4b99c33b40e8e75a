//! Encoders for images, which a [`Decoder`](super::decoder::Decoder) has in front. Each reads its config, and says what
//! its processor makes of an image. The tower of a job with no images is loaded and never run.

mod gemma4;
mod gemma4_audio;
mod pixtral;
mod qwen;
mod segments;
mod siglip;

pub(super) use gemma4::Gemma4Tower;
pub(super) use pixtral::Pixtral;
pub(super) use qwen::{QwenGeneration, QwenTower};
pub(super) use siglip::Siglip;
