//! What the Python side reports. Most of its fields are also those of the command's JSON.

use std::fs::File;

use memfit_estimate::{Budget, Gpu, Phase, Verdict};
use serde::{Deserialize, Serialize};

use super::doubt::{Doubt, Sample};
use super::trace::Trace;

#[derive(Serialize, Deserialize)]
pub(crate) struct Measured {
    pub(crate) verdict: Verdict,
    /// Why the verdict is unknown.
    #[serde(skip_deserializing)]
    pub(crate) doubt: Option<Doubt>,
    pub(crate) peak_allocated_bytes: u64,
    pub(crate) peak_reserved_bytes: u64,
    /// The least that the allocator must be able to get.
    #[serde(skip_serializing)]
    pub(crate) allocator_bytes: u64,
    /// What the other processes on the card need, with their own overhead.
    #[serde(skip_deserializing)]
    pub(crate) other_processes_bytes: Option<u64>,
    /// The script's cap on its allocator, if that is lower than the card's limit.
    pub(crate) own_cap_bytes: Option<u64>,
    /// The busiest of the ranks that were rehearsed.
    #[serde(skip_deserializing)]
    pub(crate) rank: u16,
    #[serde(skip_deserializing)]
    pub(crate) rehearsed_ranks: Vec<u16>,
    pub(crate) failed_request: Option<Request>,
    pub(crate) peak: Moment,
    /// What is live at the peak, the largest first.
    pub(crate) live: Vec<Live>,
    /// The parts of the run that were seen.
    pub(crate) phases: Vec<Part>,
    pub(crate) not_reached: Vec<String>,
    pub(crate) skipped_ahead: bool,
    /// The loops whose skipped rounds are taken to be like the others, since their data cannot be looked through.
    pub(crate) taken_as_alike: Vec<String>,
    pub(crate) growth: Vec<Growth>,
    pub(crate) samples: Vec<Sample>,
    pub(crate) advice: Vec<Advice>,
    /// The real job's RAM.
    pub(crate) host_bytes: Option<u64>,
    pub(crate) host_parts: Vec<HostPart>,
    /// What `device_map="auto"` has kept off the card.
    pub(crate) offloaded_bytes: u64,
    /// The steps that ran.
    pub(crate) steps: u64,
    pub(crate) ended_by: EndedBy,
    pub(crate) torch: String,
    pub(crate) cuda: String,
    pub(crate) notes: Vec<String>,
    pub(crate) curve: Vec<Stretch>,
    #[serde(skip_serializing)]
    pub(super) clues: Clues,
    #[serde(skip)]
    pub(super) snapshot: Option<File>,
    #[serde(skip)]
    pub(crate) trace: Option<Trace>,
}

impl Measured {
    /// Whether what was measured for the card `rehearsed_on` holds for the `other` budget's, and fits there.
    pub(crate) fn would_fit(&self, other: &Budget, rehearsed_on: &Gpu) -> bool {
        // The script was rehearsed on CUDA, whatever the card.
        let is_alike = other.gpu.compute_capability.is_some() && other.gpu.can_replace(rehearsed_on);
        is_alike && other.usable_bytes() >= Some(self.card_bytes())
    }

    /// All that the card must hold, but for one process's overhead.
    pub(crate) fn card_bytes(&self) -> u64 {
        self.allocator_bytes + self.other_processes_bytes.unwrap_or(0)
    }
}

/// What decides whether to rehearse again, and whether to trust the verdict.
#[derive(Deserialize)]
pub(super) struct Clues {
    /// Where a selection by computed values was taken at its largest.
    pub(super) selections: Vec<String>,
    /// Where a computed value with no bound became a size.
    pub(super) sizes: Vec<String>,
    /// Whether a loop that does not train was cut short.
    pub(super) has_cut_a_pass: bool,
    /// Whether the script has moved what such a loop gathered, which is too little, back to the card.
    pub(super) has_used_a_cut_pass: bool,
    /// Whether it was ended as it started another program: in a loop that trains, or one that may use the GPU.
    pub(super) is_stopped_midway: bool,
    pub(super) has_idle_optimizer: bool,
    /// Whether a script of the user's, or any process that used the GPU, has failed, whatever the command's status.
    #[serde(skip)]
    pub(super) has_failed: bool,
    pub(super) has_process_group: bool,
    /// The ranks that the script singles out by number.
    pub(super) named_ranks: Vec<u16>,
    pub(super) card: String,
    /// When the process imported PyTorch and when it ended, in seconds.
    pub(super) lifetime: (f64, f64),
}

/// Where a tensor was made.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// The innermost line outside PyTorch.
    pub(crate) place: String,
    /// The innermost line outside all installed packages.
    pub(crate) line: Option<String>,
    pub(crate) module: Option<String>,
}

impl Origin {
    pub(crate) fn own_line(&self) -> &str {
        self.line.as_deref().unwrap_or(&self.place)
    }
}

/// When and where a tensor was made.
#[derive(Serialize, Deserialize)]
pub(crate) struct Moment {
    pub(crate) phase: Phase,
    /// The name of a [`Part`].
    pub(crate) part: String,
    /// From 1, or 0 while loading. Skipped steps count.
    pub(crate) step: u64,
    /// Whether the step had the longest batch.
    pub(crate) longest: bool,
    #[serde(flatten)]
    pub(crate) origin: Origin,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) size_bytes: u64,
    #[serde(flatten)]
    pub(crate) moment: Moment,
    /// The step at which growth fills the card, if that is among the skipped ones.
    pub(crate) filling_step: Option<u64>,
}

/// The tensors of one kind from one line and module.
#[derive(Serialize, Deserialize)]
pub(crate) struct Live {
    #[serde(flatten)]
    pub(crate) origin: Origin,
    pub(crate) kind: String,
    pub(crate) size_bytes: u64,
    pub(crate) tensors: u64,
}

/// A part of a run, such as its validation.
#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) name: String,
    pub(crate) peak_allocated_bytes: u64,
}

/// What each round of a shortened loop keeps.
#[derive(Serialize, Deserialize)]
pub(crate) struct Growth {
    #[serde(flatten)]
    pub(crate) origin: Origin,
    pub(crate) round_bytes: u64,
    /// 0 in a loop that does not train.
    pub(crate) steps_per_round: u64,
    /// `None` if the loop has no known end.
    pub(crate) skipped_rounds: Option<u64>,
    pub(crate) rounds_until_full: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Advice {
    #[serde(flatten)]
    pub(crate) change: Change,
    pub(crate) saves_bytes: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub(crate) enum Change {
    Batch(Smaller),
    ValidationBatch(Smaller),
    Free(Origin),
    NoGrad,
    FusedOptimizer,
    Checkpointing,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Smaller {
    /// Of the batch as it is.
    pub(crate) share: f64,
    pub(crate) batch: Option<u64>,
    /// Whether the job should then fit.
    pub(crate) is_enough: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct HostPart {
    pub(crate) kind: String,
    pub(crate) size_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Stretch {
    pub(crate) phase: Phase,
    pub(crate) allocated_bytes: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum EndedBy {
    Steps,
    Exit,
    /// Its history grew too long.
    Length,
    /// There was no more to see, or no way to it.
    Budget,
    Timeout,
}
