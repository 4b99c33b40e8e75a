//! The few lines of a log that may explain its job's end.

use super::context::Context;
use super::rules::{Line, Meaning};
use super::sizes;
use super::verdict::Cause;

/// So much is kept of what follows an OOM, since a terminal or a log may wrap its message.
const CONTINUATION: usize = 1 << 10;

#[derive(Clone, Debug)]
pub(super) struct Finding {
    pub(super) meaning: Meaning,
    pub(super) line: String,
    /// Which of the job's logs has it.
    pub(super) log: usize,
    pub(super) context: Context,
    /// By its own line, or a later one about the same failure.
    pub(super) requested: Option<u64>,
    continuation: Vec<u8>,
    pub(super) end: u64,
}

impl Finding {
    pub(super) fn new(meaning: Meaning, line: &Line, mut context: Context) -> Self {
        let mut requested = None;
        if let Meaning::Oom(_) = meaning {
            line.general_hints().for_each(|hint| context.note(hint, line));
            requested = sizes::requested(&line.lower);
        }
        Self {
            meaning,
            line: line.text.trim().to_owned(),
            log: 0,
            context,
            requested,
            continuation: Vec::new(),
            end: line.end,
        }
    }

    /// Takes what a stretch of the log has of the text that follows the line. `text` starts at `offset`.
    pub(super) fn continue_message(&mut self, text: &[u8], offset: u64) {
        let kept = self.continuation.len();
        if let Some(start) = (self.end + kept as u64).checked_sub(offset) {
            self.continuation.extend(text.iter().skip(start as usize).take(CONTINUATION - kept));
        }
    }

    /// The line with what follows it, as one line in lower case.
    pub(super) fn message(&self) -> String {
        let text = format!("{} {}", self.line, String::from_utf8_lossy(&self.continuation));
        text.to_ascii_lowercase().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The size of the request that failed.
    pub(super) fn requested(&self) -> Option<u64> {
        // A wrapped line can end between a size and its unit.
        let may_go_on = self.requested.is_none() || self.line.ends_with(|last: char| last.is_ascii_digit());
        let is_oom = matches!(self.meaning, Meaning::Oom(_));
        if is_oom && may_go_on {
            sizes::stated_request(&self.message()).or(self.requested)
        } else {
            self.requested
        }
    }
}

/// One line of each kind. Of a lack of memory it is the first, since what follows is mostly its effect.
#[derive(Clone, Debug, Default)]
pub(super) struct Findings {
    pub(super) oom: Option<Finding>,
    /// The latest OOM that the job meant to survive.
    pub(super) caught: Option<Finding>,
    pub(super) maybe_oom: Option<Finding>,
    /// A batch that is too large for a kernel, or too small to train.
    pub(super) wrong_batch: Option<Finding>,
    pub(super) killed: Option<Finding>,
    pub(super) bus_error: Option<Finding>,
    pub(super) stopped: Option<Finding>,
    pub(super) unrelated: Option<Finding>,
    /// What the job was doing when the log ended.
    pub(super) context: Context,
}

impl Findings {
    /// Where a line that reports an OOM belongs, by how sure it is.
    pub(super) fn slot_for(&mut self, meaning: Meaning) -> &mut Option<Finding> {
        if meaning == Meaning::Oom(Cause::MaybeOom) { &mut self.maybe_oom } else { &mut self.oom }
    }

    pub(super) fn slots(&mut self) -> [&mut Option<Finding>; 8] {
        let Self { oom, caught, maybe_oom, wrong_batch, killed, bus_error, stopped, unrelated, context: _ } =
            self;
        [oom, caught, maybe_oom, wrong_batch, killed, bus_error, stopped, unrelated]
    }

    /// Adds another log of the same job. Nothing tells which was written first, so of two lines of a kind the
    /// one that says more is kept: an allocator's before a scheduler's.
    pub(super) fn join(mut self, mut other: Self) -> Self {
        let detail = |finding: &Option<Finding>| {
            let finding = finding.as_ref()?;
            let has_size = finding.requested().is_some();
            let is_not_host = finding.meaning != Meaning::Oom(Cause::HostOom);
            Some((has_size, is_not_host))
        };
        for (own, other) in self.slots().into_iter().zip(other.slots()) {
            if detail(other) > detail(own) {
                *own = other.take();
            }
        }
        self.context.join(&other.context);
        self
    }

    /// The lines that were kept, in an order that gives the same diagnosis when they are read again.
    pub(super) fn excerpt<'a>(&'a self, decided: Option<&'a Finding>) -> Vec<&'a str> {
        // With no line to decide, a kill may still do so, and then it matters whether a model was loading.
        let Some(finding) = decided else { return Vec::from_iter(self.context.loading_line()) };
        let mut lines: Vec<&str> =
            finding.context.lines().filter(|line| line.trim() != finding.line).collect();
        lines.dedup();
        lines.push(&finding.line);
        lines
    }
}
