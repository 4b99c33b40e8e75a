//! What playing a script took.

use serde::{Deserialize, Serialize};

pub(crate) struct Usage {
    pub(crate) peak_allocated: u64,
    pub(crate) peak_reserved: u64,
    pub(crate) peak_phase: Phase,
    pub(crate) breakdown: Breakdown,
    pub(crate) curve: Vec<CurvePoint>,
}

/// A part of a job's run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Moving the weights to the card.
    Load,
    /// The forward pass, with the loss in training.
    Forward,
    /// The backward pass, with whatever checkpointing computes again.
    Backward,
    /// The optimizer's step.
    Optimizer,
    /// A pass over a batch of the evaluation set.
    Evaluation,
    /// Reading the prompt, in generation.
    Prefill,
    /// Making the tokens after the first, in generation.
    Decode,
    /// A pipeline's text encoders.
    Encoding,
    /// The steps of its UNet or transformer, in generation.
    Denoising,
    /// Its VAE, which encodes images in training and decodes them in generation.
    Vae,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What is live at the peak. The parts add up to [the allocated peak](crate::Estimate::peak_allocated_bytes) exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// Parameters, buffers and adapters, with the 16-bit copies that autocast makes of them.
    pub weights_bytes: u64,
    /// The parameters' gradients.
    pub gradients_bytes: u64,
    /// What the optimizer keeps from step to step.
    pub optimizer_state_bytes: u64,
    /// What the forward pass has made, masks included, up to the head.
    pub activations_bytes: u64,
    /// The keys and values kept for later tokens. Training has them only in a loop that keeps its outputs.
    pub kv_cache_bytes: u64,
    /// The head's output, the loss's copies of it, and their gradients.
    pub logits_bytes: u64,
    /// Kernels' workspaces, activations' gradients, and the optimizer's intermediate results.
    pub temporaries_bytes: u64,
    /// Tokens, labels and the padding mask.
    pub inputs_bytes: u64,
}

impl Breakdown {
    /// Each part with its name in plain words.
    pub fn parts(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("weights", self.weights_bytes),
            ("gradients", self.gradients_bytes),
            ("optimizer state", self.optimizer_state_bytes),
            ("activations", self.activations_bytes),
            ("KV cache", self.kv_cache_bytes),
            ("logits", self.logits_bytes),
            ("temporaries", self.temporaries_bytes),
            ("inputs", self.inputs_bytes),
        ]
    }
}

/// The highest levels in one stretch of a step. A phase's stretches hold equally many calls to the
/// allocator, which need not take equally long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CurvePoint {
    /// The phase that the stretch is in.
    pub phase: Phase,
    /// Live tensors.
    pub allocated_bytes: u64,
    /// The allocator's segments.
    pub reserved_bytes: u64,
}
