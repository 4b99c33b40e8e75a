//! A job's requests as a script that can be played on the allocator, under any limit.
//!
//! Which tensors a step makes does not depend on where the allocator puts them. So each distinct part of a job is
//! simulated once, and only the playing is repeated. Nothing here knows where the requests came from.

mod meter;
mod need;
mod player;
mod requests;
mod stage;
#[cfg(test)]
mod tests;
mod timeline;
mod trace;
mod usage;

use std::cell::RefCell;
use std::ops::Range;

pub use requests::{Request, Requests};
pub(crate) use stage::{Repeat, Stage};
pub(crate) use trace::{Event, Kind, Trace};
pub(crate) use usage::Usage;
pub use usage::{Breakdown, CurvePoint, Phase};

use self::meter::Meter;
use self::player::{Observer, Player};
use crate::allocator::{Allocator, NO_LIMIT, OutOfMemory, Segments};

pub(crate) struct Script {
    trace: Trace,
    /// The parts of one step, in order.
    stages: Vec<Stage>,
    steps: u64,
    segments: Segments,
    /// The runs so far.
    runs: RefCell<Vec<Run>>,
}

/// How a script fares under each of some limits.
struct Run {
    limits: Range<u64>,
    peak_reserved: Result<u64, OutOfMemory>,
}

impl Script {
    pub(crate) fn new(trace: Trace, stages: Vec<Stage>, steps: u64, segments: Segments) -> Self {
        Self { trace, stages, steps, segments, runs: RefCell::default() }
    }

    /// Runs the job on an allocator that may hold `limit` bytes.
    pub(crate) fn play(&self, limit: Option<u64>) -> Result<Usage, OutOfMemory> {
        let mut meter = Meter::new();
        let peak_reserved = self.run(limit, &mut meter)?;
        Ok(meter.finish(peak_reserved))
    }

    /// The reserved peak of the same, which is quicker to find.
    pub(crate) fn peak_reserved(&self, limit: Option<u64>) -> Result<u64, OutOfMemory> {
        let is_alike = |run: &&Run| run.limits.contains(&limit.unwrap_or(NO_LIMIT));
        let known = self.runs.borrow().iter().find(is_alike).map(|run| run.peak_reserved);
        known.unwrap_or_else(|| self.run(limit, &mut ()))
    }

    /// Whether it asks for more than `limit` at once, so that no allocator could play it.
    pub(crate) fn exceeds(&self, limit: Option<u64>) -> bool {
        limit.is_some_and(|limit| self.trace.exceeds(limit))
    }

    fn run(&self, limit: Option<u64>, observer: &mut impl Observer) -> Result<u64, OutOfMemory> {
        if self.exceeds(limit) {
            return Err(OutOfMemory);
        }
        let mut allocator = Allocator::new(self.segments, limit);
        let outcome = Player::new(&self.trace, &mut allocator, observer).play(&self.stages, self.steps);
        let peak_reserved = outcome.map(|()| allocator.peak_reserved());
        self.runs.borrow_mut().push(Run { limits: allocator.alike_limits(), peak_reserved });
        peak_reserved
    }
}
