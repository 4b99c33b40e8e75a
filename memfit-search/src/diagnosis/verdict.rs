//! What a diagnosis says.

use serde::{Deserialize, Serialize};

use super::remedy::Remedy;

/// Whether a job failed for lack of memory, and of which.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// A GPU's or another accelerator's.
    GpuOom,
    /// RAM.
    HostOom,
    /// `/dev/shm`, through which DataLoader workers and NCCL pass data.
    ShmExhausted,
    /// An error or a kill that a lack of memory only sometimes causes.
    MaybeOom,
    /// Something else, or no failure at all.
    NotOom,
}

/// Why a job failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Whether it was memory, and which.
    pub cause: Cause,
    /// The same in plain words.
    pub reason: &'static str,
    /// The size of the request that failed, if the message gives it.
    pub requested_bytes: Option<u64>,
    /// What other processes hold of the card, if they are to blame and the message gives it.
    pub held_by_others_bytes: Option<u64>,
    /// The line that decided, if one did.
    pub line: Option<String>,
    /// Which log has that line, by its place among those given to [`Scan::finish_all`](super::Scan::finish_all).
    #[serde(skip)]
    pub log: Option<usize>,
    /// Whether a smaller batch could have avoided it, even where another remedy fits better.
    pub smaller_batch_may_help: bool,
    /// Whether to try one without asking. An unexplained kill is not, since somebody may have meant it.
    pub is_worth_retrying: bool,
    /// What to try, the likeliest first.
    pub remedies: Vec<Remedy>,
}

/// What a job's output shows, whatever its exit status. Each text is the line that shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signs {
    /// An uncaught error of any kind near the end, as when a pipeline hides a job's status.
    pub crash: Option<String>,
    /// The job found no GPU, or fell back to the CPU.
    pub cpu_fallback: Option<String>,
    /// Memory ran out, and the job said that it carries on: with a smaller batch, or by skipping one.
    pub survived_lack: Option<String>,
    /// Memory ran out, in the words of an error and not of a remark, and the job did not say that it carries on.
    pub reported_lack: Option<String>,
    /// How many ordinary lines follow the last crash or reported OOM, if that is near the end.
    pub lines_after_error: Option<usize>,
}

/// How a job ended, as far as is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exit {
    /// Its exit status. With 0, nothing in the log is a cause of death.
    pub code: Option<i32>,
    /// The signal that killed it.
    pub signal: Option<i32>,
    /// How many processes the kernel killed for lack of memory while it ran.
    pub oom_kills: Option<u64>,
}

impl Exit {
    /// With an exit status, a signal, both or neither.
    pub fn new(code: Option<i32>, signal: Option<i32>) -> Self {
        Self { code, signal, oom_kills: None }
    }

    /// Sets [`oom_kills`](Self#structfield.oom_kills).
    #[must_use]
    pub fn oom_kills(self, oom_kills: Option<u64>) -> Self {
        Self { oom_kills, ..self }
    }
}
