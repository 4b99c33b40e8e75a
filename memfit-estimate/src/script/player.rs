//! Plays a script's stages on the allocator.

use super::stage::{Repeat, Stage};
use super::trace::{Event, Kind, Trace};
use super::usage::Phase;
use crate::allocator::{Allocator, BlockId, OutOfMemory};

const STRETCHES_PER_PHASE: usize = 32;
/// An allocator at its limit may give back and take again for ever. It is trusted after this many rounds.
const MOST_ROUNDS: u64 = 16;

/// What is told of a run. Finding the need takes many runs and wants none of it, so `()` listens to nothing.
pub(super) trait Observer {
    /// A stretch of events begins. Those of a stage that is played in each step have a `place` in that step.
    fn begin(&mut self, _phase: Phase, _place: Option<usize>, _allocator: &Allocator) {}
    fn allocated(&mut self, _kind: Kind, _bytes: u64, _allocator: &Allocator) {}
    fn freed(&mut self, _kind: Kind, _bytes: u64) {}
}

impl Observer for () {}

/// A block that outlives the round that made it.
struct Kept {
    variable: u8,
    block: BlockId,
    kind: Kind,
}

pub(super) struct Player<'a, O> {
    trace: &'a Trace,
    allocator: &'a mut Allocator,
    observer: &'a mut O,
    /// The block of each live request.
    blocks: Vec<BlockId>,
    kept: Vec<Kept>,
}

impl<'a, O: Observer> Player<'a, O> {
    pub(super) fn new(trace: &'a Trace, allocator: &'a mut Allocator, observer: &'a mut O) -> Self {
        Self { trace, allocator, observer, blocks: vec![BlockId::FIRST; trace.kinds.len()], kept: Vec::new() }
    }

    pub(super) fn play(mut self, stages: &[Stage], steps: u64) -> Result<(), OutOfMemory> {
        self.step(stages, true)?;
        self.repeat(steps - 1, |player| player.step(stages, false))
    }

    /// Plays rounds until the allocator is back in a state that an earlier round started from.
    fn repeat(
        &mut self,
        times: u64,
        mut round: impl FnMut(&mut Self) -> Result<(), OutOfMemory>,
    ) -> Result<(), OutOfMemory> {
        let mut seen = Vec::new();
        for _ in 0..times.min(MOST_ROUNDS) {
            let state = self.state();
            if seen.contains(&state) {
                break;
            }
            seen.push(state);
            round(self)?;
        }
        Ok(())
    }

    /// Between two rounds, the allocator differs only by its visits to the driver and by where the kept blocks lie.
    fn state(&self) -> (u64, Vec<u64>) {
        let addresses = self.kept.iter().map(|kept| self.allocator.address(kept.block));
        (self.allocator.misses(), addresses.collect())
    }

    fn step(&mut self, stages: &[Stage], is_first: bool) -> Result<(), OutOfMemory> {
        let mut place = 0;
        for stage in stages {
            match stage.repeat {
                Repeat::FirstStepOnly if is_first => {
                    self.stage(stage, None)?;
                }
                Repeat::FirstStepOnly => {}
                Repeat::EachStep(times) => {
                    let mut stretches = 0;
                    self.repeat(times, |player| {
                        player.stage(stage, Some(place)).map(|count| stretches = count)
                    })?;
                    place += stretches;
                }
            }
        }
        Ok(())
    }

    /// Returns the number of its stretches.
    fn stage(&mut self, stage: &Stage, first_place: Option<usize>) -> Result<usize, OutOfMemory> {
        let mut stretches = 0;
        for (phase, events) in &stage.phases {
            let length = events.len().div_ceil(STRETCHES_PER_PHASE).max(1);
            for events in self.trace.events[events.clone()].chunks(length) {
                self.observer.begin(*phase, first_place.map(|first| first + stretches), self.allocator);
                self.events(events)?;
                stretches += 1;
            }
        }
        Ok(stretches)
    }

    fn events(&mut self, events: &[Event]) -> Result<(), OutOfMemory> {
        let Self { trace, allocator, observer, blocks, kept } = self;
        let kind = |request: u32| trace.kinds[request as usize];
        for &event in events {
            match event {
                Event::Allocate { request, bytes, stream } => {
                    let block = allocator.allocate(bytes, stream)?;
                    blocks[request as usize] = block;
                    observer.allocated(kind(request), allocator.size(block), allocator);
                }
                Event::Free { request } => {
                    let block = blocks[request as usize];
                    observer.freed(kind(request), allocator.size(block));
                    allocator.free(block);
                }
                Event::Borrow { request, bytes, stream } => {
                    let size = allocator.borrow(bytes, stream)?;
                    observer.allocated(kind(request), size, allocator);
                    observer.freed(kind(request), size);
                }
                Event::Keep { request, variable } => {
                    kept.push(Kept { variable, block: blocks[request as usize], kind: kind(request) });
                }
                Event::Release { variable } => {
                    for Kept { block, kind, .. } in kept.extract_if(.., |kept| kept.variable == variable) {
                        observer.freed(kind, allocator.size(block));
                        allocator.free(block);
                    }
                }
            }
        }
        Ok(())
    }
}
