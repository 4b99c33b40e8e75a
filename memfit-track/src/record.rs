//! The things that happen in a run. Each is a line of its log.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::text::Size;

/// One of the two memories that are tracked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    /// RAM.
    Host,
    /// A GPU's memory.
    Gpu,
}

impl Memory {
    /// Both, in the order in which they are shown.
    pub const BOTH: [Self; 2] = [Self::Host, Self::Gpu];
}

impl std::fmt::Display for Memory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(if *self == Self::Host { "host" } else { "GPU" })
    }
}

/// What is tracked: the first line of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Run {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The machine that it ran on.
    pub hostname: Option<String>,
    /// Its rank in a distributed job.
    pub rank: Option<u32>,
    /// When it started, in milliseconds since 1970.
    pub started_unix_ms: Option<u64>,
}

/// One thing that happened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Record {
    /// The sources were read.
    Sample(Sample),
    /// Anything else, at this time since the start.
    Event(Duration, Event),
}

/// The sources at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// Since the start.
    pub time: Duration,
    /// The host's source.
    pub host: Option<u64>,
    /// A higher level that the host's source reached since the sample before, if it saw one.
    pub host_spike: Option<u64>,
    /// Pages of mapped files, which the host's level leaves out.
    pub host_mapped_files: Option<u64>,
    /// The GPU's source.
    pub gpu: Option<u64>,
}

impl Sample {
    /// A sample without a spike.
    pub fn new(time: Duration, host: Option<u64>, gpu: Option<u64>) -> Self {
        Self { time, host, host_spike: None, host_mapped_files: None, gpu }
    }

    /// The level at this moment.
    pub fn level(&self, memory: Memory) -> Option<u64> {
        if memory == Memory::Host { self.host } else { self.gpu }
    }

    /// The highest level since the sample before.
    pub fn highest(&self, memory: Memory) -> Option<u64> {
        if memory == Memory::Host { self.host.max(self.host_spike) } else { self.gpu }
    }
}

/// Anything but a sample.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// A stage of this name begins.
    Stage(String),
    /// The job's framework reports on its GPU allocator.
    Marks(Marks),
    /// A threshold was crossed.
    Alert(Alert),
    /// The most that the job can have of a memory, against which growth is judged.
    Limit(Memory, u64),
    /// The text of an exception that nothing caught.
    Exception(String),
    /// Anything else worth keeping.
    Note(String),
    /// A process of a trial tells what it has done.
    Work(Work),
    /// The job has run long enough to be judged, and may be ended.
    Done,
    /// The job is over.
    End(Ending),
}

/// What a framework's GPU allocator says of its busiest card.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Marks {
    /// The most that tensors have taken: `torch.cuda.max_memory_allocated`.
    pub gpu_peak_bytes: Option<u64>,
    /// The most that the allocator has held: `torch.cuda.max_memory_reserved`.
    pub gpu_reserved_peak_bytes: Option<u64>,
    /// What it holds now.
    pub gpu_reserved_bytes: Option<u64>,
    /// How many of this machine's cards the job uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u64>,
}

/// Evidence that a trial did its work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Work {
    /// The optimizer steps so far. `None` until there is an optimizer.
    pub steps: Option<u64>,
    /// Whether a model was put into evaluation mode once there was an optimizer, which the job may then never need.
    pub evaluates: bool,
    /// Whether a step was made on weights in the host's memory.
    pub on_cpu: bool,
    /// Whether the framework has raised an out-of-memory error, which the job may have caught.
    pub met_oom: bool,
}

/// A memory rose above its threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alert {
    /// Which memory.
    pub memory: Memory,
    /// Its level.
    pub bytes: u64,
    /// The threshold at that time.
    pub threshold_bytes: u64,
}

impl std::fmt::Display for Alert {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let level = Size(Some(self.bytes));
        let threshold = Size(Some(self.threshold_bytes));
        write!(f, "{} memory reached {level}, above the threshold of {threshold}", self.memory)
    }
}

/// How a job ended. For a process that was only watched, neither status is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Ending {
    /// The status that it exited with.
    pub exit_code: Option<i32>,
    /// The signal that killed it.
    pub signal: Option<i32>,
    /// The limit on host memory that it passed, and so was ended or failed.
    pub passed_limit_bytes: Option<u64>,
    /// The last lines of its standard error, if those were read.
    pub stderr_tail: Option<String>,
    /// The line of its standard error that best explains a failure.
    pub stderr_clue: Option<String>,
    /// How many processes the kernel killed for lack of memory while it ran.
    pub oom_kills: Option<u64>,
}

impl Ending {
    /// The status that stands for the job. If that passed its limit and yet has neither a failing status nor a
    /// signal to show, it is 137, as after a kill by the kernel.
    pub fn status(&self) -> Option<i32> {
        let looks_fine = self.signal.is_none() && self.exit_code.unwrap_or(0) == 0;
        if looks_fine && self.passed_limit_bytes.is_some() { Some(137) } else { self.exit_code }
    }

    /// Whether it is known to have failed.
    pub fn is_failure(&self) -> bool {
        self.exit_code.is_some_and(|code| code != 0)
            || self.signal.is_some()
            || self.passed_limit_bytes.is_some()
    }
}
