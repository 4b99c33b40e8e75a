//! What the real library says of a model, whatever the job. `profile` in the recipe's `run.py` writes it.

use serde::Deserialize;

use crate::choice::{Attention, Head};

#[derive(Debug, Deserialize)]
pub(crate) struct Profile {
    /// Each with its version.
    pub(crate) libraries: Vec<String>,
    pub(crate) family: String,
    pub(crate) head: Head,
    /// Those that read the same inputs.
    #[serde(default)]
    pub(crate) other_heads: Vec<Head>,
    pub(crate) params: u64,
    pub(crate) classes: Option<u64>,
    /// The size of image that it is made for, if it reads one for each example.
    pub(crate) image: Option<[u64; 2]>,
    /// The same, if it takes any number of them among its tokens.
    pub(crate) tower_image: Option<[u64; 2]>,
    pub(crate) text: Option<Text>,
    #[serde(default)]
    pub(crate) reads_sound: bool,
    pub(crate) can_checkpoint: bool,
    /// `None` unless transformers runs it.
    pub(crate) attention: Option<Attention>,
    #[serde(default)]
    pub(crate) has_flash: bool,
    /// Those that are adapted if a trainer names none.
    #[serde(default)]
    pub(crate) lora_targets: Vec<String>,
    /// The method that its checkpoint is quantized by.
    pub(crate) quantization: Option<String>,
    #[serde(default)]
    pub(crate) runs_own_code: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct Text {
    /// The longest sequence, if the config states one.
    pub(crate) most: Option<u64>,
    /// Whether a table of positions ends there.
    pub(crate) is_learned: bool,
    pub(crate) layers: usize,
    pub(crate) vocab_size: u64,
    /// The values in the largest matrix of a layer.
    pub(crate) largest_matrix: u64,
}
