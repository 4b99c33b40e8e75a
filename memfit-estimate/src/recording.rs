//! What a job's run leaves, whether a loop here has simulated it or the recipe has recorded it.

use std::collections::BTreeSet;

use crate::gap::Gap;
use crate::note::Note;
use crate::script::Script;
use crate::tensor::AttentionKernel;

pub(crate) struct Recording {
    pub(crate) script: Script,
    pub(crate) params: u64,
    pub(crate) trainable_params: u64,
    /// What the job leaves in the host's memory, for all cards together.
    pub(crate) host_bytes: Option<u64>,
    pub(crate) attention_kernels: Vec<AttentionKernel>,
    /// The places, in the job's list, of the LoRA targets that found a module.
    pub(crate) lora_targets_found: BTreeSet<usize>,
    /// What the recipe could not follow, or had to guess.
    pub(crate) gaps: Vec<Gap>,
    pub(crate) notes: Vec<Note>,
}
