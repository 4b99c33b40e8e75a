//! The parts of a step that are repeated as a whole.

use std::ops::Range;

use super::usage::Phase;

/// How often a stage is played.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Repeat {
    FirstStepOnly,
    /// So many times in each step. If more than once, all that it allocates is freed or kept by a variable.
    EachStep(u64),
}

pub(crate) struct Stage {
    /// Each with its events in the trace.
    pub(crate) phases: Vec<(Phase, Range<usize>)>,
    pub(crate) repeat: Repeat,
}
