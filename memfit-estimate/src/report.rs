//! The result of an estimate, as plain data.

use serde::{Deserialize, Serialize};

use crate::gap::Gap;
use crate::gpu::Gpu;
use crate::job::Job;
use crate::message::Naming;
use crate::note::Note;
use crate::script::{Breakdown, CurvePoint, Phase};
use crate::serve::{LlamaCpp, Serving, Split};
use crate::tensor::AttentionKernel;
use crate::verdict::Verdict;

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
    /// The CUDA context and libraries, on top of the reserved bytes. In vLLM, also its CUDA graphs and all else
    /// outside PyTorch. This is assumed, not computed.
    pub overhead_bytes: u64,
    /// What else the allocator cannot have: all above the job's own cap, what vLLM leaves free, or on a card that shares the host's
    /// memory, the job's [`host_bytes`](Self::host_bytes).
    #[serde(default)]
    pub withheld_bytes: u64,
    /// What a job must leave free not to be tight. `None` on an unlimited card.
    pub headroom_bytes: Option<u64>,
    /// What the job leaves in the host's memory, for all cards together: what training offloads or pages, or the weights
    /// and the cache that llama.cpp keeps there.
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
    /// What changes the job's memory and is not in these figures. For a job that is known to run it has only
    /// keys of a trainer's config, though the notes may then say that the figures are too high.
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
    /// The kernels that sdpa attention runs on. Empty for eager attention, and for a recorded model.
    pub attention_kernels: Vec<AttentionKernel>,
    /// For a recorded model: the libraries that ran the job, each with its version.
    #[serde(default)]
    pub recorded_with: Option<Vec<String>>,
    /// The job, with its defaults filled in.
    pub job: Job,
    /// The card.
    pub gpu: Gpu,
    /// What the reader should know before relying on the figures.
    pub notes: Vec<Note>,
    /// Memory over one step, in order. With accumulation, it shows the first micro-batch and a later one.
    pub curve: Vec<CurvePoint>,
}

impl Estimate {
    /// What llama.cpp puts where, if that serves the job.
    pub fn llama_cpp(&self) -> Option<&LlamaCpp> {
        self.serving.as_ref()?.llama_cpp.as_ref()
    }

    /// In llama.cpp, the most of the model that fits on the cards, if the job has more or less than that there.
    pub fn best_split(&self) -> Option<&Split> {
        self.llama_cpp()?.best_split.as_ref()
    }

    /// False if vLLM would make some of the job's sequences wait, though it may well start.
    pub fn holds_batch(&self) -> bool {
        self.serving.as_ref().is_none_or(|serving| serving.holds(self.job.batch))
    }

    /// Whether vLLM's pool is sized, and it is still open whether it starts.
    pub fn may_not_start(&self) -> bool {
        self.verdict == Verdict::Unknown && self.serving.as_ref().is_some_and(|it| it.pool_bytes.is_some())
    }

    /// Turns its notes and gaps into plain text, with each field as `naming` writes it, ready to be serialized.
    pub fn reword(&mut self, naming: &dyn Naming) {
        for note in &mut self.notes {
            *note = Note::Text(note.message().worded(naming));
        }
        for gap in &mut self.not_modelled {
            gap.what = gap.what.worded(naming).into();
        }
    }
}
