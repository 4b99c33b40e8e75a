//! A rehearsal's requests, and what they would be at another batch.

use std::collections::HashSet;

use memfit_estimate::{Budget, Request, Requests};
use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Trace {
    is_expandable: bool,
    blocks: Vec<Block>,
    /// A block's number stands where it is taken, and again where it is freed.
    actions: Vec<usize>,
}

/// Its size, a hash of the line that asked for it, and whether it seems to follow the batch.
#[derive(Clone, Copy, Deserialize)]
struct Block(u64, u32, bool);

/// A trace in which each block has the power of the batch that it grows by.
pub(crate) struct Scalable<'a> {
    trace: &'a Trace,
    batch: u64,
    powers: Vec<u32>,
}

impl Trace {
    /// A line that asks for a matching size in the `other` trace shows how a block grows. Without that it is guessed.
    pub(crate) fn scalable(&self, batch: u64, other: Option<(&Trace, u64)>) -> Scalable<'_> {
        let blocks = other.iter().flat_map(|(trace, _)| &trace.blocks);
        let known: HashSet<(u32, u64)> = blocks.map(|&Block(bytes, line, _)| (line, bytes)).collect();
        let power = |&Block(bytes, line, follows): &Block| {
            let matches = |&power: &u32| {
                other.is_some_and(|(_, other)| known.contains(&(line, scaled(bytes, batch, other, power))))
            };
            // Sizes can match by chance, so the likelier power is tried first.
            let guess = u32::from(follows && bytes.is_multiple_of(batch));
            [guess, 1 - guess, 2].into_iter().find(matches).unwrap_or(guess)
        };
        Scalable { trace: self, batch, powers: self.blocks.iter().map(power).collect() }
    }
}

impl Scalable<'_> {
    /// The least that the allocator would need at this batch.
    pub(crate) fn allocator_bytes(&self, batch: u64, budget: &Budget) -> Option<u64> {
        let mut requests = Requests::default();
        requests.expandable_segments = self.trace.is_expandable;
        let mut live: Vec<Option<Request>> = self.powers.iter().map(|_| None).collect();
        for &number in &self.trace.actions {
            match live.get_mut(number)?.take() {
                Some(request) => requests.free(request),
                None => {
                    let bytes = scaled(self.trace.blocks[number].0, self.batch, batch, self.powers[number]);
                    live[number] = Some(requests.allocate(bytes));
                }
            }
        }
        requests.allocator_bytes(budget.limit_bytes(), budget.usable_bytes())
    }
}

fn scaled(bytes: u64, from: u64, to: u64, power: u32) -> u64 {
    /// No card is that large, and thousands of these still add up within 64 bits.
    const MOST_BYTES: u128 = 1 << 46;
    let times = |bytes: u128, _| (bytes * u128::from(to)).div_ceil(from.into()).min(MOST_BYTES);
    (0..power).fold(bytes.into(), times) as u64
}
