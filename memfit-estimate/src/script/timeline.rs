//! A script's requests in order, with no allocator.

use super::Script;
use super::stage::Repeat;
use super::trace::Event;

impl Script {
    /// The size of each request of the first two steps, negative where it is freed. A step has two micro-batches at most.
    pub(crate) fn timeline(&self) -> Vec<i128> {
        let mut timeline = Vec::new();
        let mut sizes = vec![0u64; self.trace.kinds.len()];
        let mut kept: Vec<(u8, u64)> = Vec::new();
        let second_step =
            self.stages.iter().filter(|stage| self.steps > 1 && stage.repeat != Repeat::FirstStepOnly);
        for (_, events) in self.stages.iter().chain(second_step).flat_map(|stage| &stage.phases) {
            for &event in &self.trace.events[events.clone()] {
                match event {
                    Event::Allocate { request, bytes, .. } => {
                        sizes[request as usize] = bytes;
                        timeline.push(bytes.into());
                    }
                    Event::Free { request } => timeline.push(-i128::from(sizes[request as usize])),
                    Event::Borrow { bytes, .. } => {
                        timeline.push(bytes.into());
                        timeline.push(-i128::from(bytes));
                    }
                    Event::Keep { request, variable } => kept.push((variable, sizes[request as usize])),
                    Event::Release { variable } => {
                        for (_, bytes) in kept.extract_if(.., |&mut (holder, _)| holder == variable) {
                            timeline.push(-i128::from(bytes));
                        }
                    }
                }
            }
        }
        timeline
    }
}
