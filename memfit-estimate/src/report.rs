//! The result of an estimate, as plain data.

use serde::{Deserialize, Serialize};

use crate::{AttentionKernel, Gap, Gpu, Job, Serving, Verdict};

/// What a job needs, and whether it fits.
///
/// The peaks are those on the budget's card. For a job that does not fit, they are those on an
/// unlimited card of the same kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The version of this layout when serialized. Adding a field does not change it.
    pub schema: u32,
    /// Whether the job fits.
    pub verdict: Verdict,
    /// The model's parameters, adapters included. Tied weights count once.
    pub params: u64,
    /// Those that training would update.
    pub trainable_params: u64,
    /// The most that live tensors take at once: `torch.cuda.max_memory_allocated`.
    pub peak_allocated_bytes: u64,
    /// The most that the allocator holds at once: `torch.cuda.max_memory_reserved`.
    pub peak_reserved_bytes: u64,
    /// The CUDA context and libraries, on top of the reserved bytes. This is assumed, not computed.
    pub overhead_bytes: u64,
    /// What else the allocator cannot have: all above the job's own cap, or on a card that shares the host's
    /// memory, the job's [`host_bytes`](Self::host_bytes).
    #[serde(default)]
    pub withheld_bytes: u64,
    /// What a loop that [keeps its outputs](Job#structfield.keep_outputs) needs beyond these figures. A yes has room for it.
    #[serde(default)]
    pub kept_outputs_bytes: u64,
    /// What a job must leave free not to be tight. `None` on an unlimited card.
    pub headroom_bytes: Option<u64>,
    /// What the job leaves in the host's memory, for all cards together: an offloaded optimizer, or llama.cpp's
    /// embeddings.
    pub host_bytes: Option<u64>,
    /// Whether a part of the job follows a library's source without having been measured. The notes say which.
    pub approximate: bool,
    /// Whether something is [not modelled](Self::not_modelled), and the job needs at least this much.
    pub lower_bound: bool,
    /// The same, where the job needs at most this much.
    #[serde(default)]
    pub upper_bound: bool,
    /// What its tensors take at the least, where the allocated peak may be too high.
    pub least_allocated_bytes: Option<u64>,
    /// What changes the job's memory and is not in these figures. It is empty for a job that is known to run,
    /// though the notes may then say that the figures are too high.
    #[serde(default)]
    pub not_modelled: Vec<Gap>,
    /// The cache of all sequences in serving. `None` in other modes, and if the architecture is unknown.
    pub cache_bytes: Option<u64>,
    /// All else that serving adds.
    pub serving: Option<Serving>,
    /// When the allocated peak falls.
    pub peak_phase: Phase,
    /// What is live at the allocated peak.
    pub breakdown: Breakdown,
    /// The kernels that sdpa attention runs on. Empty for eager attention.
    pub attention_kernels: Vec<AttentionKernel>,
    /// The job, with its defaults filled in.
    pub job: Job,
    /// The card.
    pub gpu: Gpu,
    /// What the reader should know before relying on the figures. Names in `backticks` are fields
    /// of the job, as in an [`Error`](crate::Error).
    pub notes: Vec<String>,
    /// Memory over one step, in order. With accumulation, it shows the first micro-batch and a later one.
    pub curve: Vec<CurvePoint>,
}

/// A part of a job's run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// Moving the weights to the card.
    Load,
    /// The forward pass, with the loss in training.
    Forward,
    /// The backward pass, with whatever checkpointing computes again.
    Backward,
    /// The optimizer's step.
    Optimizer,
    /// Reading the prompt, in generation.
    Prefill,
    /// Making the tokens after the first, in generation.
    Decode,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What is live at the peak. The parts add up to [`Estimate::peak_allocated_bytes`] exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// The keys and values kept for later tokens. Training has none.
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
